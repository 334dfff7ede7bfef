"""Backing up a node while it runs."""

import contextlib
import errno
import io
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import config_file, files, liveness, validation
from agent_comm.node.attachments import folders
from agent_comm.node.backup import archive, attachments, store
from agent_comm.node.backup.archive import BackupWriter, Manifest
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.mail.attachments import sweep
from agent_comm.node.mesh import identity
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import DAY
from agent_comm.node.spool import way_back
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.migrating import Migration
from agent_comm.node.transfers import partial


def save(home: Home, given: Path, progress: Progress = no_progress, *, before_upgrade: bool = False) -> Json:
    """Writes a backup. It appears whole and checked or not at all, and an earlier one there lasts until then.

    With `before_upgrade`, it holds the spool as it was before its last migration, for the release of that time.
    """
    if not home.spool.exists():
        raise AgentCommError(f"There is no node in {home.path} to back up. Name its home with --home.", code="no_node")
    target = Path(os.path.realpath(given))
    with contextlib.closing(open_spool(home, migration=Migration(progress))) as spool, _explained(given):
        _check_target(spool, target)
        with tempfile.TemporaryDirectory(".tmp", ".agent-comm-backup-", target.parent) as scratch:
            copy, packed = Path(scratch, archive.SPOOL), Path(scratch, "backup")
            with archive.create_private(packed) as file:
                with contextlib.closing(BackupWriter(file)) as writer, _files_kept(spool):
                    manifest, messages, warnings = _pack(spool, copy, writer, progress, before_upgrade)
                file.flush()
                os.fsync(file.fileno())
            with archive.read(packed) as reader:
                reader.verify(progress)
            files.move(packed, target)
        files.sync_folder(target.parent)
    stat = target.stat()
    warnings += _unsaved_files(spool)
    if os.name != "posix" or stat.st_mode & 0o077:
        warnings.append("This disk does not keep mode 0600, so check who else can read the file. It holds the keys.")
    return {
        "success": True,
        "path": str(given),
        "bytes": stat.st_size,
        "name": manifest.name,
        "id": manifest.node,
        "created_at": validation.iso(manifest.created_at),
        "messages": messages,
        "files": sum(map(len, reader.attachments.values())),
        **({"warning": " ".join(warnings)} if warnings else {}),
    }


@contextlib.contextmanager
def _files_kept(spool: Spool) -> Iterator[None]:
    """Keeps the files of mail that is cleaned during the block, and removes them after it."""
    with folders.pinned(spool.home):
        yield
    with contextlib.suppress(AgentCommError):
        sweep(spool)


def named(text: str) -> Path:
    """The path of a file name as it was typed. As paths, `-` and `folder/` would put the keys where nobody meant."""
    if text == "-":
        raise _refusal("standard output", "it is read back before it counts as made")
    if text.endswith(("/", os.sep)):
        raise _refusal(text, "that names a folder")
    return Home(text).path


def _unsaved_files(spool: Spool) -> list[str]:
    """A warning for each credential or certificate that is in the home, and so lost with it, but not in the backup."""
    return [
        f"{path}, which config.toml names, is not in the backup. Move it into {spool.home.keys} to have it saved."
        for table in spool.settings.tables.values()
        for key, value in table.items()
        if config_file.fold(key).endswith("_file") and isinstance(value, str) and value.strip()
        if (path := Home(spool.home.path / os.path.expanduser(value.strip())).path).is_relative_to(spool.home.path)
        if not path.is_relative_to(spool.home.keys)
    ]


def _check_target(spool: Spool, target: Path) -> None:
    """Refuses to replace anything but a backup of this node. The spool is ruled out first: it must not be opened."""
    home = spool.home
    names = (archive.KEYS, archive.INBOXES, archive.CONFIG, folders.NAME, partial.FOLDER, *liveness.RELAY_FILES)
    places = (Path(os.path.realpath(home.path / name)) for name in names)
    is_spool = str(target) == str(home.beside_spool("")) or (target.exists() and target.samefile(home.spool))
    if is_spool or str(target).startswith(str(home.beside_spool("-"))) or any(map(target.is_relative_to, places)):
        raise _refusal(target, "that place belongs to the home itself")
    if target.exists() and not target.is_file():
        raise _refusal(target, "it is a folder" if target.is_dir() else "it is not an ordinary file")
    if not (target.exists() and target.stat().st_size):
        return
    with contextlib.suppress(AgentCommError), archive.read(target) as earlier, spool.read() as db:
        if earlier.manifest.node == db.meta("node"):
            return
    raise _refusal(target, "it exists, and is not a backup of this node")


