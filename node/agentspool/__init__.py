"""Compatibility with agentspool: its HTTP API, forwarding to its relays, and importing its data."""
