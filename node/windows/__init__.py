"""The windows of MCP clients: which name each acts under, and what each is doing."""
