"""Reading an agentspool data folder, without changing a byte of it."""

import contextlib
import shutil
import sqlite3
import tempfile
from dataclasses import dataclass
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import files
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import message_v2
from agent_comm.node.spool.migrations import APPLICATION_ID

BACKUP = ".agentspool-backup"
_DATABASES = ("coordination.db", "relay.db")
# The later one wins: only it has the relays' URLs.
_REGISTRIES = ("relay-registry.json", "registry.json")
_SECRETS = "relay-secrets.json"
_PARTS = (*_DATABASES, *_REGISTRIES, _SECRETS, "inboxes", f"*{BACKUP}")


@dataclass
class Data:
    folder: Path
    agents: Json
    secrets: Json
    mail: list[tuple[Json, list[Json]]]
    """Each row of `messages` with its rows of `deliveries`, oldest first."""


def has_data(folder: Path, but: Path | None = None) -> bool:
    """Whether a folder holds any of agentspool's files, apart from the one in `but`."""
    return any(path != but for part in _PARTS for path in folder.glob(part))


def locate(given: Path, spool: Path) -> Path:
    """The data folder, given it or its project root."""
    for folder in (given / "data", given):
        if has_data(folder) or (spool.exists() and spool.parent == folder):
            return folder
    raise AgentCommError(
        f"{given} {'holds no agentspool data' if given.is_dir() else 'is not a folder'}. Name an agentspool project "
        "root, or its data folder.",
        code="nothing_to_import",
    )


def read(folder: Path, databases: list[Path]) -> Data:
    secrets = _json(folder / _SECRETS)
    agents = {agent: profile for name in _REGISTRIES for agent, profile in _json(folder / name).items()}
    mail = [entry for path in databases for entry in _mail(path)]
    return Data(folder, agents, secrets, sorted(mail, key=lambda entry: str(entry[0].get("created_at"))))


def databases(folder: Path) -> list[Path]:
    return [path for name in (*_DATABASES, f"*{BACKUP}") for path in sorted(folder.glob(name))]


def _json(path: Path) -> Json:
    data = path.read_bytes() if path.exists() else b""
    with contextlib.suppress(UnicodeDecodeError):
        if not files.decode(data).strip():
            return {}
    try:
        return message_v2.parse(data, str(path))
    except InvalidInput as error:
        raise AgentCommError(f"{error} Nothing was imported.", code="bad_source") from None


def _open_copy(path: Path, scratch: str) -> contextlib.closing[sqlite3.Connection]:
    """Opens a copy of a database, since even a reader leaves files beside one in WAL mode."""
    for suffix in ("", "-wal", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{suffix}", Path(scratch, f"copy{suffix}"))
    return contextlib.closing(sqlite3.connect(Path(scratch, "copy")))


def _mail(path: Path) -> list[tuple[Json, list[Json]]]:
    try:
        with tempfile.TemporaryDirectory() as scratch, _open_copy(path, scratch) as connection:
            connection.row_factory = sqlite3.Row
            if connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID:
                cause = f"{path} is the spool of another agent-comm home. Use that home with --home, or import into it."
                raise AgentCommError(cause, code="bad_source")
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                return []
            deliveries: dict[str, list[Json]] = {}
            for row in connection.execute("SELECT * FROM deliveries WHERE recipient_agent_id NOTNULL ORDER BY id"):
                deliveries.setdefault(row["message_id"], []).append(dict(row))
            rows = connection.execute("SELECT * FROM messages WHERE from_agent NOTNULL ORDER BY rowid")
            return [(dict(row), deliveries.get(row["id"], [])) for row in rows]
    except sqlite3.DatabaseError as error:
        raise AgentCommError(
            f"{path} is damaged, or is no agentspool database ({error}). Nothing was imported. Stop agentspool and "
            "try again, or move the file away.",
            code="bad_source",
        ) from None


def set_aside(path: Path) -> Path:
    """Renames a database that stands where the spool belongs. It refuses while agentspool has it open."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as connection:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.OperationalError as error:
        raise AgentCommError(
            f"{path} is in use or cannot be written ({error}). Stop agentspool's relay and MCP servers, then try "
            "again.",
            code="source_busy",
        ) from None
    backup, number = path.with_name(path.name + BACKUP), 1
    while backup.exists():
        number += 1
        backup = path.with_name(f"{path.name}.{number}{BACKUP}")
    # The last connection to close has folded the log into the file.
    path.rename(backup)
    files.sync_folder(path.parent)
    return backup
