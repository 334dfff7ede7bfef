"""The relay as an A2A server. Everything here imports a2a-sdk, which is an extra, so routes/a2a.py loads it late."""
