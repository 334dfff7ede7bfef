"""The spool's tables as SQLModel classes. That is slow to import, so send, poll, ack, forward and hooks never do."""
