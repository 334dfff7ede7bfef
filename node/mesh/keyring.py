"""The node's secret keys: files of mode 0600 in the home's keys/ folder.

Change them only inside a write transaction, which keeps two processes from doing it at once.
"""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from agent_comm.crypto import pem
from agent_comm.crypto.encoding import Json
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import EncryptionKey, Identity
from agent_comm.node import files
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home

Key = TypeVar("Key", Identity, EncryptionKey)

_IDENTITY = "identity.pem"
_SUCCESSOR = "identity.next.pem"
_CURRENT = "encryption.pem"
_RETIRED = "retired-*.pem"
_ANCHOR = "node.json"
_REMEDY = "Put the file back from a backup, or start with new keys and keep the mail: agent-comm leave"


@dataclass(frozen=True)
class Keyring:
    identity: Identity
    current: EncryptionKey
    by_id: dict[str, EncryptionKey]


def _read(path: Path, kind: type[Key]) -> Key:
    try:
        key = pem.decode(files.decode(files.read_bytes(path)).encode())
    except (OSError, ValueError, Refused) as error:
        raise AgentCommError(f"Cannot read the key {path}: {error} {_REMEDY}", code="keys_unusable") from None
    if not isinstance(key, kind):
        raise AgentCommError(f"{path} holds another kind of key. {_REMEDY}", code="keys_unusable")
    return key


def _write(path: Path, key: Identity | EncryptionKey) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    files.replace(path, pem.encode(key))


def ensure(home: Home) -> Identity:
    """Makes whichever key is missing, and returns the identity."""
    for name, kind in ((_IDENTITY, Identity), (_CURRENT, EncryptionKey)):
        if not (home.keys / name).exists():
            _write(home.keys / name, kind())
    return _read(home.keys / _IDENTITY, Identity)


def load(home: Home, node: str) -> Keyring:
    """The keys of the node that the spool says it belongs to."""
    successor = home.keys / _SUCCESSOR
    # Another process may be doing the same.
    with contextlib.suppress(AgentCommError, FileNotFoundError):
        if successor.exists() and _read(successor, Identity).id == node:
            files.move(successor, home.keys / _IDENTITY)
    identity = _read(home.keys / _IDENTITY, Identity)
    if identity.id != node:
        raise AgentCommError(
            f"The spool {home.spool} belongs to another node than the keys in {home.keys}, so it cannot federate. Use "
            "the home that it came from, or start with new keys and keep the mail: agent-comm leave",
            code="wrong_spool",
        )
    current = _read(home.keys / _CURRENT, EncryptionKey)
    retired = [_read(path, EncryptionKey) for path in home.keys.glob(_RETIRED)]
    return Keyring(identity, current, {key.id: key for key in (*retired, current)})


def has_successor(home: Home) -> bool:
    return (home.keys / _SUCCESSOR).exists()


def made_at(home: Home) -> float | None:
    """When the current encryption key was written."""
    try:
        return (home.keys / _CURRENT).stat().st_mtime
    except OSError:
        return None


def stage_identity(home: Home) -> Identity:
    """Makes a new identity. `load` puts it in place once the spool names it, so a crash leaves the old or the new."""
    identity = Identity()
    _write(home.keys / _SUCCESSOR, identity)
    try:
        _read(home.keys / _CURRENT, EncryptionKey)
    except AgentCommError:
        _write(home.keys / _CURRENT, EncryptionKey())
    return identity


def rotate(home: Home, now: float) -> None:
    """Makes a new encryption key. The old one is kept, named by when it was retired, for mail that is on its way."""
    _retire(home, _read(home.keys / _CURRENT, EncryptionKey), now)
    _write(home.keys / _CURRENT, EncryptionKey())


def _retire(home: Home, key: EncryptionKey, now: float) -> None:
    _write(home.keys / _RETIRED.replace("*", f"{int(now)}-{key.id}"), key)


def inherit(home: Home, other: Home, node: str, now: float) -> bool:
    """Adds another home's encryption keys as retired ones if it is this node's too, and returns whether it is."""
    try:
        theirs = load(other, node).by_id
    except AgentCommError:
        return False
    for id in theirs.keys() - load(home, node).by_id.keys():
        _retire(home, theirs[id], now)
    return True


def forget_retired(home: Home, before: float) -> int:
    times = {path: path.name.split("-")[1] for path in home.keys.glob(_RETIRED)}
    old = [path for path, time in times.items() if time.isdecimal() and int(time) < before]
    for path in old:
        files.remove(path)
    return len(old)


def read_anchor(home: Home) -> Json:
    """What the node must know of itself if its spool is lost. Empty if unreadable: the spool can write it anew."""
    try:
        anchor = json.loads(files.read_bytes(home.keys / _ANCHOR))
    except (OSError, ValueError):
        return {}
    return anchor if isinstance(anchor, dict) else {}


def write_anchor(home: Home, anchor: Json) -> None:
    if anchor != read_anchor(home):
        files.replace(home.keys / _ANCHOR, json.dumps(anchor, indent=1).encode())
