"""Reading a transfer at its origin: from the stored message and its files, sealed as it is read."""

import bisect
import hashlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from agent_comm.crypto.segments import SEGMENT_BYTES, SegmentCipher
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import queries, transfers
from agent_comm.node.spool.database import Row, Spool

SOURCE_DAMAGED = "file_damaged"


@dataclass(frozen=True, slots=True)
class _Layout:
    head: bytes
    files: list[Attachment]
    starts: list[int]
    """Where each file begins in the transfer."""


class Original:
    """Any thread may read it."""

    def __init__(self, spool: Spool, row: Row) -> None:
        self.message: int = row["message"]
        self.size: int = row["size"]
        self.has_files: bool = row["size"] > row["head_size"]
        self.have = transfers.all_segments(self.size)
        self._spool, self._id, self._key, self._sha256 = spool, row["id"], row["key"], row["head_sha256"]

    def read(self, first: int, count: int) -> bytes:
        layout = _layout(self._spool, self.message, self._sha256)
        start, end = first * SEGMENT_BYTES, min((first + count) * SEGMENT_BYTES, self.size)
        parts = [layout.head[start:end]]
        for index in range(max(bisect.bisect(layout.starts, start) - 1, 0), bisect.bisect_left(layout.starts, end)):
            file, begins = layout.files[index], layout.starts[index]
            parts.append(_read(file, max(start - begins, 0), min(end - begins, file.size)))
        return SegmentCipher(self._key, self._id).seal(first, b"".join(filter(None, parts)))


# Few transfers are under way at one moment, and the layout of one may take megabytes.
@lru_cache(maxsize=4)
def _layout(spool: Spool, message: int, head_sha256: str) -> _Layout:
    with spool.read() as db:
        head, text = transfers.stored_head(db, message), queries.manifest(db, message)
        files = queries.attachments(db, message, text) if text else []
    if hashlib.sha256(head).hexdigest() != head_sha256:
        raise AgentCommError("The sender no longer has the message's text. Send it anew.", code=SOURCE_DAMAGED)
    return _Layout(head, files, list(accumulate((file.size for file in files), initial=len(head)))[:-1])


def _read(file: Attachment, start: int, end: int) -> bytes:
    try:
        with open(file.path or "", "rb", buffering=0) as opened:
            opened.seek(start)
            if len(data := opened.read(end - start)) == end - start:
                return data
        why = "It has been cut short"
    except OSError as error:
        why = str(error.strerror)
    cause = f"The sender's copy of {quote(file.name)} cannot be read: {why}. Put it back, or send the message anew."
    raise AgentCommError(cause, code=SOURCE_DAMAGED)
