"""The files of a node's messages, on their way into a backup."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from agent_comm.node.attachments import folders, manifest, opening
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.backup import archive, store
from agent_comm.node.backup.archive import BackupWriter
from agent_comm.node.errors import quote
from agent_comm.node.home import Home
from agent_comm.node.progress import Progress

_MISSING = "missing or unreadable, and so not in the backup"
_DAMAGED = "changed or damaged, and saved as found"


def pack(home: Home, copy: Path, writer: BackupWriter, progress: Progress) -> list[str]:
    """Adds the files that a copy of the spool lists, and returns warnings about any that are not as sent."""
    root, done = Path(os.path.realpath(folders.root(home))), 0
    faults: dict[str, tuple[int, str]] = {}

    def chunks(file: IO[bytes]) -> Iterator[bytes]:
        nonlocal done
        while chunk := _read(file):
            yield chunk
            progress("Saving files", min(done := done + len(chunk), total), total)

    def add(seq: int, attachment: Attachment) -> str | None:
        if (file := _open(root / str(seq) / attachment.name)) is None:
            return _MISSING
        with file:
            sha256 = writer.add_attachment(seq, attachment, chunks(file))
        return None if sha256 == attachment.sha256 else _DAMAGED

    with store.connect(copy, "immutable=1") as connection:
        (total,) = connection.execute(store.ATTACHMENT_BYTES).fetchone()
        for seq, id, text in connection.execute(store.MANIFESTS):
            for attachment in manifest.read(text):
                if fault := add(seq, attachment):
                    count, first = faults.get(fault, (0, f"{quote(attachment.name)} of the message {quote(id)}"))
                    faults[fault] = count + 1, first
    return [
        f"The file {first} {f'and {count - 1:,} more are' if count > 1 else 'is'} {fault}."
        for fault, (count, first) in faults.items()
    ]


def _open(path: Path) -> IO[bytes] | None:
    """The file, unless it is gone or something else, such as a link, has taken its place."""
    try:
        descriptor = opening.open_resolved(path, os.O_RDONLY)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb", 0)
    os.close(descriptor)
    return None


def _read(file: IO[bytes]) -> bytes:
    """The next chunk. A bad sector ends the file, whose hash then shows it to be damaged."""
    try:
        return file.read(archive.CHUNK_BYTES)
    except OSError:
        return b""
