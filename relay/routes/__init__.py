"""The relay's HTTP routes. Each module has an APIRouter, and relay/daemon.py lists them."""
