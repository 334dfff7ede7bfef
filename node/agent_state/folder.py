"""The one way into an agent's folder: regular files inside it, opened only to read, and never while half rewritten."""

import contextlib
import json
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from agent_comm.node import files
from agent_comm.node.agent_state import parsing
from agent_comm.node.agent_state.queries import Unreadable, damaged
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import MIB

# A file that has not changed for this long is taken to be complete.
QUIET_SECONDS = 0.25
PATIENCE_SECONDS = 1.0
# `program > file` empties the file long before the program writes anything.
_EMPTY_SECONDS = 10.0
_LOOK_SECONDS = 0.02
_JSON_BYTES = 32 * MIB


class Outside(AgentCommError):
    code = "outside_folder"


@dataclass(frozen=True, slots=True)
class Stamp:
    size: int
    modified_ns: int

    @classmethod
    def of(cls, file: BinaryIO) -> "Stamp":
        facts = os.fstat(file.fileno())
        return cls(facts.st_size, facts.st_mtime_ns)

    def is_within(self, seconds: float) -> bool:
        return abs(time.time() - self.modified_ns / 1e9) < seconds


def changing(name: str) -> Unreadable:
    return Unreadable("changing", f"{name} is being rewritten. Ask again in a moment.")


def settle(file: BinaryIO, name: str, *, may_grow: bool = False) -> Stamp:
    """Waits for the writer to finish, since half of a log or of a Markdown file looks just like a whole one."""
    stamp, only_grew = Stamp.of(file), True
    started = changed = time.monotonic()
    # A file that is being emptied shows its new size a moment before its new time.
    while (not stamp.size or stamp.is_within(QUIET_SECONDS)) and time.monotonic() - changed < QUIET_SECONDS:
        if time.monotonic() - started > PATIENCE_SECONDS:
            if may_grow and only_grew:
                return stamp
            raise changing(name)
        time.sleep(_LOOK_SECONDS)
        if (latest := Stamp.of(file)) != stamp:
            stamp, changed, only_grew = latest, time.monotonic(), only_grew and latest.size >= stamp.size > 0
    if not stamp.size and stamp.is_within(_EMPTY_SECONDS) and not may_grow:
        raise changing(name)
    return stamp


@dataclass(frozen=True)
class Folder:
    """Its messages give names relative to the folder, since they may travel to other people."""

    top: Path
    home: Home
    inner: str = ""

    def within(self, root: str) -> "Folder":
        """Names are then relative to a folder inside this one."""
        return replace(self, inner=str(self.locate(root))) if root else self

    def locate(self, name: str) -> Path:
        """Whether anything exists at a refused path makes no difference to the refusal."""
        top = os.path.realpath(self.top)
        given = os.path.join(self.inner or top, name)
        # Checked as written first: merely resolving //host/share would make Windows call that host.
        if any(Path(os.path.normpath(given)).is_relative_to(start) for start in (top, self.top)):
            with contextlib.suppress(OSError, ValueError, RecursionError):
                path = Path(os.path.realpath(given))
                if path.is_relative_to(top) and not self._is_private(path):
                    return path
        raise Outside(
            f"{quote(name)} leads out of the agent's folder, or to agent-comm's own files. Name a file inside the "
            "folder, and replace a link that leads out with the file itself."
        )

    def _is_private(self, path: Path) -> bool:
        """A home may lie inside the folder, and even opening the spool's files would drop this process's locks."""
        spool, keys = (os.path.realpath(own).casefold() for own in (self.home.spool, self.home.keys))
        return str(path).casefold().startswith(spool) or Path(str(path).casefold()).is_relative_to(keys)

    def relative(self, name: str) -> str:
        if not os.path.isabs(name):
            return name
        return Path(os.path.relpath(self.locate(name), self.inner or os.path.realpath(self.top))).as_posix()

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        path = self.locate(name)
        try:
            if not stat.S_ISREG(os.lstat(path).st_mode):
                raise damaged(name, "it is not a regular file")
            with open(path, "rb", buffering=0, opener=lambda _, flags: self._descend(path, flags)) as file:
                yield file
        except (FileNotFoundError, NotADirectoryError):
            where = "from the agent's folder" if os.path.isdir(self.top) else "and so is the agent's whole folder"
            raise Unreadable("missing", f"{name} is missing {where}. Check that the folder is the right one.") from None
        except OSError as error:
            raise Unreadable(
                "denied", f"{name} cannot be read: {error.strerror}. Check it and its permissions."
            ) from None

    def _descend(self, path: Path, flags: int) -> int:
        """Follows no link, so that one made after `locate` looked cannot lead out."""
        if os.open not in os.supports_dir_fd:
            return os.open(path, flags)
        top = os.path.realpath(self.top)
        descriptor = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
        for part in path.parts[len(Path(top).parts) :]:
            parent = descriptor
            try:
                descriptor = os.open(part, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            finally:
                os.close(parent)
        return descriptor

    def text(self, name: str, most_bytes: int) -> str:
        for _ in range(2):
            with self.open(name) as file:
                stamp = settle(file, name)
                text = _read(file, name, stamp, most_bytes)
                if Stamp.of(file) == stamp:
                    return text
        raise changing(name)

    def json(self, name: str) -> tuple[object, Stamp]:
        """JSON shows by itself whether it is complete, so this waits only if it is not."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with self.open(name) as file:
                stamp = Stamp.of(file)
                text = _read(file, name, stamp, _JSON_BYTES)
                if Stamp.of(file) == stamp:
                    try:
                        return parsing.parse(text), stamp
                    except ValueError as error:
                        if settle(file, name) == stamp:
                            raise damaged(name, _fault(text, error)) from None
            if time.monotonic() > deadline:
                raise changing(name)


def _read(file: BinaryIO, name: str, stamp: Stamp, most_bytes: int) -> str:
    if stamp.size > most_bytes:
        raise Unreadable("too_large", f"{name} is over the limit of {most_bytes:,} bytes. Move its older part away.")
    data = file.read(stamp.size)
    encoding, mark = files.encoding_of(data[:4])
    return parsing.decode(data[mark:], encoding).lstrip("\ufeff").rstrip("\x1a")


def _fault(text: str, error: ValueError) -> str:
    if not text.strip():
        return "it is empty"
    where = f" at line {error.lineno}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
    return f"it is not valid JSON{where}"
