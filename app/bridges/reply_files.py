"""The home's `replies` folder: where a target puts the files of its reply, and where those that could not go stay."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_comm.node.attachments import folders
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Spool

NAME = "replies"


@contextlib.contextmanager
def empty_folder(spool: Spool) -> Iterator[Path]:
    """A private folder for one reply, which lasts for the block. It is in the home, since /tmp may be memory."""
    root = Path(os.path.realpath(spool.home.path / NAME))
    with folders.storage_errors():
        root.mkdir(mode=0o700, exist_ok=True)
        _remove_old(root, time.time() - max(spool.settings.keep_days, 1) * DAY)
        outer = TemporaryDirectory(prefix="working-", dir=root, ignore_cleanup_errors=True)
        (folder := Path(outer.name, "files")).mkdir()
    with outer:
        yield folder


def _remove_old(root: Path, before: float) -> None:
    """Removes what has been kept long enough, and what a killed bridge left."""
    for each in root.iterdir():
        with contextlib.suppress(OSError):
            if each.stat().st_mtime < before:
                folders.remove(each)


def has_files(folder: Path) -> bool:
    """Whether a folder holds anything but folders. A link in its place holds nothing."""
    if folder.is_symlink():
        return False
    unreadable: list[OSError] = []
    found = any(files for _, _, files in os.walk(folder, onerror=unreadable.append))
    return found or any(isinstance(error, PermissionError) for error in unreadable)


def keep(folder: Path) -> Path:
    """Moves the files of an `empty_folder` to where they outlast it."""
    with folders.storage_errors():
        return folder.rename(folder.parents[1] / f"unsent-{os.urandom(8).hex()}")
