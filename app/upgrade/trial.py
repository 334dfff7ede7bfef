"""Exits with 0 if this version can load its commands, a relay and a bridge, with the libraries that they need.

A program of another release runs this module before it restarts on this one, so it must keep its name.
"""

import importlib
import sys

# The commands import these only when they run.
_LOADED_LATE = ("agent_comm.relay.daemon", "agent_comm.mcp.http", "agent_comm.bridges.runner")

if __name__ == "__main__":
    from agent_comm.cli.main import run

    for name in _LOADED_LATE:
        importlib.import_module(name)
    sys.exit(run(["--help"]))
