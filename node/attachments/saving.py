"""Copying a message's files out into a folder. Nothing is overwritten, and a save that fails leaves nothing."""

import contextlib
import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from agent_comm.node.attachments import finding, names, opening
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.attachments.staging import CHUNK_BYTES
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.progress import Progress, no_progress


def read_local(attachment: Attachment) -> Iterator[bytes]:
    """The content of a file that is in this node's home."""
    try:
        with open(attachment.path or "", "rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise _damaged(attachment, f"cannot be read ({error.strerror})") from None


def _damaged(attachment: Attachment, what: str) -> AgentCommError:
    cause = f"The stored copy of {quote(attachment.name)} {what}. Ask its sender to send it again."
    return AgentCommError(cause, code="file_damaged")


def save(
    attachments: Sequence[Attachment],
    folder: str | os.PathLike[str],
    sandbox: Sandbox | None = None,
    progress: Progress = no_progress,
    read: Callable[[Attachment], Iterable[bytes]] = read_local,
) -> list[Attachment]:
    """Returns the files with their new paths. One that is there already, with the same content, counts as saved."""
    names.check(attachment.name for attachment in attachments)
    target = Path(os.path.realpath(finding.typed_path(folder, sandbox)))
    if sandbox:
        for path in (target, *(target / attachment.name for attachment in attachments)):
            sandbox.check_target(path)
    if any(map(names.is_git, target.parts)):
        raise InvalidInput(f"{quote(str(target))} is inside git's own folder. Choose another.")
    try:
        missing = [each for each in attachments if not _is_saved(each, target / each.name)]
        done, total = 0, sum(attachment.size for attachment in missing)
        with contextlib.ExitStack() as undo:
            for attachment in missing:
                for size in _write(attachment, read(attachment), target / attachment.name, undo):
                    progress("Saving", done := done + size, total)
            undo.pop_all()
    except OSError as error:
        code = "disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else InvalidInput.code
        cause = f"Nothing was saved to {quote(str(target))}: {error.strerror}. Mend that, or choose another folder."
        raise AgentCommError(cause, code=code) from None
    return [replace(attachment, path=str(target / attachment.name), url=None) for attachment in attachments]


def _is_saved(attachment: Attachment, path: Path) -> bool:
    """Whether the very file is at the path. Raises if something else is, or if the way there leads through a link."""
    if Path(os.path.realpath(path)) != path:
        raise _in_the_way(path, "leads through a link")
    if not path.exists():
        return False
    if path.is_file() and path.stat().st_size == attachment.size:
        with open(opening.open_resolved(path, os.O_RDONLY), "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == attachment.sha256:
                return True
    raise _in_the_way(path, "exists, and is never overwritten")


def _in_the_way(path: Path, what: str) -> AgentCommError:
    return AgentCommError(f"Nothing was saved: {quote(str(path))} {what}. Choose another folder.", code="conflict")


def _write(attachment: Attachment, chunks: Iterable[bytes], path: Path, undo: contextlib.ExitStack) -> Iterator[int]:
    """Writes a new file and its folders, and yields the size of each chunk."""
    for folder in reversed([outer for outer in path.parents if not os.path.lexists(outer)]):
        opening.make_folder(folder)
        undo.callback(_quietly, folder.rmdir)
    mode, digest, size = 0o777 if attachment.executable else 0o666, hashlib.sha256(), 0
    descriptor = opening.open_resolved(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    undo.callback(_quietly, path.unlink)
    with open(descriptor, "wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            if (size := size + len(chunk)) > attachment.size:
                break
            yield file.write(chunk)
    if digest.hexdigest() != attachment.sha256:
        raise _damaged(attachment, "has been changed")


def _quietly(remove: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        remove()
