"""The room that files and transfers take in the home, and the files that are no longer there."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from agent_comm.node.attachments import folders
from agent_comm.node.mail import queries
from agent_comm.node.monitor import store
from agent_comm.node.spool.database import Snapshot, SpoolReader
from agent_comm.node.transfers import partial


@dataclass(frozen=True)
class FileUsage:
    files: int
    file_bytes: int
    transfer_bytes: int
    """Of transfers that are arriving, or are held for other nodes."""


def read(db: Snapshot) -> FileUsage:
    """Files are counted by their manifests, which spares a look at each."""
    files, file_bytes = db.rows(store.FILE_TOTALS, str(folders.stored(db.home)))[0]
    transfer_bytes = 0
    for path in (db.home.path / partial.FOLDER).glob("*"):
        with contextlib.suppress(OSError):
            # A transfer's file has holes where segments have yet to come.
            found = path.stat()
            transfer_bytes += min(found.st_size, getattr(found, "st_blocks", found.st_size) * 512)
    return FileUsage(files, file_bytes, transfer_bytes)


def incomplete(spool: SpoolReader) -> Iterator[str]:
    """The ids of the messages of which a file is gone, or has another size than was sent."""
    with spool.read() as db:
        found = db.rows(store.WITH_FILES)
    for seq, id in found:
        with spool.read() as db:
            files = queries.attachments(db, seq, queries.manifest(db, seq) or "[]")
        if any(_size(file.path or "") != file.size for file in files):
            with spool.read() as db:
                # A clean-up may have removed them just now.
                is_kept = queries.has_text(db, seq)
            if is_kept:
                yield id


def _size(path: str) -> int | None:
    try:
        return os.lstat(path).st_size
    except OSError:
        return None
