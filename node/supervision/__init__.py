"""Supervision: letting another member read this node's conversations, and reading those of the nodes that allow it."""
