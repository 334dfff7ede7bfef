"""Folders of files to attach, and what a home keeps of them."""

import os
import struct
import zlib
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, FIFOs and modes")


def write_tree(folder, files):
    """Writes texts or bytes under their relative names, and returns the folder."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def read_tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def contents(attachments):
    """The text of each file by its name, given Attachments or their dicts."""
    entries = (each if isinstance(each, dict) else each.to_dict() for each in attachments)
    return {entry["name"]: Path(entry["path"]).read_text() for entry in entries}


def received(message):
    """The bytes of each of a message's files by its name."""
    return {file.name: Path(file.path).read_bytes() for file in message.attachments}


def kept(spool):
    """How many messages a spool has, and how many folders of files."""
    with spool.read() as db:
        return db.value("SELECT count(*) FROM messages"), len(list(spool.home.path.glob("files/*")))


def png(width, height, rows=None):
    """A real grey PNG. With fewer `rows` than its height, it only claims to be that large."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = b"".join(b"\0" + bytes([row % 256]) * width for row in range(height if rows is None else rows))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")
