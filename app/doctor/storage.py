"""Checks of the home's files: who may read them, the disk that they are on, and who keeps the write lock."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from agent_comm.doctor.findings import Finding, failure, note, ok, warning
from agent_comm.node import locks
from agent_comm.node.agents import secrets
from agent_comm.node.home import Home, shell_line, typed
from agent_comm.node.settings import MIB
from agent_comm.node.spool import lock_holder, way_back
from agent_comm.service.manager import wait_for

# How long a process may keep the write lock: if it runs, and if it is stopped, which a tracer does for an instant
LOCK_SECONDS = 5.0
_STOPPED_SECONDS = 0.5
_FULL_BYTES = 16 * MIB
_LOW_BYTES = 256 * MIB
_REMOTE = re.compile(
    r"nfs\d?|cifs|smb\w*|afpfs|afs|webdav|davfs|ceph|glusterfs|lustre|vboxsf|prl_fs"
    r"|fuse\.(sshfs|rclone|s3fs|gcsfuse|glusterfs|vmhgfs-fuse)"
)
_SYNCED_NAMES = re.compile(
    r"Dropbox( \(.*\))?|OneDrive( ?-.*)?|Google ?Drive|My Drive|iCloud ?Drive|Nextcloud|ownCloud"
)
_SYNCED_ON_MACOS = {"Mobile Documents": "iCloud Drive", "CloudStorage": "a cloud drive"}
_SYNC_MARKERS = {".stfolder": "Syncthing", ".dropbox.cache": "Dropbox", ".sync/ID": "Resilio Sync"}
_MOVE = "Stop agent-comm, move the home to a local disk, and name it with AGENT_COMM_HOME."


def permissions(home: Home) -> Iterator[Finding]:
    if sys.platform == "win32":
        yield note("not_checked", "Windows' access lists are not checked.", "Keep the home inside your user folder.")
        return
    keys = [home.keys, *sorted(home.keys.glob("*"))] if home.keys.exists() else []
    found = [*_owners(home, keys), *_modes(home, keys)]
    yield from found or [ok("Only their owner can read the home, the keys and the spool.")]


def _owners(home: Home, keys: list[Path]) -> Iterator[Finding]:
    owner = home.path.stat().st_uid
    paths = [*home.path.glob("relay.*"), *home.spool.parent.glob(f"{home.spool.name}*"), *keys]
    if foreign := [path for path in paths if path.exists() and path.stat().st_uid != owner]:
        message = f"{foreign[0]} belongs to another user than the home does, as happens after sudo."
        chown = shell_line("sudo", "chown", "-R", str(owner), *map(str, foreign))
        yield failure("wrong_owner", message, f"Run: {chown}")


def _modes(home: Home, keys: list[Path]) -> Iterator[Finding]:
    mail = [home.spool, home.beside_spool("-wal"), home.beside_spool("-search"), way_back.path(home)]
    for path in (home.path, *keys, *mail, home.config):
        try:
            mode = stat.S_IMODE(path.stat().st_mode)
        except FileNotFoundError:
            continue
        # Others need only be kept from changing the settings.
        exposed = mode & (0o002 if path == home.config else 0o077)
        if not exposed:
            continue
        who = "world" if exposed & 0o007 else "group"
        message = f"{path} is {who}-{'writable' if exposed & 0o022 else 'readable'} (mode {mode:04o})."
        chmod = f"Run: {shell_line('chmod', '700' if path.is_dir() else '600', str(path))}"
        if path in mail:
            yield failure("spool_exposed", f"{message} It holds all your mail.", chmod)
        elif path.parent != home.keys or path.name == "node.json":
            yield warning("permissions_loose", message, chmod)
        else:
            remedy = f"{chmod} (and if someone else may have read it: {_how_to_replace(home, path)})"
            yield failure("key_exposed", f"{message} It is a secret key.", remedy)


def _how_to_replace(home: Home, key: Path) -> str:
    if key == secrets.path(home):
        return typed(home, "relay", "rotate-secret", "AGENT")
    if key.name.startswith("identity"):
        return f"{typed(home, 'leave')}, and join again"
    return typed(home, "keys", "rotate") if key.suffix == ".pem" else "replace what it holds"


def write_lock(home: Home) -> Iterator[Finding]:
    """A failure if the lock is kept. Another follows if its holder keeps readers out too."""
    holder = _holder(home)

    def has_moved() -> bool:
        now = _holder(home)
        return now != holder or not (now or locks.is_held(home.beside_spool("-lock")))

    if wait_for(has_moved, _STOPPED_SECONDS if holder and holder.stopped_by else LOCK_SECONDS):
        return
    if holder is None:
        message = f"Some process has held the spool's write lock for {LOCK_SECONDS:g} s, so nothing can be stored."
        remedy = "Unless an import or a restore is under way, look for a suspended agent-comm process, and end it."
        yield failure("spool_busy", message, remedy)
        return
    yield failure("spool_busy", f"{holder.cause} Nothing can be stored meanwhile.", holder.remedy)
    if holder.blocks_readers:
        yield note("not_checked", "The spool was not checked, since that process keeps readers out too.", holder.remedy)


def _holder(home: Home) -> lock_holder.Holder | None:
    """The lock's holder. A process that may be it counts only if someone does hold the lock."""
    holder = lock_holder.find(home)
    return holder if holder and (holder.is_certain or locks.is_held(home.beside_spool("-lock"))) else None


