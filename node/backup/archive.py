"""The backup file: a ZIP archive whose manifest lists every other member with its size and hash.

Every later release must read formats 1 and 2, which adds the files of messages. A manifest may gain fields; any other
change takes the next format number.
"""

import contextlib
import hashlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from agent_comm.crypto import schema
from agent_comm.crypto.encoding import Json, loads
from agent_comm.node.attachments import folders, names
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.progress import Progress
from agent_comm.node.spool import migrations

FORMAT = 2
# The spool's format from which messages have files. The releases before it read only backups of format 1.
FILES_SINCE = 12
SPOOL = "coordination.db"
CONFIG = "config.toml"
KEYS = "keys"
INBOXES = "inboxes"
CHUNK_BYTES = 1024 * 1024

_KIND = "agent-comm backup"
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 256 * 1024 * 1024
_ATTACHMENT = re.compile(rf"{folders.NAME}/([1-9][0-9]{{0,17}})/(.+)")
# What zipfile raises on bytes that were changed. OSError is among them, for a seek to an impossible place.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OverflowError, OSError)


class _Format(msgspec.Struct):
    """The one field that is read before the manifest's format is known."""

    format: schema.Integer


class Manifest(msgspec.Struct):
    node: schema.Text
    name: schema.Text
    created_at: schema.Number
    spool_format: schema.Integer
    files: Json = {}


class _Member(msgspec.Struct):
    size: schema.Integer
    sha256: schema.Text
    executable: bool = False


class SavedAttachment(NamedTuple):
    member: str
    name: str
    executable: bool


def is_member_name(name: str) -> bool:
    """Whether a name is that of a home's own file, and on this system can mean nothing outside the home."""
    top, *rest = parts = name.split("/")
    if not name.isprintable() or "\\" in name or any(part in ("", ".", "..") for part in parts):
        return False
    if os.name == "nt" and any(map(names.is_special_on_windows, parts)):
        return False
    return top in (KEYS, INBOXES) if rest else top in (SPOOL, CONFIG)


def create_private(path: Path) -> IO[bytes]:
    """Opens a new file that only its owner can read."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


class BackupWriter:
    def __init__(self, file: IO[bytes]) -> None:
        # The fastest level: a higher one takes three times as long for a tenth less.
        self._zip = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._files: Json = {}

    def close(self) -> None:
        self._zip.close()

    def add(self, name: str, source: IO[bytes], advance: Callable[[int], None] = lambda size: None) -> None:
        with self._zip.open(name, "w", force_zip64=name == SPOOL) as member:
            self._files[name] = _write(member, iter(lambda: source.read(CHUNK_BYTES), b""), advance)

    def add_attachment(self, seq: int, attachment: Attachment, chunks: Iterable[bytes]) -> str:
        """Adds a message's file, and returns its SHA-256. It is not compressed: the large ones mostly are already."""
        name = f"{folders.NAME}/{seq}/{attachment.name}"
        with self._zip.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
            self._files[name] = _write(member, chunks) | ({"executable": True} if attachment.executable else {})
        return str(self._files[name]["sha256"])

    def finish(self, manifest: Manifest) -> None:
        """Writes the manifest, with the members that were added as its files."""
        format = FORMAT if manifest.spool_format >= FILES_SINCE else 1
        content = {"kind": _KIND, "format": format, **msgspec.structs.asdict(manifest), "files": self._files}
        self._zip.writestr(_MANIFEST, json.dumps(content, indent=1))


def _write(member: IO[bytes], chunks: Iterable[bytes], advance: Callable[[int], None] = lambda size: None) -> Json:
    """Fills a member, and returns its entry in the manifest."""
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        member.write(chunk)
        digest.update(chunk)
        advance(size := size + len(chunk))
    return {"size": size, "sha256": digest.hexdigest()}


@contextlib.contextmanager
def read(path: Path) -> Iterator["BackupReader"]:
    with open(path, "rb") as file:
        yield BackupReader(path, file)


