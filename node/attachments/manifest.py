"""A message's manifest: the list of its files, as JSON text that is stored and travels unchanged."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_comm.crypto.encoding import MAX_INTEGER, Json, dumps
from agent_comm.node import files
from agent_comm.node.attachments import names
from agent_comm.node.errors import InvalidInput, LimitExceeded
from agent_comm.node.settings import MIB, Limits

MAX_BYTES = 4 * MIB

_SHA256 = re.compile("[0-9a-f]{64}")
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,62}/[a-z0-9][\w.+-]{0,126}", re.ASCII | re.IGNORECASE)
_WINDOWS_PATH_CHARACTERS = 260


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that came with a message. Its name and media type are the sender's word."""

    name: str
    """A relative path with `/` between its parts, such as `logs/a.txt`."""
    size: int
    sha256: str
    media_type: str
    executable: bool = False
    path: str | None = None
    """A read-only file on this device, which lasts as long as the message's text."""
    url: str | None = None
    """Where a client that has no node downloads it. It stands in place of `path`."""

    def to_dict(self) -> dict[str, Any]:
        optional = {"executable": self.executable, "path": self.path, "url": self.url}
        given = {key: value for key, value in optional.items() if value}
        return {"name": self.name, "size": self.size, "sha256": self.sha256, "media_type": self.media_type, **given}


def write(attachments: Iterable[Attachment]) -> str:
    text = dumps([attachment.to_dict() for attachment in attachments])
    if len(text.encode()) > MAX_BYTES:
        raise InvalidInput(f"The list of files is more than {MAX_BYTES:,} bytes. Attach an archive instead.")
    return text


def read(text: str, folder: str | None = None) -> list[Attachment]:
    """The files of a manifest that has been checked. With their `folder`, each has its path."""
    return list(_read(text, folder))


# Each of a message's thousands of files may be downloaded in a request of its own.
@lru_cache(maxsize=2)
def _read(text: str, folder: str | None) -> tuple[Attachment, ...]:
    entries = json.loads(text)
    # Only where it is needed, since not every program on Windows knows that form
    if folder and any(len(folder) + 1 + len(entry["name"]) >= _WINDOWS_PATH_CHARACTERS for entry in entries):
        folder = files.unlimited(folder)
    return tuple(_attachment(entry, folder) for entry in entries)


def _attachment(entry: Json, folder: str | None) -> Attachment:
    name = entry["name"]
    path = folder and f"{folder}{os.sep}{name.replace('/', os.sep)}"
    return Attachment(name, entry["size"], entry["sha256"], entry["media_type"], entry.get("executable") is True, path)


def checked(entries: object, limits: Limits) -> list[Attachment]:
    """The files of a parsed manifest that was made elsewhere."""
    if not (isinstance(entries, list) and entries and all(map(_is_entry, entries))):
        raise InvalidInput("The message's list of files is malformed.")
    check_limits(len(entries), sum(entry["size"] for entry in entries), limits)
    names.check(entry["name"] for entry in entries)
    return [_attachment(entry, None) for entry in entries]


def _is_entry(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
    name, size, sha256, media_type = map(entry.get, ("name", "size", "sha256", "media_type"))
    if not (isinstance(name, str) and isinstance(sha256, str) and isinstance(media_type, str)):
        return False
    is_size = type(size) is int and 0 <= size <= MAX_INTEGER
    return is_size and bool(_SHA256.fullmatch(sha256) and _MEDIA_TYPE.fullmatch(media_type))


def check_limits(count: int, size: int, limits: Limits) -> None:
    if count > limits.attachments:
        cause = f"A message takes at most {limits.attachments:,} files."
        raise LimitExceeded(cause, "attachments", "Attach an archive")
    if size > limits.attachment_bytes:
        cause = f"The files are {size:,} bytes or more; a message takes at most {limits.attachment_bytes:,}."
        raise LimitExceeded(cause, "attachment_bytes", "Send them in several messages")
