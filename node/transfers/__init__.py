"""Moving long mail and files between nodes in sealed blocks. docs/internals/protocol-transfers.md specifies it."""
