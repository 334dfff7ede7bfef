"""Telling from its content whether a file is an image that is safe to show. Nothing here decodes one."""

import os
import struct
from typing import BinaryIO, NamedTuple

from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.settings import MIB

MAX_BYTES = 16 * MIB
# A few kilobytes can describe a picture that takes gigabytes once it is decoded.
MAX_PIXELS = 25_000_000

_MAX_SIDE = 16_384
# How many of a JPEG's or GIF's blocks are passed over in search of its size
_MAX_BLOCKS = 512
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)


class Image(NamedTuple):
    media_type: str
    width: int
    height: int


def identify(attachment: Attachment) -> Image | None:
    """The type and size of a PNG, JPEG, GIF or WebP within the bounds. Any other file gives None."""
    if attachment.size > MAX_BYTES:
        return None
    try:
        with open(attachment.path or "", "rb") as file:
            image = _header(file)
    except (OSError, struct.error):
        return None
    if image is None or max(image.width, image.height) > _MAX_SIDE:
        return None
    return image if 0 < image.width * image.height <= MAX_PIXELS else None


def _header(file: BinaryIO) -> Image | None:
    start = file.read(32)
    if start.startswith(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"):
        return Image("image/png", *struct.unpack_from(">II", start, 16))
    if start.startswith(b"\xff\xd8\xff"):
        return _jpeg(file)
    if start.startswith((b"GIF87a", b"GIF89a")):
        return _gif(file, start)
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return _webp(start)
    return None


def _jpeg(file: BinaryIO) -> Image | None:
    file.seek(2)
    for _ in range(_MAX_BLOCKS):
        mark, kind, length = struct.unpack(">BBH", file.read(4))
        if mark == 0xFF and kind in _JPEG_FRAMES:
            height, width = struct.unpack(">xHH", file.read(5))
            return Image("image/jpeg", width, height)
        # Only tables, comments and metadata have a length by which a decoder passes over them too.
        if mark != 0xFF or length < 2 or not (kind in (0xC4, 0xDB, 0xDD, 0xFE) or 0xE0 <= kind <= 0xEF):
            break
        file.seek(length - 2, os.SEEK_CUR)
    return None


def _gif(file: BinaryIO, start: bytes) -> Image | None:
    """Browsers enlarge the stated size to hold the first frame, so that frame counts too."""
    width, height, flags = struct.unpack_from("<HHB", start, 6)
    file.seek(13 + (6 << (flags & 7) if flags & 0x80 else 0))
    in_extension = False
    for _ in range(_MAX_BLOCKS):
        (byte,) = struct.unpack("B", file.read(1))
        if in_extension:
            file.seek(byte, os.SEEK_CUR)
            in_extension = byte != 0
        elif byte == ord("!"):
            file.seek(1, os.SEEK_CUR)
            in_extension = True
        elif byte == ord(","):
            left, top, across, down = struct.unpack("<4H", file.read(8))
            return Image("image/gif", max(width, left + across), max(height, top + down))
        else:
            break
    return None


def _webp(start: bytes) -> Image | None:
    kind = start[12:16]
    if kind == b"VP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", start, 26))
    elif kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", start, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    elif kind == b"VP8X":
        width, height = (int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", start, 24))
    else:
        return None
    return Image("image/webp", width, height)
