"""HTTP clients: for other nodes, and for a relay's /api/v1."""
