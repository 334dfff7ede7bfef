"""The hooks that an MCP client runs: they report what its window does, and wake its agent for mail. Private."""
