"""The rules: messages, the spool, the registry and membership. No network. Private."""
