"""Deleting a node for good. A home may be a folder that holds other things too, so only what a node writes goes."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.node import files, liveness
from agent_comm.node.attachments import folders, sandbox
from agent_comm.node.backup import archive, restore, store
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.mesh import keyring
from agent_comm.node.settings import Settings
from agent_comm.node.spool.reader import ReadOnlySpool
from agent_comm.node.transfers import partial

# What follows the spool's name in the names beside it
_BESIDE_SPOOL = r"-(wal|shm|journal|lock|lock-next|bells|sessions|search|upgrade|upgrade\.json|before-upgrade(\.tmp)?)"
_TEMPORARY = r"\..+\.[0-9a-f]{12}\.tmp"
_SET_ASIDE = r"replaced-\d{8}T\d{6}Z(-\d+)?|\.agent-comm-(restore|backup)-\w+\.tmp"
_IN_HOME = "|".join(
    [*map(re.escape, (archive.CONFIG, *liveness.RELAY_FILES)), r"agent-comm(-[\w.-]+)?\.log", _SET_ASIDE]
)
# The names that a node gives to what it puts in each of its folders
_IN_FOLDER = {
    archive.KEYS: rf"(identity(\.next)?|encryption|retired-.+)\.pem|(node|secrets|notifications)\.json|{_TEMPORARY}",
    folders.NAME: r"\d+|\.tmp-.+",
    partial.FOLDER: r"[0-9a-f]{32}(\..+)?",
    "replies": r"(working|unsent)-\w+",
    sandbox.WORKTREES: r"\.lock|.+\.incomplete",
}


@dataclass
class Purge:
    paths: list[Path] = field(default_factory=list)
    """What goes, in order. The spool and the keys are last, so that a purge that was cut short can be run again."""
    kept: list[Path] = field(default_factory=list)
    """What else the home holds."""
    name: str | None = None
    peers: list[str] = field(default_factory=list)
    unread: int = 0
    unsent: int = 0
    held: int = 0
    """Envelopes that it holds as a hub."""


def plan(home: Home) -> Purge:
    """What `delete` would remove, and what would be lost with it. Raises if the spool is another program's."""
    purge, spool = Purge(), ReadOnlySpool(home, Settings())
    has_spool = False
    try:
        if has_spool := spool.version() > 0:
            _count(spool, purge)
    except AgentCommError as error:
        if error.code not in ("spool_damaged", "spool_newer"):
            raise
        has_spool = error.code == "spool_newer"
    anchor, real = keyring.read_anchor(home), home.beside_spool("")
    if not (has_spool or anchor):
        return purge
    served = home.path / str(anchor.get("spool") or real)
    if served.exists() and os.path.realpath(served) != str(real):
        cause = f"The keys in {home.keys} belong to the spool {served}, not to {home.spool}."
        remedy = "To delete that node, name its spool with AGENT_COMM_DB_PATH, and its home with AGENT_COMM_HOME."
        raise AgentCommError(f"{cause} {remedy}", code="home_in_use")
    # A variable may name any file, such as the spool of another home.
    is_named_by_keys = bool(anchor) and os.path.realpath(served) == str(real)
    if home.spool != Home(home.path).spool and real.exists() and not is_named_by_keys:
        cause = f"{home.spool} is not the spool of the keys in {home.keys}, so nothing was deleted."
        remedy = "Unset AGENT_COMM_DB_PATH, or name that spool's own home with AGENT_COMM_HOME."
        raise AgentCommError(f"{cause} {remedy}", code="home_in_use")
    paths = [*_named(home.path, f"{_IN_HOME}|{_TEMPORARY}"), *_named(real.parent, _SET_ASIDE)]
    paths += [path for path in _named(home.path / archive.INBOXES, ".+") if os.path.isdir(path / ".state")]
    paths += [
        path for name in _IN_FOLDER if name != archive.KEYS for path in _named(home.path / name, _IN_FOLDER[name])
    ]
    paths += _named(real.parent, re.escape(real.name) + _BESIDE_SPOOL)
    paths += filter(os.path.lexists, (real, home.spool))
    # The anchor, node.json, is what still shows a home to be a node's once its spool is gone.
    paths += sorted(_named(home.keys, _IN_FOLDER[archive.KEYS]), key=lambda path: path.name == "node.json")
    purge.paths = list({_real_name(path): path for path in paths}.values())
    going = set(map(_real_name, purge.paths))
    for entry in _named(home.path, ".+"):
        inside = _named(entry, ".+") if entry in _folders(home) else [entry]
        purge.kept += [path for path in inside if _real_name(path) not in going]
    return purge


def _count(spool: ReadOnlySpool, purge: Purge) -> None:
    with spool.read() as db:
        purge.name = db.meta("name")
        purge.peers = [row[0] for row in db.rows(store.PEER_NAMES)]
        purge.unread, purge.unsent, purge.held = db.rows(store.COUNT_OPEN_MAIL)[0]


def _folders(home: Home) -> list[Path]:
    return [home.path / name for name in (*_IN_FOLDER, archive.INBOXES)]


def _named(folder: Path, pattern: str) -> Iterator[Path]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        yield from (folder / name for name in sorted(os.listdir(folder)) if re.fullmatch(pattern, name, re.DOTALL))


def _real_name(path: Path) -> str:
    """The path with the links above it resolved. If it is a link itself, it stays one."""
    return os.path.join(os.path.realpath(path.parent), path.name)


def check_idle(home: Home, ignored: Collection[int] = ()) -> None:
    """Raises `home_in_use` while any program but the `ignored` processes runs on the node."""
    users = restore.users(home, ignored) if os.path.isfile(home.spool) else []
    if not (users or ignored) and liveness.relay_is_running(home):
        users = ["a relay"]
    if users:
        cause = f"The node in {home.path} is in use by {', '.join(users)}."
        remedy = "Close the MCP clients, and stop any relay, bridge or script that uses it. Then try again."
        raise AgentCommError(f"{cause} {remedy}", code="home_in_use")


def delete(home: Home) -> None:
    """Deletes the node. Of a link among its paths, only the link goes."""
    check_idle(home)
    paths = plan(home).paths
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            files.remove(path)
            continue
        folders.remove(path)
        if path.exists():
            raise AgentCommError(f"Cannot delete all of {path}. Check who owns it, and try again.", code="os_error")
    for folder in (*_folders(home), home.path) if paths else ():
        with contextlib.suppress(OSError):
            folder.rmdir()
