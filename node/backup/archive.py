"""The backup file: a ZIP archive whose manifest lists every other member with its size and hash.

Every later release must read format 1. A manifest may gain fields; any other change takes the next format number.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import sqlite3
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Self

from agent_comm.crypto.encoding import Fields
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.progress import Progress
from agent_comm.node.spool import migrations

FORMAT = 1
SPOOL = "coordination.db"
CONFIG = "config.toml"
KEYS = "keys"
INBOXES = "inboxes"

_KIND = "agent-comm backup"
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 256 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024
# What zipfile raises on bytes that were changed. OSError is among them, for a seek to an impossible place.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OverflowError, OSError)


@dataclass(frozen=True)
class About:
    node: str
    name: str
    created_at: float
    spool_format: int


def is_member_name(name: str) -> bool:
    """Whether it is one of a home's files, and on this system can mean nothing outside the home."""
    top, *rest = parts = name.split("/")
    if not name.isprintable() or "\\" in name or any(part in ("", ".", "..") for part in parts):
        return False
    if os.name == "nt" and any(":" in p or p[-1] in ". " or PureWindowsPath(p).is_reserved() for p in parts):
        return False
    return top in (KEYS, INBOXES) if rest else top in (SPOOL, CONFIG)


def damage_in(copy: Path, progress: Progress) -> str | None:
    """What SQLite finds wrong with a spool that nobody else has open."""
    stopped: list[BaseException] = []

    def pulse() -> bool:
        # SQLite's own code hears no Ctrl-C, and would swallow what is raised here.
        try:
            progress("Checking the spool", 0, None)
        except BaseException as stop:
            stopped.append(stop)
        return bool(stopped)

    try:
        with contextlib.closing(sqlite3.connect(f"{copy.as_uri()}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA cache_size = -64000")
            connection.set_progress_handler(pulse, 10_000)
            verdict: str = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise stopped[0] if stopped else KeyboardInterrupt from None
        return str(error)
    return None if verdict == "ok" else verdict.splitlines()[-1]


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        # The fastest level: a higher one takes three times as long for a tenth less.
        self._zip = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._files: dict[str, dict[str, object]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def add(self, name: str, source: IO[bytes], advance: Callable[[int], None] = lambda size: None) -> None:
        digest, size = hashlib.sha256(), 0
        with self._zip.open(name, "w", force_zip64=name == SPOOL) as member:
            while chunk := source.read(_CHUNK_BYTES):
                member.write(chunk)
                digest.update(chunk)
                advance(size := size + len(chunk))
        self._files[name] = {"size": size, "sha256": digest.hexdigest()}

    def finish(self, about: About) -> None:
        manifest = {"kind": _KIND, "format": FORMAT, **asdict(about), "files": self._files}
        self._zip.writestr(_MANIFEST, json.dumps(manifest, indent=1))


class Reader:
    """Only the manifest's names are used, once checked. The archive's own paths, modes and links never are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open(path, "rb")  # noqa: SIM115
        try:
            self._read_manifest()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _read_manifest(self) -> None:
        # A backup's first member gives it away even if its end, with the manifest, is lost.
        ours = re.match(rb"PK\x03\x04.{26}keys/", self._file.read(64), re.DOTALL)
        try:
            self._zip = zipfile.ZipFile(self._file)
            with self._zip.open(_MANIFEST) as member:
                manifest = Fields(json.loads(member.read(_MAX_MANIFEST_BYTES)))
            if manifest.text("kind") != _KIND:
                raise ValueError(_MANIFEST)
        except (*_DAMAGE, AgentCommError):
            if ours:
                raise self.damaged("it is cut short, or its list of contents cannot be read") from None
            raise AgentCommError(
                f"{self.path} is not an agent-comm backup. Name a file that was made by: agent-comm backup",
                code="backup_foreign",
            ) from None
        with self._explained():
            self._check_format("format", manifest.integer("format"), FORMAT)
            self.about = About(
                *(manifest.text("node"), manifest.text("name")),
                *(manifest.number("created_at"), manifest.integer("spool_format")),
            )
            self._check_format("a spool of format", self.about.spool_format, migrations.VERSION)
            listed = manifest.object("files")
            self._files = {
                name: (listed.object(name).integer("size"), listed.object(name).text("sha256")) for name in listed.raw
            }
        for name in self._files:
            if not is_member_name(name):
                raise self.damaged(f"it holds {quote(name)}, which is no file of a home")
        if SPOOL not in self._files:
            raise self.damaged("it holds no spool")
        self.size = sum(size for size, _ in self._files.values())

    def _check_format(self, what: str, found: int, known: int) -> None:
        if found > known:
            raise AgentCommError(
                f"The backup {self.path} has {what} {found}, and this agent-comm knows format {known}. Upgrade "
                "agent-comm.",
                code="backup_newer",
            )

    def damaged(self, why: str) -> AgentCommError:
        return AgentCommError(
            f"The backup {self.path} is damaged: {why}. Copy it again from where it is kept, or use another.",
            code="backup_damaged",
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, AgentCommError) as error:
            if getattr(error, "code", "") in ("backup_newer", "backup_damaged"):
                raise
            raise self.damaged(str(error).rstrip(".") or "it ends early") from None

    def _chunks(self, name: str) -> Iterator[bytes]:
        (left, expected), digest = self._files[name], hashlib.sha256()
        with self._explained(), self._zip.open(name) as member:
            # One byte past the stated size shows a member to be too long, however much more it would unpack to.
            while left >= 0 and (chunk := member.read(min(_CHUNK_BYTES, left + 1))):
                left -= len(chunk)
                digest.update(chunk)
                yield chunk
        if left or digest.hexdigest() != expected:
            raise self.damaged(f"{quote(name)} is not what was saved")

    def read_all(self, place: Callable[[str], IO[bytes]] | None, step: str, progress: Progress) -> None:
        """Checks every member, and writes each to the new file that `place` opens for its name."""
        done = 0
        for name in self._files:
            with place(name) if place else io.BytesIO() as target:
                for chunk in self._chunks(name):
                    if place:
                        target.write(chunk)
                    progress(step, done := done + len(chunk), self.size)
                if place:
                    target.flush()
                    os.fsync(target.fileno())
