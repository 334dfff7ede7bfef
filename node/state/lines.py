"""Walking a file of lines in any Unicode encoding, in a fixed amount of memory."""

import hashlib
from collections.abc import Iterator
from typing import BinaryIO

from agent_comm.node import files
from agent_comm.node.settings import MIB
from agent_comm.node.state import fields

LONGEST_LINE_BYTES = MIB
TOO_LONG = "(a line that is too long)"

_BLOCK_BYTES = 128 * 1024
_SAMPLE_BYTES = 4096


class Lines:
    """The first `size` bytes of a file. Any of CR, LF and CRLF ends a line."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self.size = size
        self._encoding, self.start = files.encoding_of(self._read(0, 4))
        self._ends = ["\n".encode(self._encoding), "\r".encode(self._encoding)]
        self._unit = len(self._ends[0])

    def _read(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(min(count, self.size - offset), 0))

    def fingerprint(self, offset: int) -> bytes:
        """Of the file's start and of what lies just before `offset`. Appending leaves it the same."""
        count = min(_SAMPLE_BYTES, offset)
        return hashlib.sha256(self._read(0, count) + self._read(offset - count, count)).digest()

    def blocks(self, offset: int) -> Iterator[tuple[str, int | None]]:
        """Runs of whole lines, each with the offset of its end; then any unfinished line, with None."""
        offset -= (offset - self.start) % self._unit
        held, overlong = b"", False
        while data := self._read(offset, _BLOCK_BYTES):
            offset += len(data)
            cut = self._last_end(data)
            if not cut:
                overlong = overlong or len(held) + len(data) > LONGEST_LINE_BYTES
                held = b"" if overlong else held + data
                continue
            text = fields.decode(held + data[:cut], self._encoding).replace("\r\n", "\n").replace("\r", "\n")
            yield TOO_LONG + text[text.find("\n") :] if overlong else text, offset - len(data) + cut
            held, overlong = data[cut:], False
        if held or overlong:
            yield TOO_LONG if overlong else fields.decode(held, self._encoding), None

    def _last_end(self, data: bytes) -> int:
        """In UTF-16 the bytes of a line's end can also be the halves of two other characters."""
        found = 0
        for end in self._ends:
            at = data.rfind(end, found)
            while at > 0 and at % self._unit:
                at = data.rfind(end, found, at + self._unit - 1)
            if at >= 0:
                found = at + self._unit
        return found
