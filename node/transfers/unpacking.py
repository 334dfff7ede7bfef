"""Opening a transfer at its destination, and storing the message that waited for it."""

import contextlib
import hashlib
import json
import logging
import threading
import time
from collections.abc import Iterator

from agent_comm.crypto import segments
from agent_comm.crypto.encoding import unframe
from agent_comm.crypto.errors import Refused
from agent_comm.node import uptime
from agent_comm.node.attachments import manifest
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded, quote
from agent_comm.node.federation import items
from agent_comm.node.federation.item_handlers import ItemHandlers
from agent_comm.node.federation.items import ParsedMessage, RefusedMessage, TransferRef
from agent_comm.node.federation.store import ADMITTED_PEER
from agent_comm.node.mail import attachments
from agent_comm.node.mail.transfers import HEAD_PARTS
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Spool
from agent_comm.node.transfers import store
from agent_comm.node.transfers.partial import Partial
from agent_comm.node.transfers.wire import Key

log = logging.getLogger(__name__)

_READ_SEGMENTS = 64
# A transfer that is opened as it arrives is left for later if its next block takes this long, or all of it that long.
_BLOCK_SECONDS, _MAX_SECONDS = 5.0, 3600.0


class _Interrupted(Exception):
    """A segment is damaged or does not come, or the relay is stopping."""


def deliver(spool: Spool, key: Key, partial: Partial, stopping: threading.Event) -> bool:
    """Stores or refuses the message of a transfer, and removes the transfer. An error is a failure of this node's own.

    Returns False if segments are lacking, which may be so because they have turned out to be damaged.
    """
    with spool.read() as db:
        waiting = db.row(store.WAITING_ITEMS, key.origin, key.id)
    if waiting is None:
        return True
    # Under a name of its own, so that what a killed relay has left is replaced.
    with Staging(spool.home, partial.name) as staging, partial.followed():
        raw = json.loads(waiting["item"])
        try:
            partial.check_space()
            texts = _unpack(_Reader(partial, stopping), items.transfer_of(raw), staging, spool.settings.limits)
            first = items.completed(raw, texts, staging, spool.settings)
        except _Interrupted:
            return False
        except (Refused, InvalidInput, LimitExceeded) as error:
            first = items.completed(raw, error, staging, spool.settings)
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            # Otherwise it would be opened again for ever.
            log.exception("Failed on a transfer from %s", key.origin)
            failure = AgentCommError("The destination failed on it. Its log has the cause.")
            first = items.completed(raw, failure, staging, spool.settings)
        try:
            _apply(spool, key, first)
        except AgentCommError:
            with contextlib.suppress(AgentCommError):
                attachments.remove_unused(spool, [staging.seq] if staging.seq else [])
            raise
    partial.remove()
    return True


def _apply(spool: Spool, key: Key, first: ParsedMessage | RefusedMessage) -> None:
    with spool.write() as tx:
        # Read anew, since more recipients may have come meanwhile.
        waiting, origin = tx.rows(store.WAITING_ITEMS, key.origin, key.id), tx.row(ADMITTED_PEER, key.origin)
        tx.execute(store.DELETE_INCOMING, key.origin, key.id, "")
        if origin is None:
            return
        for item, sent_at, stamp in waiting:
            held = max(-uptime.seconds_until(tx.uptime, stamp, sent_at - tx.now), 0)
            ItemHandlers(tx, origin, held).apply([items.for_recipient(first, json.loads(item))])


class _Reader:
    """The plain bytes of a transfer, in order. It waits for those that are still on their way."""

    def __init__(self, partial: Partial, stopping: threading.Event) -> None:
        self._partial, self._stopping = partial, stopping
        self._blocks = self._open_blocks()
        self._left = b""
        self._at = 0

    def _open_blocks(self) -> Iterator[bytes]:
        partial, index, deadline = self._partial, 0, time.monotonic() + _MAX_SECONDS
        while index < segments.count(partial.size):
            waits_until = min(time.monotonic() + _BLOCK_SECONDS, deadline)
            while not (opened := partial.next_opened(index, _READ_SEGMENTS, 0.1)) or self._stopping.is_set():
                if self._stopping.is_set() or time.monotonic() > waits_until:
                    raise _Interrupted
            if None in opened:
                self._forget_damaged(index)
                raise _Interrupted
            yield b"".join(filter(None, opened))
            index += len(opened)

    def _forget_damaged(self, index: int) -> None:
        """Checks all the segments that follow without a gap, so that the damaged ones are asked for at once."""
        damaged = 0
        while not self._stopping.is_set() and (opened := self._partial.next_opened(index, _READ_SEGMENTS, 0)):
            damaged |= sum(1 << number for number, segment in enumerate(opened, index) if segment is None)
            index += len(opened)
        self._partial.forget(damaged)

    def chunks(self, size: int) -> Iterator[bytes]:
        while size:
            if self._at == len(self._left):
                self._left, self._at = next(self._blocks), 0
            chunk = self._left[self._at : self._at + size]
            self._at, size = self._at + len(chunk), size - len(chunk)
            yield chunk


def _unpack(reader: _Reader, reference: TransferRef, staging: Staging, limits: Limits) -> dict[str, str]:
    """Writes a transfer's files into `staging`, and returns the texts of its head by name."""
    head = b"".join(reader.chunks(reference.head_size))
    if hashlib.sha256(head).hexdigest() != reference.head_sha256:
        raise Refused("The transfer is not the one that its message names.")
    texts = parse_head(head)
    files = manifest.checked(_parsed(texts["attachments"]), limits) if "attachments" in texts else []
    if len(head) + sum(file.size for file in files) != reference.size:
        raise Refused("The transfer's size is not that of its files.")
    for file in files:
        if staging.add(file.name, reader.chunks(file.size), executable=file.executable) != file.sha256:
            raise Refused(f"The sender's copy of {quote(file.name)} was changed after the send. Send it anew.")
    if files:
        staging.finish(manifest.write(files))
    return texts


def parse_head(head: bytes) -> dict[str, str]:
    """The texts in a head, by name. One that this release does not know is left out."""
    (sizes, rest), texts, at = unframe(head), {}, 0
    for name, size in sizes.items():
        if type(size) is not int or not 0 <= size <= len(rest) - at:
            raise Refused("The sizes in the transfer's head do not match it.")
        try:
            texts[name], at = rest[at : at + size].decode(), at + size
        except UnicodeDecodeError:
            raise Refused("The transfer's head holds text that is not UTF-8.") from None
    if "body" not in texts:
        raise Refused("The transfer's head has no body.")
    return {name: text for name, text in texts.items() if name in HEAD_PARTS}


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
