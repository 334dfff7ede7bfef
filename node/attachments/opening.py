"""Opening a path that has been checked, so that a link put in its way since then is not followed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from agent_comm.node import files

# Without NONBLOCK, opening a FIFO would wait for its writer.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
# O_PATH passes through a folder that may be entered but not listed.
_FOLDER_FLAGS = _FLAGS | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_PATH", 0)


def is_path(text: str) -> bool:
    """Whether the system can be handed this text as a path."""
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False


def open_resolved(path: Path, flags: int, mode: int = 0o600) -> int:
    """As `os.open`, for an absolute path with no link in it. Raises OSError if it meets one."""
    with _parent(path) as (folder, name):
        return os.open(name, flags | _FLAGS, mode, dir_fd=folder)


class Reader:
    """Opens many such paths for reading. It keeps the last folder open, since the next file is mostly in it too."""

    def __init__(self) -> None:
        self._last: tuple[tuple[str, ...], int | None] | None = None
        self._open = contextlib.ExitStack()

    def close(self) -> None:
        self._last = None
        self._open.close()

    def open(self, path: Path) -> int:
        if self._last is None or self._last[0] != path.parts[:-1]:
            self.close()
            self._last = path.parts[:-1], self._open.enter_context(_parent(path))[0]
        folder = self._last[1]
        return os.open(files.unlimited(str(path)) if folder is None else path.name, os.O_RDONLY | _FLAGS, dir_fd=folder)


def make_folder(path: Path) -> None:
    """As `os.mkdir`, for such a path."""
    with _parent(path) as (folder, name):
        os.mkdir(name, dir_fd=folder)


@contextlib.contextmanager
def _parent(path: Path) -> Iterator[tuple[int | None, str]]:
    """A descriptor of the path's folder, and its name in there. Windows has none, so it gets the whole path."""
    if os.open not in os.supports_dir_fd:
        yield None, files.unlimited(str(path))
        return
    folder = os.open(path.anchor, _FOLDER_FLAGS)
    try:
        for part in path.parts[1:-1]:
            outer, folder = folder, os.open(part, _FOLDER_FLAGS, dir_fd=folder)
            os.close(outer)
        yield folder, path.name
    finally:
        os.close(folder)
