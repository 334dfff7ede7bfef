"""The dashboard: its page, and what the page asks of the relay."""
