"""Safe access to an agent's folder: only regular files inside it, only to read, and never while half rewritten."""

import contextlib
import json
import os
import stat
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from agent_comm.node import files, validation
from agent_comm.node.agent_state import parsing
from agent_comm.node.agent_state.queries import Unreadable, damaged
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import MIB

# A file that has not changed for this long is taken to be complete.
QUIET_SECONDS = 0.25
TIMEOUT_SECONDS = 1.0
# `program > file` empties the file long before the program writes anything.
_EMPTY_SECONDS = 10.0
_POLL_SECONDS = 0.02
_MAX_JSON_BYTES = 32 * MIB


class Outside(AgentCommError):
    code = "outside_folder"


class UnknownFile(AgentCommError):
    code = "unknown_file"


class FileVersion(NamedTuple):
    size: int
    modified_ns: int

    @classmethod
    def of(cls, file: BinaryIO) -> "FileVersion":
        facts = os.fstat(file.fileno())
        return cls(facts.st_size, facts.st_mtime_ns)

    def changed_within(self, seconds: float) -> bool:
        return abs(time.time() - self.modified_ns / 1e9) < seconds

    @property
    def is_just_emptied(self) -> bool:
        return not self.size and self.changed_within(_EMPTY_SECONDS)

    @property
    def written_at(self) -> str:
        return validation.iso(self.modified_ns / 1e9)


def changing(name: str) -> Unreadable:
    return Unreadable("changing", f"{name} is being rewritten. Ask again in a moment.")


def wait_for_writer(file: BinaryIO, name: str, *, may_grow: bool = False) -> FileVersion:
    """Waits for the writer to finish, since half of a log or of a Markdown file looks just like a whole one."""
    version, only_grew = FileVersion.of(file), True
    started = changed = time.monotonic()
    # A file that is being emptied shows its new size a moment before its new time.
    while (not version.size or version.changed_within(QUIET_SECONDS)) and time.monotonic() - changed < QUIET_SECONDS:
        if time.monotonic() - started > TIMEOUT_SECONDS:
            if may_grow and only_grew:
                return version
            raise changing(name)
        time.sleep(_POLL_SECONDS)
        if (latest := FileVersion.of(file)) != version:
            version, changed, only_grew = latest, time.monotonic(), only_grew and latest.size >= version.size > 0
    if version.is_just_emptied and not may_grow:
        raise changing(name)
    return version


@dataclass(frozen=True)
class Folder:
    """An agent's folder. Its errors give only relative names, since they may travel to other people."""

    top: Path
    home: Home
    inner: str = ""
    named: Mapping[str, str] = field(default_factory=dict)
    """The path of each file that its owner shares by name."""
    whole_pulse: bool = True
    """False for a share from before 0.7.0, whose owner agreed to give only Bitcoin's keys of the pulse."""

    def path_named(self, name: str) -> str:
        if name in self.named:
            return self.named[name]
        shared = f"These are shared: {', '.join(self.named)}." if self.named else "None is."
        remedy = "Its owner can add one with: agent-comm state share AGENT DIR --file NAME=PATH"
        raise UnknownFile(f"No file is shared under the name {quote(name)}. {shared} {remedy}")

    def within(self, root: str) -> "Folder":
        """This folder, with names taken as relative to the subfolder `root`."""
        return replace(self, inner=str(self.locate(root))) if root else self

    def locate(self, name: str) -> Path:
        """The real path of a name. Raises Outside if it leads out, whether or not anything exists there."""
        top = os.path.realpath(self.top)
        given = os.path.join(self.inner or top, name)
        # Checked as written first: merely resolving //host/share would make Windows call that host.
        if any(Path(os.path.normpath(given)).is_relative_to(start) for start in (top, self.top)):
            with contextlib.suppress(OSError, ValueError, RecursionError):
                path = Path(os.path.realpath(given))
                if path.is_relative_to(top) and not self._is_private(path):
                    return path
        remedy = "Name a file inside the folder, and replace a link that leads out with the file itself."
        raise Outside(f"{quote(name)} leads out of the agent's folder, or to agent-comm's own files. {remedy}")

    def _is_private(self, path: Path) -> bool:
        """Whether a path is this node's keys or spool. Even opening the spool's files drops this process's locks."""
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
            message = f"{name} cannot be read: {error.strerror}. Check it and its permissions."
            raise Unreadable("denied", message) from None

    def _descend(self, path: Path, flags: int) -> int:
        """Opens a path without following links, so that one made after `locate` looked cannot lead out."""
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

    def text(self, name: str, max_bytes: int) -> str:
        for _ in range(2):
            with self.open(name) as file:
                version = wait_for_writer(file, name)
                text = _read(file, name, version, max_bytes)
                if FileVersion.of(file) == version:
                    return text
        raise changing(name)

    def json(self, name: str) -> tuple[object, FileVersion]:
        """Reads a JSON file. JSON shows whether it is complete, so this waits for the writer only if it is not."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            with self.open(name) as file:
                version = FileVersion.of(file)
                text = _read(file, name, version, _MAX_JSON_BYTES)
                if FileVersion.of(file) == version:
                    try:
                        return parsing.parse(text), version
                    except ValueError as error:
                        if wait_for_writer(file, name) == version:
                            raise damaged(name, _json_problem(text, error)) from None
            if time.monotonic() > deadline:
                raise changing(name)


def _read(file: BinaryIO, name: str, version: FileVersion, max_bytes: int) -> str:
    if version.size > max_bytes:
        raise Unreadable("too_large", f"{name} is over the limit of {max_bytes:,} bytes. Move its older part away.")
    data = file.read(version.size)
    encoding, mark = files.encoding_of(data[:4])
    return parsing.decode(data[mark:], encoding).lstrip("\ufeff").rstrip("\x1a")


def _json_problem(text: str, error: ValueError) -> str:
    if not text.strip():
        return "it is empty"
    where = f" at line {error.lineno}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
    return f"it is not valid JSON{where}"
