"""Which processes are alive, known from the locks that they hold. A kill releases a lock as surely as an exit."""

import contextlib
import hashlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from agent_comm.node import files
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.locks import FileLock, is_held

_NOTE, _LOCK, PRESENCE_FILE = RELAY_FILES = "relay.json", "relay.lock", "relay.presence"
# How long a starting relay waits for a process that is only probing its lock
_PROBE_SECONDS = 30.0
# The lock that last showed each agent to be live. Sends ask, and trying it again is quicker than listing the folder.
_last_held: dict[tuple[Path, str], str] = {}
_MAX_CACHED = 4096


def serve_hint(home: Home) -> str:
    """How to start the relay. The service comes first, since a bare `serve` lacks the options that it keeps."""
    program = typed(home)
    return f"Start it as a service with {program} service install, or run: {program} serve"


def waits_for_relay(home: Home) -> str:
    return f"It is stored, and will leave once this node's relay runs. {serve_hint(home)}"


def _folder(home: Home) -> Path:
    return home.beside_spool("-sessions")


def _tag(agent: str) -> str:
    return hashlib.sha256(agent.encode()).hexdigest()[:24]


def is_live(home: Home, agent: str) -> bool:
    key = home.spool, agent
    if (last := _last_held.get(key)) and is_held(last):
        return True
    if held := next(filter(is_held, _folder(home).glob(f"{_tag(agent)}.*")), None):
        if len(_last_held) >= _MAX_CACHED:
            _last_held.clear()
        _last_held[key] = str(held)
    return held is not None


class LivenessLock(FileLock):
    """Held by a process that keeps an agent live, such as its MCP server. Take one only inside a write transaction."""

    def __init__(self, home: Home, agent: str) -> None:
        self.agent = agent
        folder = _folder(home)
        folder.mkdir(mode=0o700, exist_ok=True)
        for path in folder.iterdir():
            if not is_held(path):
                with contextlib.suppress(OSError):
                    path.unlink()
        self._path = folder / f"{_tag(agent)}.{time.time_ns():016x}{os.urandom(4).hex()}"
        super().__init__(self._path)
        self.acquire(5)

    def is_superseded(self) -> bool:
        """Whether a later lock is held for the same agent."""
        return any(path > self._path and is_held(path) for path in self._path.parent.glob(f"{self._path.stem}.*"))


def relay_is_running(home: Home) -> bool:
    return is_held(f"{home.path}/{_LOCK}")


class RelayNote(NamedTuple):
    pid: int
    url: str | None
    """The URL on which the relay listens."""
    ready_at: float

    @property
    def where(self) -> str:
        return f"pid {self.pid}, {f'at {self.url}' if self.url else 'with no open port'}"

    def is_suspended(self) -> bool:
        # Imported here so that sending and reading load no psutil.
        import psutil

        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)
        except psutil.Error:
            return False


def relay_note(home: Home) -> RelayNote | None:
    """What the running relay has noted about itself, or None until it is ready."""
    path = home.path / _NOTE
    try:
        note = json.loads(files.read_bytes(path))
        return RelayNote(int(note["pid"]), note.get("url"), path.stat().st_mtime) if relay_is_running(home) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


class RelayLock(contextlib.AbstractContextManager["RelayLock"]):
    """Held by the one relay of a home."""

    def __init__(self, home: Home) -> None:
        self._note = home.path / _NOTE
        self._lock = FileLock(home.path / _LOCK)
        deadline = time.monotonic() + _PROBE_SECONDS
        while not self._lock.acquire(1):
            # A process that probes for a relay shares the lock for an instant, and may have been suspended in it.
            if not relay_is_running(home) and time.monotonic() < deadline:
                continue
            self._lock.close()
            holder = f" ({note.where})" if (note := relay_note(home)) else ""
            cause = f"A relay is already running on {home.path}{holder}."
            raise AgentCommError(f"{cause} Use that one, or stop it first.", code="relay_running")
        # A relay that was killed has left them behind.
        self._remove_notes()

    def _remove_notes(self) -> None:
        files.remove(self._note)
        files.remove(self._note.with_name(PRESENCE_FILE))

    def describe(self, url: str | None) -> None:
        files.replace(self._note, json.dumps({"pid": os.getpid(), "url": url}).encode())

    def __exit__(self, *_: object) -> None:
        self._remove_notes()
        self._lock.close()
