"""Opening a whole transfer at its destination, and storing the message that waited for it."""

import contextlib
import hashlib
import json
import threading
from collections.abc import Iterator

from agent_comm.crypto import segments
from agent_comm.crypto.encoding import unframe
from agent_comm.crypto.errors import Refused
from agent_comm.node.attachments import manifest
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded, quote
from agent_comm.node.federation import items
from agent_comm.node.federation.item_handlers import ItemHandlers
from agent_comm.node.federation.items import TransferRef
from agent_comm.node.federation.store import ADMITTED_PEER
from agent_comm.node.mail import attachments
from agent_comm.node.mail.transfers import HEAD_PARTS
from agent_comm.node.settings import Limits
from agent_comm.node.spool.database import Spool
from agent_comm.node.transfers import store
from agent_comm.node.transfers.partial import Partial
from agent_comm.node.transfers.wire import Key

_READ_SEGMENTS = 64


class _Interrupted(Exception):
    """The transfer is not whole after all, or the relay is stopping. It is opened again later."""


def deliver(spool: Spool, key: Key, partial: Partial, stopping: threading.Event) -> None:
    """Stores or refuses the message of a whole transfer, and removes the transfer.

    If a segment turns out to be damaged, `partial` lacks it afterwards. An error is a failure of this node's own.
    """
    with spool.read() as db:
        waiting = db.row(store.WAITING_ITEMS, key.origin, key.id)
    with contextlib.suppress(_Interrupted), Staging(spool.home) as staging:
        outcome: dict[str, str] | AgentCommError = {}
        if waiting:
            partial.check_space()
            try:
                reference = items.transfer_of(json.loads(waiting["item"]))
                outcome = _unpack(_Reader(partial, stopping), reference, staging, spool.settings.limits)
            except (Refused, InvalidInput, LimitExceeded) as error:
                outcome = error
        try:
            _apply(spool, key, outcome, staging)
        except AgentCommError:
            with contextlib.suppress(AgentCommError):
                attachments.remove_unused(spool, [staging.seq] if staging.seq else [])
            raise
        partial.remove()


def _apply(spool: Spool, key: Key, outcome: dict[str, str] | AgentCommError, staging: Staging) -> None:
    with spool.write() as tx:
        # Read anew, since more recipients may have come meanwhile.
        waiting, origin = tx.rows(store.WAITING_ITEMS, key.origin, key.id), tx.row(ADMITTED_PEER, key.origin)
        tx.execute(store.DELETE_INCOMING, key.origin, key.id, "")
        if origin is None or not outcome:
            return
        for item, sent_at in waiting:
            parsed = items.completed(json.loads(item), outcome, staging, tx.settings)
            ItemHandlers(tx, origin, max(tx.now - sent_at, 0)).apply([parsed])


class _Reader:
    """The plain bytes of a transfer, in order."""

    def __init__(self, partial: Partial, stopping: threading.Event) -> None:
        self._partial, self._stopping = partial, stopping
        self._blocks = self._open_blocks()
        self._left = b""
        self._at = 0

    def _open_blocks(self) -> Iterator[bytes]:
        partial, damaged = self._partial, 0
        assert partial.cipher is not None
        for first in range(0, segments.count(partial.size), _READ_SEGMENTS):
            if self._stopping.is_set():
                raise _Interrupted
            opened = partial.cipher.open(first, partial.read(first, _READ_SEGMENTS))
            damaged |= sum(1 << index for index, segment in enumerate(opened, first) if segment is None)
            # After one damaged segment the rest is only checked, so that all are asked for at once.
            if not damaged:
                yield b"".join(filter(None, opened))
        partial.forget(damaged)
        raise _Interrupted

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