class BackupReader:
    """Reads a backup by its manifest's names, once checked. The archive's own paths, modes and links are never used."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path = path
        # A backup's first member gives it away even if its end, with the manifest, is lost.
        ours = re.match(rb"PK\x03\x04.{26}keys/", file.read(64), re.DOTALL)
        try:
            self._zip = zipfile.ZipFile(file)
            with self._zip.open(_MANIFEST) as member:
                content = loads(member.read(_MAX_MANIFEST_BYTES))
            if content.get("kind") != _KIND:
                raise ValueError(_MANIFEST)
        except (*_DAMAGE, AgentCommError):
            if ours:
                raise self.damaged("it is cut short, or its list of contents cannot be read") from None
            cause = f"{self.path} is not an agent-comm backup. Name a file that was made by: agent-comm backup"
            raise AgentCommError(cause, code="backup_foreign") from None
        with self._reporting_damage():
            self._check_format("format", schema.convert(content, _Format).format, FORMAT)
            self.manifest = schema.convert(content, Manifest)
            self._check_format("a spool of format", self.manifest.spool_format, migrations.VERSION)
            self._files = {name: schema.convert(entry, _Member) for name, entry in self.manifest.files.items()}
        self.attachments: dict[int, list[SavedAttachment]] = {}
        """The files of messages, by the message's `seq`."""
        self.attachment_bytes = self._done = 0
        self._others: list[str] = []
        for name, entry in self._files.items():
            if found := _ATTACHMENT.fullmatch(name):
                self.attachments.setdefault(int(found[1]), []).append(SavedAttachment(name, found[2], entry.executable))
                self.attachment_bytes += entry.size
            elif is_member_name(name):
                self._others.append(name)
            else:
                raise self.damaged(f"it holds {quote(name)}, which is no file of a home")
        try:
            for saved in self.attachments.values():
                names.check(attachment.name for attachment in saved)
        except AgentCommError:
            raise self.damaged("the files of a message have names that are not safe on every system") from None
        if SPOOL not in self._files:
            raise self.damaged("it holds no spool")
        self.size = sum(member.size for member in self._files.values())

    def _check_format(self, what: str, found: int, known: int) -> None:
        if found > known:
            raise AgentCommError(
                f"The backup {self.path} has {what} {found}, and this agent-comm knows format {known}. Upgrade "
                "agent-comm.",
                code="backup_newer",
            )

    def damaged(self, why: str) -> AgentCommError:
        cause = f"The backup {self.path} is damaged: {why}. Copy it again from where it is kept, or use another."
        return AgentCommError(cause, code="backup_damaged")

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, AgentCommError) as error:
            if getattr(error, "code", "") in ("backup_newer", "backup_damaged"):
                raise
            raise self.damaged(str(error).rstrip(".") or "it ends early") from None

    def chunks(self, name: str, step: str, progress: Progress) -> Iterator[bytes]:
        """A member's bytes. If they are not what was saved, it raises after the last."""
        for chunk in self._chunks(name):
            yield chunk
            self._done += len(chunk)
            progress(step, self._done, self.size)

    def _chunks(self, name: str) -> Iterator[bytes]:
        left, digest = self._files[name].size, hashlib.sha256()
        with self._reporting_damage(), self._zip.open(name) as member:
            # One byte past the stated size shows a member to be too long, however much more it would unpack to.
            while left >= 0 and (chunk := member.read(min(CHUNK_BYTES, left + 1))):
                left -= len(chunk)
                digest.update(chunk)
                yield chunk
        if left or digest.hexdigest() != self._files[name].sha256:
            raise self.damaged(f"{quote(name)} is not what was saved")

    def verify(self, progress: Progress) -> None:
        for name in self._files:
            for _ in self.chunks(name, "Verifying", progress):
                pass

    def unpack(self, create: Callable[[str], IO[bytes]], step: str, progress: Progress) -> None:
        """Writes every member but the attachments to the new file that `create` opens for its name."""
        for name in self._others:
            with create(name) as target:
                target.writelines(self.chunks(name, step, progress))
                target.flush()
                os.fsync(target.fileno())
