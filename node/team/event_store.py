"""The name under which the overview imports the store."""

from agent_comm.node.team.store import get

__all__ = ["get"]
