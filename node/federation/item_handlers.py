"""Applying the items of an opened envelope. A bad item is answered or dropped, and never holds up the rest.

Receipts, asks and events are applied here, messages by incoming_mail.py, and cancels by cancels.py.
"""

import json
import logging
from functools import partial
from itertools import groupby, product
from typing import Any, TypeVar

import msgspec

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import Number, convert
from agent_comm.node import names
from agent_comm.node.agents.directory import LOCAL, AgentRef, canonical_name
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import cancels, items, store
from agent_comm.node.federation.incoming_mail import ROW_BYTES, IncomingMail
from agent_comm.node.federation.items import AskItem, CancelItem, EventItem, ParsedMessage, ReceiptItem, RefusedMessage
from agent_comm.node.mail import cancelling, outbox, pooling, queries
from agent_comm.node.mail.delivery import CANCELS, REPORTED, Delivery, Receipt
from agent_comm.node.mail.store import change
from agent_comm.node.mesh import events
from agent_comm.node.mesh.membership import GUEST
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Row, Transaction

log = logging.getLogger(__name__)

_MAX_ERROR_CHARACTERS = 2000

T = TypeVar("T")


class _EventBody(msgspec.Struct):
    data: Json = {}
    age: Number | None = None


class ItemHandlers:
    """Applies the items of one envelope from the peer `origin`, which a hub has held for `held` seconds."""

    def __init__(self, tx: Transaction, origin: Row, held: float) -> None:
        self._tx = tx
        self._origin: str = origin["id"]
        self._epoch: str | None = origin["epoch"]
        self._guest = origin["role"] == GUEST
        self._held = held
        self._mail = IncomingMail(tx, origin, held)
        self._answers: int | None = None
        self._deliveries: dict[tuple[str, str], Delivery] = {}

    def apply(self, batch: list[items.Parsed]) -> None:
        handlers: dict[type, Any] = {
            ParsedMessage: self._mail.receive,
            RefusedMessage: self._mail.refuse,
            ReceiptItem: self._receipt,
            AskItem: self._ask,
            CancelItem: partial(cancels.apply, self._tx, self._origin),
            EventItem: self._event,
        }
        for are_mail_receipts, grouped in groupby(batch, lambda item: type(item) is ReceiptItem and bool(item.to)):
            run: list[Any] = list(grouped)
            if are_mail_receipts:
                # One query for them all. Only the node that a delivery went to can report on it.
                ids = {id for item in run for id in (item.id, *item.also)}
                self._deliveries = queries.of_messages(self._tx, self._origin, ids)
            for item in run:
                try:
                    if not self._guest or type(item) is ReceiptItem or self._has_room_for_answer():
                        handlers[type(item)](item)
                except AgentCommError as error:
                    items.log_dropped(self._origin, error)

    def _has_room_for_answer(self) -> bool:
        """Even a refused item leaves a row or two. Beyond a guest's quota it gets no answer, and will be repeated."""
        if self._answers is None:
            self._answers = self._tx.value(store.COUNT_ANSWERS, self._origin)
        self._answers += 1
        return self._answers * ROW_BYTES <= self._tx.settings.limits.origin_bytes

    def _seconds_left(self, ttl: float) -> float:
        return items.seconds_left(self._tx.settings, ttl, self._held)

    def _ask(self, item: AskItem) -> None:
        agent = canonical_name(self._tx, LOCAL, pooling.inbox_name(item.to))
        if found := queries.deliveries_from(self._tx, self._origin, item.id, agent):
            outbox.queue(self._tx, self._origin, outbox.RECEIPT, found[0].id)
        else:
            outbox.queue_receipt(self._tx, self._origin, {"id": item.id, "to": item.to, "status": items.UNKNOWN})

    def _receipt(self, item: ReceiptItem) -> None:
        item.error = item.error[:_MAX_ERROR_CHARACTERS] if item.error else None
        if not item.to:
            # A node that was restored since may have lost the event again, so it must answer a repeat.
            if not item.epoch or item.epoch == self._epoch:
                self._event_answered(item)
        # What was reported in another epoch no longer holds, except that an ack stays true.
        elif _required(item.epoch, "epoch") == self._epoch or item.status == "acked":
            agents = dict.fromkeys(map(pooling.inbox_name, (item.to, *item.aliases)))
            for key in product((item.id, *item.also), agents):
                if delivery := self._deliveries.get(key):
                    self._update_delivery(delivery, item)

    def _update_delivery(self, delivery: Delivery, item: ReceiptItem) -> None:
        tx, generation = self._tx, -1 if item.status == items.UNKNOWN else _required(item.generation, "generation")
        if item.status != "acked" and delivery.is_missed(generation):
            outbox.queue(tx, self._origin, outbox.MESSAGE, delivery.id)
        elif item.status in REPORTED:
            status, revision = REPORTED[REPORTED.index(item.status)], _required(item.revision, "revision")
            max_attempts = delivery.max_attempts if item.max_attempts is None else item.max_attempts
            receipt = Receipt(status, generation, revision, item.attempt or 0, max_attempts, item.error)
            if item.holder or item.cancel or item.delay or status == "cancelled":
                self._add_rare_fields(receipt, delivery, item)
            if not change(tx, delivery, lambda d: d.receive(receipt)) and not delivery.needs_sending:
                outbox.withdraw(tx, delivery.id)

    def _add_rare_fields(self, receipt: Receipt, delivery: Delivery, item: ReceiptItem) -> None:
        tx = self._tx
        if item.holder and pooling.is_pool(delivery.agent):
            node, agent = pooling.parse_ref(item.holder)
            receipt.holder = pooling.ref_text(
                AgentRef(LOCAL if node == tx.meta("node") else node, names.canonical(agent))
            )
        # Only a pool waits for others' answers. The cancel is repeated for as long as it stands at `requested`.
        if item.cancel != "requested" or pooling.is_pool(delivery.agent):
            receipt.cancel = next((known for known in CANCELS if known == item.cancel), None)
        if item.delay and delivery.pool is not None:
            receipt.available_at = tx.now + self._seconds_left(item.delay)
        is_news = receipt.status == "cancelled" != delivery.status
        if is_news and cancelling.may_miss_readers(tx, self._origin, delivery.message):
            receipt.doubt()

    def _event(self, item: EventItem) -> None:
        """Applies an event once, and answers it as often as it comes."""
        tx = self._tx
        if handled := tx.row(store.HANDLED_EVENT, self._origin, item.id):
            status, error = handled
        else:
            # Neither gets a receipt: the one has expired, and the other will be repeated after the event before it.
            if item.ttl is not None and self._seconds_left(item.ttl) <= 0:
                return
            if item.after and not tx.row(store.HANDLED_EVENT, self._origin, item.after):
                return
            try:
                status, error = self._run_handler(item)
            except events.NotYet:
                return
            drop_at = tx.now + (tx.settings.limits.remote_ttl_days + 1) * DAY if item.ttl is not None or error else None
            if not ((handler := events.handlers().get(item.kind)) and handler.repeatable):
                tx.execute(store.NOTE_HANDLED, self._origin, item.id, status, error, drop_at)
        outbox.queue_receipt(tx, self._origin, {"id": item.id, "status": status, "error": error})

    def _run_handler(self, item: EventItem) -> tuple[str, str | None]:
        """Returns the status and error for an event's receipt."""
        handler = events.handlers().get(item.kind)
        if handler is None:
            return events.UNSUPPORTED, "The destination runs an agent-comm that does not know this. Upgrade it."
        try:
            body = convert({"data": item.data, "age": item.age}, _EventBody)
            data = body.data if body.age is None else body.data | {"age": body.age + self._held}
            with self._tx.savepoint():
                handler.apply(self._tx, self._origin, item.id, data)
        except events.NotYet:
            raise
        except AgentCommError as error:
            return events.REFUSED, error.message
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            log.exception("Failed on an event from %s", self._origin)
            return events.REFUSED, "The destination failed on it. Its log has the cause."
        return events.DONE, None

    def _event_answered(self, item: ReceiptItem) -> None:
        tx = self._tx
        for kind, content in tx.take(store.TAKE_ANSWERED_EVENT, item.id, self._origin):
            if kind in events.handlers() and (answered := events.handlers()[kind].answered):
                receipt = events.EventReceipt(self._origin, item.id, json.loads(content), item.status, item.error)
                with tx.savepoint():
                    answered(tx, receipt)


def _required(value: T | None, field: str) -> T:
    """For a field that only some receipts must have."""
    if value is None:
        raise Refused(f'The field "{field}" is missing or has a value that is not allowed.')
    return value
