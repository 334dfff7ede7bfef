"""The MCP front end: tools, and the server that offers them."""
