"""Putting a backup into a home. It is unpacked, checked and made ready on the side, and then renamed into place."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

import psutil

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, liveness, validation
from agent_comm.node.agents import secrets
from agent_comm.node.agentspool import api
from agent_comm.node.attachments import folders
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.backup import archive, store
from agent_comm.node.backup.archive import BackupReader
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.locks import FairLock
from agent_comm.node.mail import queries
from agent_comm.node.mail.store import change
from agent_comm.node.mesh import identity, keyring
from agent_comm.node.person import away
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import Settings, mistakes
from agent_comm.node.spool import library
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.migrating import Migration
from agent_comm.node.transfers import partial

Clock = Callable[[], float]

# Failures of the device, which say nothing about the backup.
_DEVICE_ERRORS = ("disk_full", "spool_unusable")
_UNPACKING = "Unpacking"


def restore(
    home: Home, path: Path, *, replace: bool = False, progress: Progress = no_progress, clock: Clock = time.time
) -> Json:
    """Restores a backup. With `replace`, what the home holds is moved aside into a folder. Nothing is ever deleted."""
    library.check()
    _check_source(home, path)
    with archive.read(path) as backup, contextlib.ExitStack() as stack:
        if liveness.relay_is_running(home):
            cause = f"A relay is running on {home.path}. Stop it first, or restore into another folder with --home."
            raise AgentCommError(cause, code="relay_running")
        _check_unused(home, replace)
        stack.enter_context(_created(home))
        # A rename is atomic only on one disk, and the spool may be on another than its home.
        near_home, near_spool = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(".tmp", ".agent-comm-restore-", folder)))
            for folder in (home.path, home.beside_spool("").parent)
        )
        staged = Home(near_home, near_spool / archive.SPOOL)
        _unpack(backup, staged, progress)
        messages, warnings = _reactivate(backup, staged, home, clock)
        warnings += _choose_config(staged, home, replace)
        identity.assign_spool(staged, home)
        with liveness.RelayLock(home), _writers_locked_out(home):
            _check_unused(home, replace)
            aside = _swap(staged, home, clock())
    return {
        "success": True,
        "home": str(home.path),
        "name": backup.manifest.name,
        "id": backup.manifest.node,
        "created_at": validation.iso(backup.manifest.created_at),
        "messages": messages,
        "files": sum(map(len, backup.attachments.values())),
        "replaced": aside and str(aside),
        **({"warning": " ".join(warnings)} if warnings else {}),
    }


def _check_source(home: Home, path: Path) -> None:
    if not path.is_file():
        what = "is not a file" if path.exists() else "does not exist"
    elif home.spool.exists() and path.samefile(home.spool):
        what = "is this home's own spool"
    else:
        return
    raise AgentCommError(f"{path} {what}. Name a file that was made by: agent-comm backup", code="backup_foreign")


def _contents(home: Home) -> list[Path]:
    """The files and folders of a node that exist in a home."""
    spool = [home.beside_spool(suffix) for suffix in ("", "-wal", "-shm")]
    mail = [home.path / name for name in (archive.INBOXES, folders.NAME, partial.FOLDER)]
    return [path for path in (*spool, home.keys, *mail) if os.path.lexists(path)]


def _check_unused(home: Home, replace: bool) -> None:
    if _contents(home) and not replace:
        raise AgentCommError(
            f"{home.path} already holds a node. Restore into an empty folder with --home, or add --replace, which "
            "moves this one aside and deletes nothing.",
            code="home_in_use",
        )
    # A program that has it open would go on storing mail in the spool that was moved aside. An empty file is not
    # probed, because SQLite would delete the WAL beside it.
    if home.spool.exists() and home.spool.stat().st_size and (found := users(home)):
        raise AgentCommError(
            f"The spool {home.spool} is open in {', '.join(found)}. Close the MCP clients, bridges and scripts that "
            "use it, then try again.",
            code="home_in_use",
        )


def users(home: Home, ignored: Collection[int] = ()) -> list[str]:
    """The programs that have the spool open, apart from the processes whose ids are `ignored`."""
    # The list of processes works with a damaged spool. SQLite's locks show programs in other containers too.
    spool, found = str(home.beside_spool("")), []
    # On Windows, asking for the name of a process's open pipe can wait for ever.
    for process in psutil.process_iter() if os.name != "nt" else ():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid not in ignored and any(file.path == spool for file in process.open_files()):
                found.append(f"{quote(process.name())} (pid {process.pid})")
    return found or ["another program"] * (not ignored and store.is_open_elsewhere(home.spool))


@contextlib.contextmanager
def _created(home: Home) -> Iterator[None]:
    """Makes the home's folders, and removes the new ones if the block fails."""
    new = {path for start in (home.path, home.spool.parent) for path in (start, *start.parents) if not path.exists()}
    try:
        home.create()
        yield
    except BaseException:
        for folder in sorted(new, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _unpack(backup: BackupReader, staged: Home, progress: Progress) -> None:
    _check_space(backup, staged)
    made: set[Path] = set()

    def create(name: str) -> IO[bytes]:
        try:
            for parent in reversed(Path(name).parents):
                (staged.path / parent).mkdir(mode=0o700, exist_ok=True)
                made.add(staged.path / parent)
            return archive.create_private(staged.spool if name == archive.SPOOL else staged.path / name)
        except FileExistsError:
            raise backup.damaged(f"{quote(name)} clashes with another of its files") from None

    backup.unpack(create, _UNPACKING, progress)
    for folder in made:
        files.sync_folder(folder)
    if damage := store.damage_in(staged.spool, progress):
        raise backup.damaged(f"its spool is not sound ({damage})")
    for seq, saved in backup.attachments.items():
        with Staging(staged) as staging:
            for member, name, executable in saved:
                staging.add(name, backup.chunks(member, _UNPACKING, progress), executable=executable)
            staging.finish("")
            staging.commit(seq)


def _check_space(backup: BackupReader, staged: Home) -> None:
    needed = {staged.path: backup.size}
    if staged.spool.parent.stat().st_dev != staged.path.stat().st_dev:
        needed = {staged.path: backup.attachment_bytes, staged.spool.parent: backup.size - backup.attachment_bytes}
    for folder, size in needed.items():
        if size > (free := shutil.disk_usage(folder).free):
            cause = f"The backup needs {size:,} bytes on the disk of {folder.parent}, which has {free:,} free."
            raise AgentCommError(f"{cause} Free some space.", code="disk_full")


def _reactivate(backup: BackupReader, staged: Home, home: Home, clock: Clock) -> tuple[int, list[str]]:
    """Makes the unpacked node fit to run again. Returns the number of its messages, and warnings."""
    settings = Settings() if mistakes(staged.config) else Settings.load(staged.config)
    try:
        identity.assign_spool(staged, staged)
        # Opening the spool brings an older format up to date.
        with (
            contextlib.closing(Spool(staged, settings, clock, Migration(keeps_copy=False))) as spool,
            spool.write() as tx,
        ):
            identity.load_keys(tx)
            # The backup's key may have been rotated away since, for good reason. From now on it only opens mail.
            keyring.rotate(staged, tx.now)
            # If the home still has this node's keys and secrets, they are newer than the backup's.
            same_node = keyring.inherit(staged, home, tx.meta("node"), tx.now)
            secrets_are_current = same_node and _inherit_secrets(staged, home)
            identity.start_epoch(tx, identity.load_keys(tx))
            identity.anchor_self(tx)
            _drop_stale_state(tx)
            return tx.value(store.COUNT_MESSAGES), _lost_changes(tx, secrets_are_current)
    except (AgentCommError, FileNotFoundError) as error:
        if getattr(error, "code", "") in _DEVICE_ERRORS:
            raise
        raise backup.damaged("its spool and keys do not make a node") from error


def _drop_stale_state(tx: Transaction) -> None:
    # The readers that held the leases are gone, and a restore does not count as a failed attempt.
    for delivery in queries.leased(tx):
        change(tx, delivery, lambda d: d.release(d.attempt))
    # An invitation may have had its one use since the backup.
    tx.execute(store.DELETE_UNUSED_INVITATIONS)
    # The process ids are of another time, or another device. Each automatic name stays with its folder.
    tx.execute(store.FORGET_WINDOW_PROCESSES)
    # Their segments are not in a backup. Each origin sees the new epoch, and sends what is still open again.
    tx.execute(store.DELETE_TRANSFERS_HELD_FOR_OTHERS)
    api.nonces_lost(tx)


def _inherit_secrets(restored: Home, present: Home) -> bool:
    with contextlib.suppress(AgentCommError, OSError):
        if secrets.path(present).exists():
            secrets.copy(present, restored)
            return True
    return False


def _lost_changes(tx: Transaction, secrets_are_current: bool) -> list[str]:
    """Warnings about the changes since the backup that only this node knew, so that no peer can bring them back."""
    kinds = {
        "token list": tx.row(store.ANY_TOKEN),
        "signal list": tx.row(store.ANY_SIGNAL_SOURCE),
        "relay list-secrets": not secrets_are_current and secrets.path(tx.home).exists(),
        "state shares": tx.row(store.ANY_SHARE),
        "supervise list": tx.row(store.ANY_SUPERVISOR),
        "trust list": tx.row(store.ANY_GRANT),
        "access show": tx.row(store.ANY_RULE_OR_GUEST),
        "person notify list": tx.row(store.ANY_NOTIFY_TARGET),
        "away": away.current(tx),
    }
    warnings = []
    if commands := [f"agent-comm {command}" for command, found in kinds.items() if found]:
        warnings.append(f"Access that was revoked after the backup works again. Check: {'; '.join(commands)}.")
    if tx.row(store.ANY_TEAM_LOG_LED_HERE):
        warnings.append(
            "In the spaces and handoffs that this node leads, its own agents' later changes are lost, removals "
            "included. Check: agent-comm space list; agent-comm handoff list."
        )
    return warnings


def _choose_config(staged: Home, home: Home, replace: bool) -> list[str]:
    """Prefers a config.toml that was put into the empty home to the backup's, and returns warnings."""
    warnings = []
    if not replace and home.config.exists() and staged.config.exists():
        if home.config.read_bytes() != staged.config.read_bytes():
            warnings.append("The config.toml that was in the home is kept, and the backup's was not restored.")
        staged.config.unlink()
    return warnings + mistakes(staged.config if staged.config.exists() else home.config)


@contextlib.contextmanager
def _writers_locked_out(home: Home) -> Iterator[None]:
    """Holds the write lock, so that a program that starts now finds the restored spool instead of making one."""
    with contextlib.closing(FairLock(home.beside_spool("-lock"))) as lock:
        if not lock.acquire(5):
            raise AgentCommError(f"A program is writing to {home.spool}. Close it, then try again.", code="home_in_use")
        yield


def _swap(staged: Home, home: Home, now: float) -> Path | None:
    """Renames the staged node into the home, and returns the folder that the old node went to, if there was one.

    The old spool goes first and the new one comes last, so that no spool is ever beside another's keys.
    """
    names_in_backup = archive.KEYS, archive.CONFIG, archive.INBOXES, folders.NAME
    new = {staged.path / name: home.path / name for name in names_in_backup}
    new = {source: target for source, target in new.items() if source.exists()} | {staged.spool: home.beside_spool("")}
    old = _contents(home) + [home.config] * (staged.config in new and os.path.lexists(home.config))
    stamp = time.strftime("replaced-%Y%m%dT%H%M%SZ", time.gmtime(now))
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    aside = next(name for name in names if not any((path.parent / name).exists() for path in old))
    with contextlib.ExitStack() as undo:
        for folder in {path.parent / aside for path in old}:
            folder.mkdir(mode=0o700)
            undo.callback(folder.rmdir)
        for source, target in ({path: path.parent / aside / path.name for path in old} | new).items():
            files.move(source, target)
            undo.callback(files.move, target, source)
            files.sync_folder(target.parent)
        undo.pop_all()
    return old[-1].parent / aside if old else None
