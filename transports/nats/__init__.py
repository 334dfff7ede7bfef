"""The connection to a NATS cluster."""
