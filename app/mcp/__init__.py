"""The MCP face: tools, and the server that offers them."""
