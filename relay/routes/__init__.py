"""The relay's HTTP routes. relay/daemon.py lists their APIRouters."""
