"""Changing a client's config files: all of them or none, each beside a backup, and in the form it was saved in."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agent_comm.install import edit
from agent_comm.install.config_files import ConfigFile
from agent_comm.node import files
from agent_comm.node.errors import AgentCommError


@dataclass
class FileChange:
    """A file's bytes before and after a change. None stands for a file that is not there."""

    path: Path
    old: bytes | None
    new: bytes | None
    backup: Path | None = None

    @property
    def action(self) -> str:
        if self.old == self.new:
            return "unchanged"
        return "created" if self.old is None else "deleted" if self.new is None else "updated"


def plan(file: ConfigFile, *, remove: bool) -> FileChange:
    with reading(file) as old:
        if remove or file.whole == "":
            return FileChange(file.path, old, _without(old, file))
        return FileChange(file.path, old, _saved_like(old or b"", edit.added(text_of(old), file)))


@contextlib.contextmanager
def reading(file: ConfigFile) -> Iterator[bytes | None]:
    """Yields the file's bytes, or None. A ValueError in the block is reported as a mistake in the file."""
    try:
        yield _read(file.path)
    except OSError as error:
        raise _unwritable(file.path, error, "read") from None
    except (ValueError, RecursionError) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else error
        remedy = f"Mend the file, or edit it yourself: agent-comm install {file.client} --print"
        message = f"Cannot edit {file.path}: {cause}. Nothing was changed. {remedy}"
        raise AgentCommError(message, code="client_config_invalid") from None


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def text_of(data: bytes | None) -> str:
    return files.decode(data or b"").replace("\r\n", "\n").replace("\r", "\n")


def _saved_like(old: bytes, text: str) -> bytes:
    """The text in the encoding, byte-order mark and line endings of `old`."""
    if text == text_of(old):
        return old
    encoding, mark = files.encoding_of(old[:4])
    before = files.decode(old)
    ending = "\r\n" if "\r\n" in before else "\r" if "\r" in before else "\n"
    return old[:mark] + text.replace("\n", ending).encode(encoding)


def _without(old: bytes | None, file: ConfigFile) -> bytes | None:
    text = edit.removed(text_of(old), file)
    if old is None or text == text_of(old):
        return old
    # If nothing but our part has changed since a backup, that is the file as its owner had it, to the byte.
    for path in reversed(list(itertools.takewhile(Path.exists, _backups(file.path)))):
        with contextlib.suppress(ValueError, OSError):
            earlier = text_of(data := path.read_bytes())
            had_none = edit.removed(earlier, file) == earlier
            if had_none and edit.removed(edit.added(earlier, file), file) == text:
                return data
    if not text and (file.path.is_symlink() or file.path.stat().st_nlink > 1):
        return b"{}\n" if file.path.suffix.startswith(".json") else b""
    return _saved_like(old, text) if text else None


def _backups(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.agent-comm-{number}.bak") for number in itertools.count(1))


def apply(changes: list[FileChange]) -> None:
    with contextlib.ExitStack() as undo:
        for step in (_check, _back_up, _write):
            for change in changes:
                try:
                    if change.old != change.new:
                        step(change, undo)
                except OSError as error:
                    raise _unwritable(change.path, error, "write") from None
        undo.pop_all()


def _check(change: FileChange, undo: contextlib.ExitStack) -> None:
    """Refuses a read-only file or folder. A rename would replace such a file, against its owner's wish."""
    real = Path(os.path.realpath(change.path))
    folder = next(parent for parent in real.parents if parent.exists())
    for path in (real, folder) if real.exists() else (folder,):
        if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise PermissionError(errno.EACCES, f"{'it' if path == real else path} is read-only")


def _back_up(change: FileChange, undo: contextlib.ExitStack) -> None:
    """Saves the old bytes beside the file. An earlier backup is never overwritten."""
    if change.old is not None:
        change.backup = next(path for path in _backups(change.path) if _read(path) in (None, change.old))
        if not change.backup.exists():
            files.replace(change.backup, change.old)
            undo.callback(change.backup.unlink)


def _write(change: FileChange, undo: contextlib.ExitStack) -> None:
    if _read(change.path) != change.old:
        raise OSError(errno.EBUSY, "another program has just changed it")
    # Through a link, which stays a link: such files are often kept in a repository of dotfiles.
    real = Path(os.path.realpath(change.path))
    before = real.stat() if change.old is not None else None
    if before is not None and before.st_nlink > 1:
        # Such a file is written in place, so a failure can leave it cut short.
        undo.callback(_put, real, change.old, before)
        _put(real, change.new, before)
    else:
        _put(real, change.new, before)
        undo.callback(_put, real, change.old, before)


def _put(path: Path, data: bytes | None, like: os.stat_result | None) -> None:
    if data is None:
        path.unlink()
        return
    if like is not None and like.st_nlink > 1:
        # A rename would break the file's hard links. If this write is cut short, the backup remains.
        path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, data)
    if like is not None:
        # Neither works on every system and disk.
        with contextlib.suppress(OSError, AttributeError):
            path.chmod(stat.S_IMODE(like.st_mode))
            os.chown(path, like.st_uid, like.st_gid)


def _unwritable(path: Path, error: OSError, verb: str) -> AgentCommError:
    remedy = "Mend that and try again, or use --print and edit the file yourself."
    message = f"Cannot {verb} {path}: {error.strerror}. Nothing was changed. {remedy}"
    return AgentCommError(message, code="client_config_unwritable")
