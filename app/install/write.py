"""Changing a client's config files: all of them or none, each beside a backup, and in the form it was saved in."""

import contextlib
import errno
import functools
import itertools
import operator
import os
import re
import stat
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from agent_comm.install import edit, links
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


def plan(found: list[ConfigFile], aliases: list[Path], *, remove: bool) -> list[FileChange]:
    """One change for each file, however many of `found` lead to it. `aliases` are other clients' names for them."""
    by_file: dict[Hashable, list[ConfigFile]] = {}
    for file in found:
        by_file.setdefault(links.identity(file.path), []).append(file)
    changes = []
    for identity, parts in by_file.items():
        path = parts[0].path
        with reading(parts[0]) as old:
            if len(parts) > 1 and any(part.whole is not None for part in parts):
                raise ValueError(f"it is one file with {parts[1].path}, and one of the two must be agent-comm's alone")
            if remove or parts[0].whole == "":
                names = [
                    name for name in (*(part.path for part in parts), *aliases) if links.identity(name) == identity
                ]
                new = without(old, parts, names)
            else:
                new = _saved_like(old or b"", functools.reduce(edit.added, parts, text_of(old)))
        changes.append(FileChange(path, old, new))
    return changes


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


def without(
    old: bytes | None,
    parts: list[ConfigFile],
    names: list[Path],
    *,
    is_made_by_us: bool = False,
    is_final: bool = False,
) -> bytes | None:
    """A file's bytes without our parts, as near as can be to the backup from before them. None if the file is to go.

    `names` are all that clients know the file by.
    Unless the removal `is_final`, approvals that the user had before we came go too, or a second run would take them.
    """
    text, path = _stripped(text_of(old), parts), parts[0].path
    if old is None or text == text_of(old):
        return old
    is_link = [name.is_symlink() for name in names]
    # Links alone led nowhere before we made the file. A link beside the file's own name may have come since.
    is_linked_to = path.stat().st_nlink > 1 or (any(is_link) and not (is_made_by_us and all(is_link)))
    if not text and is_made_by_us and not is_linked_to:
        return None
    saved = [backup for name in dict.fromkeys(names) for backup in backups(name)]
    originals = list(_originals(saved, parts, is_final))
    # If nothing but our part has changed since a backup, that is the file as its owner had it, to the byte.
    for data, round_trip in originals:
        if round_trip == text:
            return data
    for data, round_trip in originals[:1] if text else ():
        merged = _merged(round_trip, text_of(data), text)
        with contextlib.suppress(ValueError):
            if edit.parsed(_round_trip(merged, parts), parts[0]) == edit.parsed(text, parts[0]):
                text = merged
    if not text and is_linked_to:
        return b"{}\n" if path.suffix.startswith(".json") else b""
    return _saved_like(old, text) if text else None


def _stripped(text: str, parts: list[ConfigFile]) -> str:
    return functools.reduce(edit.removed, parts, text)


def _round_trip(text: str, parts: list[ConfigFile]) -> str:
    """What installing and removing makes of a text. It may differ in spacing, or lack a list that was empty."""
    installed = [part for part in parts if (part.servers or part.hooks or part.items) and not part.within]
    return _stripped(functools.reduce(edit.added, installed, text), parts)


def _originals(saved: list[Path], parts: list[ConfigFile], is_final: bool) -> Iterator[tuple[bytes, str]]:
    """Each backup that has nothing of ours, the newest first, with its round trip."""
    marks = [replace(p, items=None, permissions={}) if is_final and (p.servers or p.hooks) else p for p in parts]
    for path in reversed(saved):
        with contextlib.suppress(ValueError, OSError):
            earlier = text_of(data := path.read_bytes())
            if _stripped(earlier, marks) == earlier:
                yield data, _round_trip(earlier, parts)


def _merged(base: str, one: str, other: str) -> str:
    """`other` with the change from `base` to `one`, if the two changes lie apart. Otherwise `other` as it is."""
    (start, tail), (other_start, other_tail) = _shared_ends(base, one), _shared_ends(base, other)
    if len(base) - tail <= other_start:
        return one[: len(one) - tail] + other[len(base) - tail :]
    if len(base) - other_tail <= start:
        return other[: len(other) - (len(base) - start)] + one[start:]
    return other


def _shared_ends(one: str, other: str) -> tuple[int, int]:
    """How many characters two texts have in common at their start, and after those at their end."""

    def shared(left: str, right: str) -> int:
        return sum(itertools.takewhile(bool, map(operator.eq, left, right)))

    start = shared(one, other)
    return start, shared(one[start:][::-1], other[start:][::-1])


def backups(path: Path) -> list[Path]:
    """The backups that we have made of a file, the oldest first."""
    pattern, names = re.compile(rf"{re.escape(path.name)}\.agent-comm-\d+\.bak"), []
    with contextlib.suppress(OSError):
        names = os.listdir(path.parent)
    return [path.with_name(name) for name in sorted(filter(pattern.fullmatch, names), key=lambda n: (len(n), n))]


def _backup_names(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.agent-comm-{number}.bak") for number in itertools.count(1))


def apply(changes: list[FileChange], *, backs_up: bool = True) -> None:
    with contextlib.ExitStack() as undo:
        for step in (_check, _back_up, _write) if backs_up else (_check, _write):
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
        change.backup = next(path for path in _backup_names(change.path) if _read(path) in (None, change.old))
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
