"""Whether a running relay or bridge needs a restart."""

import contextlib
import http.client
import math
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from agent_comm import crypto, node, relay, transports
from agent_comm.node.home import Home
from agent_comm.node.liveness import RelayNote

ANSWER_SECONDS = 10.0
# Linux gives a process's start by way of the boot time, which it rounds down to a second.
_ROUNDING_SECONDS = 1.0 if sys.platform == "linux" else 0.0


def started_at(pid: int) -> float:
    try:
        return psutil.Process(pid).create_time() + _ROUNDING_SECONDS
    except psutil.Error:
        return math.inf


def outdated(home: Home, started: float) -> str | None:
    """What has changed since a process started, if anything: its settings or its code."""
    if _changed(home.config, started):
        return "config.toml"
    folders = [Path(__file__).parents[1], *(Path(part.__path__[0]) for part in (crypto, node, relay, transports))]
    sources = (path for folder in folders for path in folder.rglob("*.py"))
    return "the installed agent-comm" if any(_changed(path, started) for path in sources) else None


def _changed(path: Path, since: float) -> bool:
    """Whether a file has changed since then. A date in the future does not count: no restart would cure it."""
    try:
        return since < path.stat().st_mtime <= time.time()
    except OSError:
        return False


def hung(note: RelayNote) -> str | None:
    """The sign that the relay hangs, if any. With no open port, the only sign is that it is suspended."""
    if note.is_suspended():
        return "is suspended"
    if note.url is None:
        return None
    parts = urlsplit(note.url)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(parts.hostname or "", parts.hostname or "")
    with contextlib.closing(http.client.HTTPConnection(host, parts.port, timeout=ANSWER_SECONDS)) as connection:
        try:
            connection.request("GET", "/api/v1/health")
            connection.getresponse()
        except TimeoutError:
            return f"gave no answer within {ANSWER_SECONDS:g} s"
        except (OSError, http.client.HTTPException) as error:
            return f"cannot be reached at its own address ({getattr(error, 'strerror', None) or error})"
    return None
