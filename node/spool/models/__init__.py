"""The spool's tables as SQLModel classes. Send, poll, ack, forward and hooks never import them."""
