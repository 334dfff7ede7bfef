"""Running real coding clients: a sandbox (sandbox.py), a scripted model (model.py) and the clients (clients.py)."""