def _refusal(target: Path | str, why: str) -> AgentCommError:
    return AgentCommError(f"Cannot write the backup to {target}: {why}. Name another file.", code="backup_unwritable")


@contextlib.contextmanager
def _explained(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        if full or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise AgentCommError(
                f"The disk of {target} is full, so no backup was made. It needs room for the files of its mail and "
                "twice the spool. Free some, or name a file on another disk.",
                code="disk_full",
            ) from None
        if not target.parent.is_dir():
            raise _refusal(target, f"there is no folder {target.parent}") from None
        cause = f"No backup was written to {target}: {error}. Check that you may write there, and read the whole home."
        raise AgentCommError(cause, code="backup_unwritable") from None


def _pack(
    spool: Spool, copy: Path, writer: BackupWriter, progress: Progress, before_upgrade: bool
) -> tuple[Manifest, int, list[str]]:
    """Writes every member. Returns the manifest, the number of messages, and warnings."""
    home, warnings = spool.home, []

    def add(contents: dict[str, bytes]) -> None:
        for name, data in contents.items():
            if archive.is_member_name(name):
                writer.add(name, io.BytesIO(data))
            else:
                warnings.append(f"{quote(name)} was left out, because its name is not safe on every system.")

    copied_at = _way_back_made_at(home) if before_upgrade else None
    path, options = (way_back.path(home), "immutable=1") if copied_at else (home.spool, "mode=ro")
    try:
        with store.connect(path, options) as source:
            # Keys change only under the write lock, so what is read while holding it belongs together. The
            # snapshot outlasts the lock, and the copy is made from it while writers carry on.
            with spool.write() as tx:
                identity.load_keys(tx)
                node, name, spool_format = store.describe(source)
                if node != tx.meta("node"):
                    raise _no_way_back(home, "this node has taken new keys since its upgrade")
                manifest = Manifest(node, name, copied_at or tx.now, spool_format)
                small = _read(home, [*sorted(home.keys.rglob("*")), home.config])
                store.begin_snapshot(source)
            add(small)
            messages = store.copy_snapshot(source, copy, progress)
        damage = store.damage_in(copy, progress)
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        damage = str(error)
    if damage:
        raise AgentCommError(
            f"The spool {path} is damaged ({damage}), so no backup was made. Keep your earlier ones, and see: "
            "agent-comm restore --help",
            code="spool_damaged",
        )
    size = copy.stat().st_size
    with copy.open("rb") as file:
        writer.add(archive.SPOOL, file, lambda done: progress("Compressing", done, size))
    for folder in sorted((home.path / archive.INBOXES).glob("*")):
        # A message's file moves between an agent's folders, and only the lock keeps it from being missed in both.
        with spool.write():
            paths = sorted(folder.rglob("*"))
            ended = {path for path in paths if path.parent.name == "processed"}
            moving = _read(home, [path for path in paths if path not in ended])
        add(moving)
        for path in sorted(ended):
            add(_read(home, [path]))
    if manifest.spool_format >= archive.FILES_SINCE:
        warnings += attachments.pack(home, copy, writer, progress)
    writer.finish(manifest)
    return manifest, messages, warnings


def _way_back_made_at(home: Home) -> float:
    if made_at := way_back.made_at(home):
        return made_at
    days = way_back.KEEP_SECONDS // DAY
    raise _no_way_back(home, f"a copy is made only when the spool's format changes, and is kept for {days:g} days")


def _no_way_back(home: Home, why: str) -> AgentCommError:
    cause = f"{home.path} has no spool from before an upgrade to go back to: {why}."
    remedy = "An earlier version opens the spool if it knows its format. Otherwise restore a backup of that time."
    return AgentCommError(f"{cause} {remedy}", code="no_way_back")


def _read(home: Home, paths: list[Path]) -> dict[str, bytes]:
    found = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and not path.match(".*.tmp"):
                found[path.relative_to(home.path).as_posix()] = files.read_bytes(path)
    return found
