"""Which mail crosses to another node as a transfer, what a transfer holds, and how far one has come.

A *transfer* is one run of bytes: a *head* with the message's long texts and its manifest, then its files in order. It
is sealed in *segments* of a fixed size. The envelope carries only the rest of the message and the transfer's key.
node/transfers/ moves the segments.
"""

import hashlib
import os
from collections.abc import Iterable
from typing import TypedDict

from agent_comm.crypto import segments
from agent_comm.crypto.encoding import frame
from agent_comm.node.mail import messages, queries, store
from agent_comm.node.mail.messages import Content
from agent_comm.node.settings import Limits
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Transaction

# The texts in a head, in their order, which is that of queries.HEAD_TEXTS
HEAD_PARTS = ("body", "payload_data", "metadata", "attachments")

# Up to this size, a message takes a quarter of a second at 1 Mbit/s, and goes in its envelope.
_MAX_INLINE_BYTES = 32 * 1024
# The first line of a head
_SIZES_BYTES = 256


class TransferReport(TypedDict):
    """In bytes. `done` is what the destination, a hub or NATS has stored."""

    done: int
    total: int


def is_needed(content: Content) -> bool:
    return bool(content.attachments) or content.size + len(content.metadata or "") > _MAX_INLINE_BYTES


def _head(texts: Iterable[str | None]) -> bytes:
    """A line of JSON with the sizes of the texts, then the texts. Stored transfers depend on these very bytes."""
    parts = {name: text.encode() for name, text in zip(HEAD_PARTS, texts, strict=True) if text is not None}
    return frame({name: len(part) for name, part in parts.items()}, *parts.values())


def stored_head(db: Snapshot, message: int) -> bytes:
    return _head(db.rows(queries.HEAD_TEXTS, message)[0])


def fill_in(db: Snapshot, message: int, content: Content) -> None:
    """Gives a message that came without the texts of its head those that are stored for it."""
    content.body, content.payload_data, content.metadata, content.attachments = db.rows(queries.HEAD_TEXTS, message)[0]


def begin(tx: Transaction, message: int, content: Content, file_bytes: int) -> None:
    """Makes a new message's transfer. Call it before the message's deliveries are stored."""
    _add(tx, message, _head(getattr(content, name) for name in HEAD_PARTS), file_bytes)


def pass_on(tx: Transaction, message: int) -> None:
    """Gives a stored task a transfer from this node, if it needs one and has none yet."""
    # One that came in a transfer has a row for that, without a key.
    known = tx.row(queries.TRANSFER, message)
    if not known["key"] if known else tx.row(queries.IS_LONG_OR_HAS_FILES, message, _MAX_INLINE_BYTES):
        files = queries.attachments(tx, message, text) if (text := queries.manifest(tx, message)) else []
        _add(tx, message, stored_head(tx, message), sum(file.size for file in files))


def _add(tx: Transaction, message: int, head: bytes, file_bytes: int) -> None:
    sizes = len(head) + file_bytes, len(head)
    tx.execute(
        store.ADD_TRANSFER,
        message,
        os.urandom(16).hex(),
        os.urandom(segments.KEY_BYTES),
        *sizes,
        hashlib.sha256(head).hexdigest(),
    )
    tx.ring(doorbell.TRANSFERS)


def check_size(size: int, head_size: int, limits: Limits) -> None:
    """Refuses, before any of it has come, a transfer that cannot hold a message within this node's limits."""
    # Imported here, since every send loads this module and only a relay needs that one.
    from agent_comm.node.attachments import manifest

    manifest.check_limits(0, size - head_size, limits)
    if head_size > limits.message_bytes + limits.metadata_bytes + manifest.MAX_BYTES + _SIZES_BYTES:
        raise messages.too_long(head_size, limits)


def note_received(tx: Transaction, message: int, id: str, size: int, head_size: int, head_sha256: str) -> None:
    """Remembers the transfer in which a message came, so that a repeat of the message needs no other."""
    tx.execute(store.ADD_TRANSFER, message, id, None, size, head_size, head_sha256)


def head_sha256(db: Snapshot, message: int) -> str | None:
    row = db.row(queries.TRANSFER, message)
    return row["head_sha256"] if row else None


def all_segments(size: int) -> int:
    """A set of segments is an integer with a bit for each. This is the set of all in a transfer of `size` bytes."""
    return (1 << segments.count(size)) - 1


def progress(db: Snapshot, message: int, destination: str) -> tuple[TransferReport | None, str | None]:
    """How far a message's transfer has come, and what holds it up. The first is None if it has no transfer."""
    if (transfer := db.row(queries.TRANSFER, message)) is None:
        return None, None
    stored, errors = 0, []
    for _, held, error in db.rows(queries.TRANSFER_PROGRESS, message, destination):
        stored |= int.from_bytes(held, "little")
        errors += [error] if error else []
    done = min(stored.bit_count() * segments.SEGMENT_BYTES, transfer["size"])
    return TransferReport(done=done, total=transfer["size"]), " ".join(dict.fromkeys(errors)) or None


def is_held(db: Snapshot, message: int, destination: str, hub: str) -> bool:
    """Whether a hub has all that the destination still needs of a message's transfer, if the message has one."""
    if (transfer := db.row(queries.TRANSFER, message)) is None:
        return True
    stored = 0
    for holder, held, _ in db.rows(queries.TRANSFER_PROGRESS, message, destination):
        stored |= int.from_bytes(held, "little") if holder in (hub, destination) else 0
    return stored == all_segments(transfer["size"])
