"""The relay's background loops. relay/daemon.py lists them."""
