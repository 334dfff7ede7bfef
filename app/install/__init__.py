"""Writing agent-comm into the config files of MCP clients, and taking it out again."""
