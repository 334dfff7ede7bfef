"""Bridges put something that cannot fetch mail behind an agent's name: a command, OpenClaw, an A2A agent, a class.

The names in `__all__` are public, for a bridge that is written in Python. Every module in here is private.
"""

__all__ = ["Bridge", "BridgeResult", "BridgeRunner"]

# They load on first use, because they need pydantic and the `bridge` command does not.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_comm.bridges.bridge import Bridge, BridgeResult
    from agent_comm.bridges.bridge_runner import BridgeRunner
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agent_comm.bridges import bridge, bridge_runner

        return getattr(bridge_runner if name == "BridgeRunner" else bridge, name)
