"""Bridges put something that cannot fetch mail behind an agent's name: a command, OpenClaw, an A2A agent."""
