"""Putting a backup into a home. It is unpacked, checked and made ready on the side, and then renamed into place."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from agent_comm.crypto.encoding import Json
from agent_comm.node import files, liveness, validation
from agent_comm.node.agents import secrets
from agent_comm.node.agentspool import api
from agent_comm.node.backup import archive
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.locks import FairLock
from agent_comm.node.mail import queries, store
from agent_comm.node.mesh import identity, keyring
from agent_comm.node.progress import Progress, unseen
from agent_comm.node.settings import Settings, mistakes
from agent_comm.node.spool.database import Spool, Transaction

_SCRATCH = (".tmp", ".agent-comm-restore-")
# Failures of the device, which say nothing about the backup.
_OUR_TROUBLE = ("disk_full", "spool_unusable")


@dataclass(frozen=True)
class Revived:
    messages: int
    warnings: list[str]


def restore(
    home: Home,
    path: Path,
    *,
    replace: bool = False,
    progress: Progress = unseen,
    clock: Callable[[], float] = time.time,
) -> Json:
    """With `replace`, what the home holds is moved into a folder beside it. Nothing is ever deleted."""
    _check_source(home, path)
    with archive.Reader(path) as backup, contextlib.ExitStack() as stack:
        _check_free(home, replace)
        stack.enter_context(_created(home))
        # A rename is atomic only on one disk, and the spool may be on another than its home.
        near_home, near_spool = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(*_SCRATCH, folder)))
            for folder in (home.path, home.beside_spool("").parent)
        )
        staged = Home(near_home, near_spool / archive.SPOOL)
        _unpack(backup, staged, progress)
        revived = _revive(backup, staged, home, clock)
        warnings = revived.warnings + _settle_config(staged, home, replace)
        identity.rehouse(staged, home)
        with liveness.RelayLock(home), _writers_locked_out(home):
            _check_unused(home, replace)
            aside = _swap(staged, home, clock())
    return {
        "success": True,
        "home": str(home.path),
        "name": backup.about.name,
        "id": backup.about.node,
        "created_at": validation.iso(backup.about.created_at),
        "messages": revived.messages,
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
    """What makes a home somebody's."""
    spool = [home.beside_spool(suffix) for suffix in ("", "-wal", "-shm")]
    return [path for path in (*spool, home.keys, home.path / archive.INBOXES) if os.path.lexists(path)]


def _check_free(home: Home, replace: bool) -> None:
    if liveness.relay_is_running(home):
        raise AgentCommError(
            f"A relay is running on {home.path}. Stop it first, or restore into another folder with --home.",
            code="relay_running",
        )
    _check_unused(home, replace)


def _check_unused(home: Home, replace: bool) -> None:
    if _contents(home) and not replace:
        raise AgentCommError(
            f"{home.path} already holds a node. Restore into an empty folder with --home, or add --replace, which "
            "moves this one aside and deletes nothing.",
            code="home_in_use",
        )
    # A program that has it open would go on storing mail in the spool that was moved aside. An empty file is not
    # probed, because SQLite would delete the WAL beside it.
    if home.spool.exists() and home.spool.stat().st_size and (users := _users(home)):
        raise AgentCommError(
            f"The spool {home.spool} is open in {', '.join(users)}. Close the MCP clients, bridges and scripts that "
            "use it, then try again.",
            code="home_in_use",
        )


def _users(home: Home) -> list[str]:
    """The list of processes works with a damaged spool. SQLite's locks show those of other containers too."""
    spool, found = str(home.beside_spool("")), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if any(file.path == spool for file in process.open_files()):
                found.append(f"{quote(process.name())} (pid {process.pid})")
    try:
        with contextlib.closing(sqlite3.connect(f"{home.spool.as_uri()}?mode=rw", uri=True, timeout=0)) as probe:
            probe.execute("PRAGMA locking_mode = EXCLUSIVE")
            probe.execute("PRAGMA user_version")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            return found or ["another program"]
    return found


@contextlib.contextmanager
def _created(home: Home) -> Iterator[None]:
    """A failure takes away the folders that were made for it."""
    new = {path for start in (home.path, home.spool.parent) for path in (start, *start.parents) if not path.exists()}
    try:
        home.create()
        yield
    except BaseException:
        for folder in sorted(new, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _unpack(backup: archive.Reader, staged: Home, progress: Progress) -> None:
    if backup.size > (free := shutil.disk_usage(staged.spool.parent).free):
        raise AgentCommError(
            f"The backup unpacks to {backup.size:,} bytes, and the home's disk has {free:,} free. Free some space.",
            code="disk_full",
        )
    folders: set[Path] = set()

    def place(name: str) -> IO[bytes]:
        try:
            for parent in reversed(Path(name).parents):
                (staged.path / parent).mkdir(mode=0o700, exist_ok=True)
                folders.add(staged.path / parent)
            target = staged.spool if name == archive.SPOOL else staged.path / name
            return open(target, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))
        except FileExistsError:
            raise backup.damaged(f"{quote(name)} clashes with another of its files") from None

    backup.read_all(place, "Unpacking", progress)
    for folder in folders:
        files.sync_folder(folder)
    if damage := archive.damage_in(staged.spool, progress):
        raise backup.damaged(f"its spool is not sound ({damage})")


