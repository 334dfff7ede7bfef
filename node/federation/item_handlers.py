"""Applying the items of an opened envelope. A bad item is answered or dropped, and never holds up the rest."""

import json
import logging
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import Number, convert
from agent_comm.node import names
from agent_comm.node.agents import access, persons, rate_limits
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, canonical_name
from agent_comm.node.errors import AgentCommError, LimitExceeded
from agent_comm.node.federation import hub, items, store
from agent_comm.node.federation.items import AskItem, EventItem, ParsedMessage, ReceiptItem, RefusedMessage, TransferRef
from agent_comm.node.mail import groups, outbox, queries, questions, search_index, transfers
from agent_comm.node.mail.delivery import DEAD, IN_TRANSIT, REPORTED, Delivery, Receipt
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.mail.messages import Content
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mail.store import add_delivery, add_message, change, check_room, restore_text
from agent_comm.node.mesh import events
from agent_comm.node.mesh.membership import GUEST
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Row, Transaction

log = logging.getLogger(__name__)

_MAX_ERROR_CHARACTERS = 2000
# What a stored message costs besides its body and payload, roughly.
_ROW_BYTES = 512
_TOO_LATE = "Its TTL ended before all of it had arrived."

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
        self._added_bytes = 0
        self._answers: int | None = None
        self._deliveries: dict[tuple[str, str], Delivery] = {}
        self._last_position: int | None = None
        self._max_ttl = tx.settings.limits.remote_ttl_days * DAY

    def apply(self, batch: list[items.Parsed]) -> None:
        handlers: dict[type, Any] = {
            ParsedMessage: self._message,
            RefusedMessage: self._refuse,
            ReceiptItem: self._receipt,
            AskItem: self._ask,
            EventItem: self._event,
        }
        for are_mail_receipts, grouped in groupby(batch, lambda item: type(item) is ReceiptItem and bool(item.to)):
            run: list[Any] = list(grouped)
            if are_mail_receipts:
                # One query for the whole run. Only the node that a delivery went to can report on it.
                self._deliveries = queries.of_messages(self._tx, self._origin, {item.id for item in run})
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
        return self._answers * _ROW_BYTES <= self._tx.settings.limits.origin_bytes

    def _seconds_left(self, ttl: float) -> float:
        return min(ttl, self._max_ttl) - self._held

    def _message(self, message: ParsedMessage) -> None:
        try:
            self._accept(message)
        except AgentCommError as error:
            if not (isinstance(error, events.NotYet) and self._seconds_left(message.head.ttl) > 0):
                self._refuse(RefusedMessage(message.head, error))

    def _refuse(self, message: RefusedMessage, status: str = "failed") -> None:
        """Queues a receipt for mail that is not stored. Its revision is the lowest, so any acceptance outranks it."""
        about = {"id": message.head.id, "to": message.head.to, "status": status, "generation": message.head.generation}
        outbox.queue_receipt(self._tx, self._origin, {**about, "revision": 1, "error": message.error.message})

    def _accept(self, message: ParsedMessage) -> None:
        """Stores a message, or answers a repeat of it. Every check comes before the first write."""
        tx, origin, content = self._tx, self._origin, message.content
        generation, position = message.head.generation, message.head.position
        agent, expires_at = canonical_name(tx, LOCAL, message.recipient), tx.now + self._seconds_left(message.head.ttl)
        if content.address == message.recipient:
            content.address = agent
        content.from_person = content.from_person and not self._guest
        known = queries.header(tx, content.id)
        if known and known["origin"] != origin:
            raise _conflict()
        if message.waiting and not (known and self._needs_no_transfer(message, known, agent)):
            self._await_transfer(message, agent)
            return
        if known and not (message.waiting and known["cleaned"]) and known["digest"] != content.digest():
            raise _conflict()
        if known and (found := queries.inbox_delivery(tx, content.id, agent)):
            id = found.id
            if generation > found.generation and found.status in DEAD:
                self._check_access(message, agent)
            is_over = bool(known["is_question"]) and questions.is_closed(tx, known["seq"])
            change(tx, found, lambda d: d.repeated(generation, expires_at, tx.settings.max_attempts, is_over=is_over))
            outbox.queue(tx, origin, outbox.RECEIPT, id)
        else:
            space = self._check_allowed(message, agent, message.files.size if message.files and not known else 0)
            asked = self._answered(content, agent)
            self._check_rate(content, counts=True)
            place = self._place(agent, position)
            if known:
                key = queries.sort_key(tx, known["seq"])
            else:
                key = add_message(tx, content, origin=origin, position=position, guest=self._guest, space=space)
            id = add_delivery(tx, key, LOCAL, agent, expires_at, origin=origin, generation=generation, place=place)
            if asked:
                questions.record_answer(tx, asked, key.seq)
        if message.transfer and not message.waiting:
            self._keep_transfer(message, message.transfer, id, is_new=not known)
        if not known and expires_at > tx.now:
            return
        delivery = queries.delivery(tx, id)
        if known and known["cleaned"] and delivery.status == "queued":
            restore_text(tx, known["seq"], content)
            search_index.note_restored_text(tx)
        change(tx, delivery, lambda d: d.tick(tx.now))

    def _answered(self, content: Content, agent: str) -> Delivery | None:
        """The delivery of the question that a message answers, if it is an answer. Raises if that has been closed."""
        if not content.reply_to:
            return None
        parent, sender = queries.header(self._tx, content.reply_to), AgentRef(self._origin, content.sender)
        return questions.answered_by(self._tx, parent, sender, [Destination(LOCAL, agent)])

    def _needs_no_transfer(self, message: ParsedMessage, known: Row, agent: str) -> bool:
        """Whether a message's transfer has come before. If its texts are still here, the content is given them."""
        if not message.transfer or transfers.head_sha256(self._tx, known["seq"]) != message.transfer.head_sha256:
            return False
        if not known["cleaned"]:
            transfers.fill_in(self._tx, known["seq"], message.content)
            return True
        found = queries.inbox_delivery(self._tx, known["id"], agent)
        return found is not None and not (message.head.generation > found.generation and found.status in DEAD)

    def _await_transfer(self, message: ParsedMessage, agent: str) -> None:
        """Keeps an item until its transfer is whole. It gets no receipt before that, unless it is refused."""
        tx, transfer, seconds = self._tx, message.transfer, self._seconds_left(message.head.ttl)
        assert transfer is not None
        row = tx.row(store.INCOMING, self._origin, transfer.id, "")
        first = row and json.loads(tx.value(store.FIRST_WAITING_ITEM, row["seq"]))
        if first and (first["id"], items.transfer_of(first)) != (message.head.id, transfer):
            raise _conflict()
        if not (row and tx.row(store.IS_WAITING, row["seq"], agent)):
            self._check_allowed(message, agent, 0 if row else transfer.size)
            self._check_rate(message.content, counts=False)
        if seconds <= 0:
            self._refuse(RefusedMessage(message.head, AgentCommError(_TOO_LATE)), "expired")
            return
        # What has come is kept a while after the TTL, so that a retry resumes.
        drop_at = tx.now + seconds + DAY
        if row is None:
            if tx.value(store.COUNT_INCOMING, self._origin, "") >= hub.MAX_TRANSFERS:
                # The item is not kept, so its origin repeats it.
                return
            described = transfer.size, message.content.priority, transfer.key, drop_at
            seq = tx.execute(store.ADD_INCOMING, self._origin, transfer.id, "", *described).lastrowid
            tx.ring(doorbell.TRANSFERS)
        else:
            tx.execute(store.KEEP_INCOMING_UNTIL, drop_at, seq := row["seq"])
        tx.execute(store.WAIT_FOR_TRANSFER, seq, agent, message.waiting, tx.now - self._held)

    def _keep_transfer(self, message: ParsedMessage, transfer: TransferRef, delivery: int, *, is_new: bool) -> None:
        """Gives a stored message the files that have come for it, unless it has them or has no text."""
        stored = queries.delivery(self._tx, delivery)
        sizes = transfer.size, transfer.head_size
        transfers.note_received(self._tx, stored.message, transfer.id, *sizes, transfer.head_sha256)
        if message.files and (is_new or (stored.status == "queued" and not queries.has_text(self._tx, stored.message))):
            message.files.commit(stored.message)

    def _place(self, agent: str, position: int) -> int | None:
        """The place in the inbox of a message that was overtaken on the way: before the next one from its origin."""
        if self._last_position is None:
            self._last_position = self._tx.value(store.LAST_POSITION, self._origin) or 0
        if position >= self._last_position:
            self._last_position = position
            return None
        place: int | None = self._tx.value(store.PLACE_OF_NEXT, agent, self._origin, position)
        return place

    def _check_rate(self, c: Content, *, counts: bool) -> None:
        rate_limits.check(self._tx, self._origin, c.sender, urgent=c.is_urgent, reply_to=c.reply_to, counts=counts)

    def _check_access(self, message: ParsedMessage, agent: str) -> None:
        content, sender = message.content, AgentRef(self._origin, message.content.sender)
        if access.admits(self._tx, agent, sender, content.reply_to, (content.conversation_id, content.id)):
            return
        # A submission's files come straight from their sender, and the submission by way of the handoff's home.
        if message.transfer and access.may_be_submission(self._tx, agent, sender, content.conversation_id):
            raise events.NotYet(access.REFUSAL)
        raise AgentCommError(access.REFUSAL, code="not_allowed")

    def _check_allowed(self, message: ParsedMessage, agent: str, more_bytes: int) -> SpaceRef | None:
        """Raises unless an agent may be given a message. Returns the space, if it is a post to one."""
        tx, content = self._tx, message.content
        # This comes first, since any other refusal could tell a restricted guest that the agent exists.
        self._check_access(message, agent)
        # An older node, or one that has not heard of the person yet, takes `human` for an agent that is still to come.
        if agent == persons.HUMAN and persons.is_human(Directory(tx), agent):
            cause = f"No agent there is called {agent}. Write to the person by name. See: agent-comm agents"
            raise AgentCommError(cause, code="unknown_agent")
        content.check(tx.settings.limits)
        if message.transfer:
            transfers.check_size(message.transfer.size, message.transfer.head_size, tx.settings.limits)
        check_room(tx, agent)
        if content.sender == names.POSTMASTER:
            raise AgentCommError("Only the destination itself writes notices.", code="not_allowed")
        if self._guest:
            self._check_guest(content, more_bytes)
        if not content.address.startswith("#"):
            return None
        sender = AgentRef(self._origin, content.sender)
        return groups.addressing().admit(tx, sender, agent, content.address, message.space, self._held)

    def _check_guest(self, content: Content, more_bytes: int) -> None:
        if content.address == "*":
            raise AgentCommError("A guest's agents may address only named agents.", code="not_allowed")
        size = content.size + len(content.metadata or "") + _ROW_BYTES + more_bytes
        limit = self._tx.settings.limits.origin_bytes
        if self._unread_bytes + self._added_bytes + size > limit:
            cause = f"The destination keeps at most {limit:,} bytes of a guest's unread mail."
            raise LimitExceeded(cause, "origin_bytes", "Wait")
        self._added_bytes += size

    @cached_property
    def _unread_bytes(self) -> float:
        return float(self._tx.value(store.UNREAD_BYTES, _ROW_BYTES, self._origin))

    def _ask(self, item: AskItem) -> None:
        agent = canonical_name(self._tx, LOCAL, names.canonical(item.to))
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
            for agent in dict.fromkeys(map(names.canonical, (item.to, *item.aliases))):
                if delivery := self._deliveries.get((item.id, agent)):
                    self._update_delivery(delivery, item)

    def _update_delivery(self, delivery: Delivery, item: ReceiptItem) -> None:
        tx, generation = self._tx, -1 if item.status == items.UNKNOWN else _required(item.generation, "generation")
        if item.status != "acked" and delivery.is_missed(generation):
            outbox.queue(tx, self._origin, outbox.MESSAGE, delivery.id)
        elif item.status in REPORTED:
            status, revision = REPORTED[REPORTED.index(item.status)], _required(item.revision, "revision")
            max_attempts = delivery.max_attempts if item.max_attempts is None else item.max_attempts
            receipt = Receipt(status, generation, revision, item.attempt or 0, max_attempts, item.error)
            if not change(tx, delivery, lambda d: d.receive(receipt)) and delivery.status not in IN_TRANSIT:
                outbox.withdraw(tx, delivery.id)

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
            drop_at = tx.now + self._max_ttl + DAY if item.ttl is not None or error else None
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


def _conflict() -> AgentCommError:
    return AgentCommError("The destination already has a different message with this id.", code="conflict")


def _required(value: T | None, field: str) -> T:
    """For a field that only some receipts must have."""
    if value is None:
        raise Refused(f'The field "{field}" is missing or has a value that is not allowed.')
    return value
