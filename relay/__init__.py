"""The daemon behind `agent-comm serve`. Private."""