def disk(home: Home) -> Iterator[Finding]:
    folder = Path(os.path.realpath(home.spool)).parent
    folder = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    # Of two mounts at one place, the later hides the earlier.
    mounts = [mount for mount in reversed(psutil.disk_partitions(all=True)) if folder.is_relative_to(mount.mountpoint)]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    kind, options = (nearest.fstype.lower(), nearest.opts.split(",")) if nearest else ("", [])
    free = shutil.disk_usage(folder).free
    found = list(_suitability(folder, kind, options))
    message, remedy = f"The spool's disk has {free / MIB:.0f} MiB free.", "Free some space on it."
    if free < _FULL_BYTES:
        found.append(failure("disk_full", f"{message} Once it is full, mail is refused.", remedy))
    elif free < _LOW_BYTES:
        found.append(warning("disk_low", message, remedy))
    yield from found or [ok(f"The spool's disk ({kind or 'of an unknown kind'}) has {free / 1024 / MIB:.1f} GiB free.")]


def _suitability(folder: Path, kind: str, options: list[str]) -> Iterator[Finding]:
    unsafe = "where SQLite's locks do not hold, so the spool can be corrupted."
    if kind == "drvfs" or any(option.startswith("aname=drvfs") for option in options):
        yield failure("disk_not_local", f"{folder} is on a Windows drive inside WSL, {unsafe}", _MOVE)
    elif _REMOTE.fullmatch(kind) or "remote" in options or str(folder).startswith("\\\\"):
        yield failure("disk_not_local", f"{folder} is on a network file system ({kind or 'a share'}), {unsafe}", _MOVE)
    elif kind in ("9p", "virtiofs"):
        yield warning("disk_shared", f"{folder} is shared with a host ({kind}), which must not open the spool.", _MOVE)
    elif kind in ("tmpfs", "ramfs"):
        yield warning("disk_in_memory", f"{folder} is in memory ({kind}): a reboot loses its mail and keys.", _MOVE)
    if "ro" in options:
        yield failure("disk_read_only", f"{folder} is on a disk that is mounted read-only.", f"Remount it. Or: {_MOVE}")
    if program := _sync_program(folder):
        message = f"{folder} is in a folder that {program} syncs, which corrupts the spool and copies the keys."
        yield failure("disk_synced", message, _MOVE)


def _sync_program(folder: Path) -> str | None:
    for path in (folder, *folder.parents):
        if _SYNCED_NAMES.fullmatch(path.name):
            return path.name
        if path.parent.name == "Library" and path.name in _SYNCED_ON_MACOS:
            return _SYNCED_ON_MACOS[path.name]
        for marker, program in _SYNC_MARKERS.items():
            if os.path.exists(path / marker):
                return program
    return None
