"""Opening the spool in a hook or an MCP server, which its client kills after a timeout.

A migration that took longer would be started and killed for ever. So it runs in a process that outlives this one.
"""

import contextlib
import json
import os
import sys
import time

from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.spool import migrating
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import Older, StorageErrors

_LOOK_SECONDS = 0.1
# A go-between that exits at once, since clients kill a whole tree of processes, as well as a process group
_DETACH = (
    "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdout=sys.stdout, start_new_session=True,"
    " creationflags=getattr(subprocess, 'CREATE_NO_WINDOW', 0))"
)


def open_migrated(home: Home, seconds: float | None = None) -> Spool:
    """Opens the spool. Raises `spool_busy` if its migration takes more than `seconds`; that goes on regardless."""
    with contextlib.suppress(Older):
        return open_spool(home, migration=None)
    if not _await_migration(home, seconds):
        raise StorageErrors(home, 0).being_upgraded()
    return open_spool(home, migration=None)


def _await_migration(home: Home, seconds: float | None) -> bool:
    import subprocess

    # Hooks come often, and each must not leave a process that waits.
    if seconds is not None and migrating.is_under_way(home):
        deadline = time.monotonic() + seconds
        while migrating.is_under_way(home):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_LOOK_SECONDS)
        return True
    upgrade = [sys.executable, "-P", "-m", "agent_comm", "upgrade", "--json"]
    process = subprocess.Popen(
        [sys.executable, "-I", "-c", _DETACH, *upgrade],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"AGENT_COMM_HOME": str(home.path), "AGENT_COMM_DB_PATH": home.spool_file},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    try:
        printed = process.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        return False
    # If it was killed, it has printed nothing, and opening the spool will say that it is still to be upgraded.
    if printed and not (result := json.loads(printed))["success"]:
        raise AgentCommError(result["message"], code=result["error"])
    return True
