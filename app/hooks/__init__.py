"""Telling an agent, through its MCP client, that mail waits. Private."""