def _revive(backup: archive.Reader, staged: Home, home: Home, clock: Callable[[], float]) -> Revived:
    settings = Settings() if mistakes(staged.config) else Settings.load(staged.config)
    try:
        identity.rehouse(staged, staged)
        # Opening it brings an older format up to date.
        with contextlib.closing(Spool(staged, settings, clock)) as spool:
            return revive(spool, home)
    except (AgentCommError, FileNotFoundError) as error:
        if getattr(error, "code", "") in _OUR_TROUBLE:
            raise
        raise backup.damaged("its spool and keys do not make a node") from error


def _settle_config(staged: Home, home: Home, replace: bool) -> list[str]:
    """A config.toml that was put into the empty home beforehand is meant for it."""
    warnings = []
    if not replace and home.config.exists() and staged.config.exists():
        if home.config.read_bytes() != staged.config.read_bytes():
            warnings.append("The config.toml that was in the home is kept, and the backup's was not restored.")
        staged.config.unlink()
    return warnings + mistakes(staged.config if staged.config.exists() else home.config)


@contextlib.contextmanager
def _writers_locked_out(home: Home) -> Iterator[None]:
    """A program that starts now waits, and then finds the restored spool instead of making a new one."""
    with contextlib.closing(FairLock(home.beside_spool("-lock"))) as lock:
        if not lock.acquire(5):
            raise AgentCommError(f"A program is writing to {home.spool}. Close it, then try again.", code="home_in_use")
        yield


def _swap(staged: Home, home: Home, now: float) -> Path | None:
    """The old spool goes first and the new one comes last, so that no spool is ever beside another's keys."""
    new = {staged.path / name: home.path / name for name in (archive.KEYS, archive.CONFIG, archive.INBOXES)}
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
            os.rename(source, target)
            undo.callback(os.rename, target, source)
            files.sync_folder(target.parent)
        undo.pop_all()
    return old[-1].parent / aside if old else None


def revive(spool: Spool, present: Home) -> Revived:
    """`present` is the home that it is about to become. If that still has this node's keys, they are the newer."""
    with spool.write() as tx:
        identity.load_keys(tx)
        # The key of the backup may be one that was rotated away since, for good reason. It only opens mail from now on.
        keyring.rotate(tx.home, tx.now)
        same_node = keyring.inherit(tx.home, present, tx.meta("node"), tx.now)
        secrets_are_current = same_node and _inherit_secrets(tx.home, present)
        # Peers may hold later cards than the backup does. A version from the clock outranks them all at once.
        identity.draw_epoch(tx, identity.load_keys(tx), above=int(tx.now * 1000))
        identity.anchor_self(tx)
        # Their readers are gone, and being restored is no fault of a message's.
        for delivery in queries.leased(tx):
            store.change(tx, delivery, lambda d: d.release(d.attempt))
        # Each may have had its one use since.
        tx.execute("DELETE FROM invitations WHERE used_by IS NULL")
        # They name processes of another time, or another device. Each name stays its folder's.
        tx.execute("UPDATE windows SET pid = 0, activity = NULL, reserved_until = NULL, terminals = NULL")
        api.nonces_lost(tx)
        return Revived(tx.value("SELECT count(*) FROM messages"), _unknowable(tx, secrets_are_current))


def _inherit_secrets(restored: Home, present: Home) -> bool:
    with contextlib.suppress(AgentCommError, OSError):
        if secrets.path(present).exists():
            secrets.copy(present, restored)
            return True
    return False


def _unknowable(tx: Transaction, secrets_are_current: bool) -> list[str]:
    """Only this node knew what became of these."""
    kinds = {
        "token list": tx.row("SELECT 1 FROM mcp_tokens"),
        "signal list": tx.row("SELECT 1 FROM signal_sources"),
        "relay list-secrets": not secrets_are_current and secrets.path(tx.home).exists(),
        "state shares": tx.row("SELECT 1 FROM state_shares"),
        "trust list": tx.row("SELECT 1 FROM trust WHERE granted IS NOT NULL"),
    }
    warnings = []
    if commands := [f"agent-comm {command}" for command, found in kinds.items() if found]:
        warnings.append(f"Access that was revoked after the backup works again. Check: {'; '.join(commands)}.")
    if tx.row("SELECT 1 FROM team_logs WHERE home = ''"):
        warnings.append(
            "In the spaces and handoffs whose home this node is, its own agents' later moves are lost, removals "
            "included. Check: agent-comm space list; agent-comm handoff list."
        )
    return warnings
