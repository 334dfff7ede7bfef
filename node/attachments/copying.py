"""Copying the files that a sender names into the home, so that later edits do not change the mail."""

import contextlib
import errno
import hashlib
import mimetypes
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from agent_comm.node.attachments import finding, folders, manifest, opening
from agent_comm.node.attachments.finding import Finder, Given, Source, Upload
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.attachments.staging import CHUNK_BYTES, Staging
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.home import Home
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.settings import Limits

# What agents often send, and Python's own table lacks
_MEDIA_TYPES = {
    **dict.fromkeys((".diff", ".patch"), "text/x-diff"),
    **dict.fromkeys((".yaml", ".yml"), "application/yaml"),
    ".log": "text/plain",
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".gz": "application/gzip",
}


@contextlib.contextmanager
def stage(
    home: Home, limits: Limits, given: Iterable[Given], sandbox: Sandbox | None = None, progress: Progress = no_progress
) -> Iterator[Staging]:
    """Copies files and folders into a staging folder, which lasts for the block."""
    finder = Finder(home, limits, sandbox)
    finder.find(given)
    folders.check_space(home, finder.size)
    with Staging(home) as staging:
        copier = _Copier(staging, finder, sandbox, lambda: progress("Copying", staging.size, finder.size))
        staging.finish(manifest.write(copier.copy_all()))
        staging.warnings = finder.warnings()
        yield staging


def load(limits: Limits, given: Iterable[Given], check_size: Callable[[int], None]) -> tuple[list[Upload], list[str]]:
    """Reads files and folders into memory, for a sender that has no home. Returns them, and the warnings."""
    finder, memory = Finder(None, limits, None), _Memory()
    finder.find(given)
    check_size(finder.size)
    _Copier(memory, finder, None, lambda: None).copy_all()
    return memory.uploads, finder.warnings()


class _Memory:
    """Takes files as a Staging does."""

    def __init__(self) -> None:
        self.uploads: list[Upload] = []

    def add(self, name: str, chunks: Iterable[bytes], *, executable: bool) -> str:
        self.uploads.append(Upload(name, b"".join(chunks), executable))
        return hashlib.sha256(self.uploads[-1].data).hexdigest()


class _Copier:
    def __init__(
        self, staging: Staging | _Memory, finder: Finder, sandbox: Sandbox | None, advance: Callable[[], None]
    ) -> None:
        self._staging, self._finder, self._sandbox, self._advance = staging, finder, sandbox, advance

    def copy_all(self) -> list[Attachment]:
        with contextlib.closing(opening.Reader()) as reader:
            return [self._copy(source, reader) for source in self._finder.sources]

    def _copy(self, source: Source, reader: opening.Reader) -> Attachment:
        if isinstance(source.content, Upload):
            executable = source.content.executable
            sha256 = self._staging.add(source.name, [source.content.data], executable=executable)
        else:
            descriptor, before = _open(source.content, reader)
            try:
                executable = os.name == "posix" and bool(before.st_mode & stat.S_IXUSR)
                sha256 = self._staging.add(source.name, self._read(source, descriptor), executable=executable)
                self._check_unchanged(source, descriptor, before, sha256)
            except OSError as error:
                raise finding.unreadable(source.content, error) from None
            finally:
                os.close(descriptor)
        return Attachment(source.name, source.size, sha256, media_type(source.name), executable)

    def _read(self, source: Source, descriptor: int) -> Iterator[bytes]:
        assert isinstance(source.content, Path)
        for index, chunk in enumerate(_chunks(source, descriptor)):
            if self._sandbox and not index:
                self._sandbox.check_content(source.content, chunk)
            yield chunk
            self._advance()

    def _check_unchanged(self, source: Source, descriptor: int, before: os.stat_result, sha256: str) -> None:
        """A log may grow while it is read, but a file that is rewritten is refused. Only its content tells which."""
        has_grown, after = bool(os.read(descriptor, 1)), os.fstat(descriptor)
        if (after.st_mtime_ns, after.st_size) != (before.st_mtime_ns, before.st_size):
            os.lseek(descriptor, 0, os.SEEK_SET)
            digest = hashlib.sha256()
            for chunk in _chunks(source, descriptor):
                digest.update(chunk)
            if digest.hexdigest() != sha256:
                raise _changed(source)
        if has_grown:
            self._finder.note("Still growing, so sent only as far as written when the send began", source.name)


def _chunks(source: Source, descriptor: int) -> Iterator[bytes]:
    """As much of a file as it had when it was found."""
    left = source.size
    while left:
        try:
            chunk = os.read(descriptor, min(left, CHUNK_BYTES))
        except OSError as error:
            raise finding.unreadable(source.content, error) from None
        if not chunk:
            raise _changed(source)
        left -= len(chunk)
        yield chunk


def _changed(source: Source) -> InvalidInput:
    return InvalidInput(f"{quote(str(source.content))} changed while it was read. Try again once it is written.")


def _open(path: Path, reader: opening.Reader) -> tuple[int, os.stat_result]:
    try:
        descriptor = reader.open(path)
        if stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
            return descriptor, found
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is no longer an ordinary file")
    except OSError as error:
        raise finding.unreadable(path, error) from None


def media_type(name: str) -> str:
    """A file's media type by its extension, which is the same on every device."""
    return _known_types().get(os.path.splitext(name)[1].lower(), "application/octet-stream")


@cache
def _known_types() -> dict[str, str]:
    return mimetypes.MimeTypes().types_map[True] | _MEDIA_TYPES
