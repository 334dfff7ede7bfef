"""The rules for using a NATS cluster that needs no trust. docs/internals/protocol-nats.md is their specification.

Nothing here calls the cluster: transports/nats/ does, and the NATS workers in relay/workers/ join the two.
"""
