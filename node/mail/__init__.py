"""The message queue: sending, routing, inboxes, delivery status and retention."""
