"""Lets MCP configs written for agentspool start agent-comm's server unchanged."""
