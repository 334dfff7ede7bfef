"""Applying the items of an opened envelope. A bad item is answered or dropped, and never holds up the rest."""

import json
import logging
from functools import cached_property
from itertools import groupby
from typing import Any

from agent_comm.crypto.encoding import MAX_INTEGER, Fields, is_unicode
from agent_comm.node import names
from agent_comm.node.agents import rate_limits
from agent_comm.node.agents.directory import AgentRef, agent_key
from agent_comm.node.errors import AgentCommError, LimitExceeded
from agent_comm.node.federation import items
from agent_comm.node.federation.items import Letter
from agent_comm.node.mail import groups, messages, outbox, queries, search_index, store
from agent_comm.node.mail.delivery import IN_TRANSIT, REPORTED, Delivery, Receipt
from agent_comm.node.mail.messages import Content
from agent_comm.node.mesh import events
from agent_comm.node.mesh.membership import GUEST
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Row, Transaction

log = logging.getLogger(__name__)

_ERROR_CHARACTERS = 2000
# What a stored message costs besides its body and payload, roughly.
_ROW_BYTES = 512
_FURTHEST = "SELECT max(position) FROM messages WHERE origin = ? || '' AND origin != ''"
_ANSWERS = "SELECT (SELECT count(*) FROM handled WHERE origin = ?1) + (SELECT count(*) FROM outbox WHERE node = ?1)"


def _is_about_mail(raw: Any) -> bool:
    """Whether an item is a delivery's receipt. A run of those can share one look at the spool."""
    if type(raw) is not dict or raw.get("kind") != outbox.RECEIPT or not raw.get("to"):
        return False
    return type(raw.get("id")) is str and is_unicode(raw["id"])


class Arrivals:
    """The items of one envelope from `peer`, which a hub has held for `held` seconds."""

    def __init__(self, tx: Transaction, peer: Row, held: float) -> None:
        self._tx = tx
        self._origin: str = peer["id"]
        self._epoch: str | None = peer["epoch"]
        self._guest = peer["role"] == GUEST
        self._held = held
        self._added_bytes = 0
        self._answers: int | None = None
        self._spoken_of: dict[tuple[str, str], Delivery] = {}
        self._furthest: int | None = None
        self._longest = tx.settings.limits.remote_ttl_days * DAY

    def apply(self, batch: list[object]) -> None:
        handlers = {outbox.MESSAGE: self._message, outbox.RECEIPT: self._receipt, outbox.ASK: self._ask}
        for are_receipts, grouped in groupby(batch, _is_about_mail):
            run: list[Any] = list(grouped)
            # Only the node that a delivery went to can speak of it.
            ids = {raw["id"].strip() for raw in run} if are_receipts else ()
            self._spoken_of = queries.of_messages(self._tx, self._origin, ids) if ids else {}
            for raw in run:
                try:
                    if type(raw) is Letter:
                        if not self._guest or self._has_room_for_answer():
                            self._letter(raw)
                        continue
                    item = Fields(raw)
                    kind = item.text("kind")
                    if kind == outbox.RECEIPT or not self._guest or self._has_room_for_answer():
                        handlers.get(kind, self._event)(item, messages.checked_id(item.text("id")))
                except AgentCommError as error:
                    log.warning("Dropped an item from %s that cannot be answered: %s", self._origin, error)

    def _has_room_for_answer(self) -> bool:
        """Even a refused item leaves a row or two. Beyond a guest's quota it gets no answer, and will be repeated."""
        if self._answers is None:
            self._answers = self._tx.value(_ANSWERS, self._origin)
        self._answers += 1
        return self._answers * _ROW_BYTES <= self._tx.settings.limits.origin_bytes

    def _seconds_left(self, item: Fields) -> float:
        return min(item.number("ttl"), self._longest) - self._held

    def _message(self, item: Fields, id: str) -> None:
        try:
            letter = items.read(item, id, self._tx.settings)
        except AgentCommError as error:
            self._refuse(item, id, error)
        else:
            self._letter(letter)

    def _letter(self, letter: Letter) -> None:
        try:
            self._accept(letter)
        except AgentCommError as error:
            if not (isinstance(error, events.NotYet) and self._seconds_left(letter.item) > 0):
                self._refuse(letter.item, letter.content.id, error)

    def _refuse(self, item: Fields, id: str, error: AgentCommError) -> None:
        """Nothing was stored. The lowest revision lets any later acceptance outrank this."""
        about = {"id": id, "to": item.text("to"), "status": "failed", "generation": item.integer("generation", 0)}
        outbox.queue_receipt(self._tx, self._origin, {**about, "revision": 1, "error": error.message})

    def _accept(self, letter: Letter) -> None:
        """Every check comes before the first write."""
        tx, item, content = self._tx, letter.item, letter.content
        id, generation, position = content.id, letter.generation, letter.position
        agent, expires_at = agent_key(tx, "", letter.recipient), tx.now + self._seconds_left(item)
        if content.address == letter.recipient:
            content.address = agent
        known = queries.header(tx, id)
        if known and (known["origin"] != self._origin or known["digest"] != content.digest()):
            raise AgentCommError("The destination already has a different message with this id.", code="conflict")
        found = queries.inbox_delivery(tx, id, agent) if known else None
        if found:
            id_here = found.id
            store.change(tx, found, lambda d: d.repeated(generation, expires_at, tx.settings.max_attempts))
            outbox.queue(tx, self._origin, outbox.RECEIPT, id_here)
        else:
            self._check_welcome(content, agent)
            space, sender = None, AgentRef(self._origin, content.sender)
            if content.address.startswith("#"):
                mark = item.object("content").raw.get("space")
                space = groups.addressing().admit(tx, sender, agent, content.address, mark, self._held)
            rate_limits.check(tx, self._origin, content.sender, urgent=content.is_urgent, reply_to=content.reply_to)
            place = self._place(agent, position)
            if known:
                message = queries.sort_key(tx, known["seq"])
            else:
                message = store.add_message(
                    tx, content, origin=self._origin, position=position, guest=self._guest, space=space
                )
            id_here = store.add_delivery(
                tx, message, "", agent, expires_at, origin=self._origin, generation=generation, place=place
            )
        if not known and expires_at > tx.now:
            return
        delivery = queries.delivery(tx, id_here)
        if known and known["cleaned"] and delivery.status == "queued":
            store.restore_text(tx, known["seq"], content)
            search_index.note_restored_text(tx)
        store.change(tx, delivery, lambda d: d.tick(tx.now))

    def _place(self, agent: str, position: int) -> int | None:
        """A message that was overtaken on the way stands before the next one from its origin."""
        if self._furthest is None:
            self._furthest = self._tx.value(_FURTHEST, self._origin) or 0
        if position >= self._furthest:
            self._furthest = position
            return None
        place: int | None = self._tx.value(
            """SELECT d.place FROM messages m JOIN deliveries d ON d.message = m.seq AND d.node = '' AND d.agent = ?
            WHERE m.origin = ? AND m.origin != '' AND m.position > ? ORDER BY m.position LIMIT 1""",
            *(agent, self._origin, position),
        )
        return place

    def _check_welcome(self, content: Content, agent: str) -> None:
        content.check(self._tx.settings.limits)
        store.check_room(self._tx, agent)
        if content.sender == names.POSTMASTER:
            raise AgentCommError("Only the destination itself writes notices.", code="not_allowed")
        if not self._guest:
            return
        if content.address == "*":
            raise AgentCommError("A guest's agents may address only named agents.", code="not_allowed")
        size, limit = content.size + len(content.metadata or "") + _ROW_BYTES, self._tx.settings.limits.origin_bytes
        if self._guest_bytes + self._added_bytes + size > limit:
            raise LimitExceeded(
                f"The destination keeps at most {limit:,} bytes of a guest's unread mail.", "origin_bytes", "Wait"
            )
        self._added_bytes += size

    @cached_property
    def _guest_bytes(self) -> float:
        return float(
            self._tx.value(
                """SELECT total(m.size + ifnull(length(m.metadata), 0) + ?) FROM messages m
                JOIN deliveries d ON d.message = m.seq
                WHERE m.origin = ? AND m.origin != '' AND NOT m.cleaned AND d.status != 'acked'""",
                *(_ROW_BYTES, self._origin),
            )
        )

    def _ask(self, item: Fields, id: str) -> None:
        to = item.text("to")
        agent = agent_key(self._tx, "", names.canonical(to))
        found = queries.deliveries_from(self._tx, self._origin, id, agent)
        if found:
            outbox.queue(self._tx, self._origin, outbox.RECEIPT, found[0].id)
        else:
            outbox.queue_receipt(self._tx, self._origin, {"id": id, "to": to, "status": items.UNKNOWN})

    def _receipt(self, item: Fields, id: str) -> None:
        to, status = item.text("to", ""), item.text("status")
        error = item.text("error", "", maximum=MAX_INTEGER)[:_ERROR_CHARACTERS] or None
        if not to:
            # A node that was restored since may have lost the event again, so it must answer a repeat.
            if item.text("epoch", "") in ("", self._epoch):
                self._event_answered(id, status, error)
            return
        # What was said in another epoch no longer holds, except that an ack stays true.
        if item.text("epoch") != self._epoch and status != "acked":
            return
        agents = [to, *item.texts("aliases")] if "aliases" in item.raw else [to]
        for agent in dict.fromkeys(map(names.canonical, agents)):
            if delivery := self._spoken_of.get((id, agent)):
                self._hear(delivery, item, status, error)

    def _hear(self, delivery: Delivery, item: Fields, status: str, error: str | None) -> None:
        tx, generation = self._tx, -1 if status == items.UNKNOWN else item.integer("generation")
        if status != "acked" and delivery.is_missed(generation):
            outbox.queue(tx, self._origin, outbox.MESSAGE, delivery.id)
        elif status in REPORTED:
            receipt = Receipt(
                *(REPORTED[REPORTED.index(status)], generation, item.integer("revision")),
                *(item.integer("attempt", 0), item.integer("max_attempts", delivery.max_attempts), error),
            )
            if not store.change(tx, delivery, lambda d: d.receive(receipt)) and delivery.status not in IN_TRANSIT:
                outbox.withdraw(tx, delivery.id)

    def _event(self, item: Fields, id: str) -> None:
        tx, after = self._tx, item.text("after", "")
        handled = "SELECT status, error FROM handled WHERE origin = ? AND id = ?"
        first = tx.row(handled, self._origin, id)
        if first is not None:
            status, error = first
        else:
            fleeting = item.raw.get("ttl") is not None
            # No receipt in either case: the one is out of time, and the other will be repeated after its forerunner.
            if (fleeting and self._seconds_left(item) <= 0) or (after and not tx.row(handled, self._origin, after)):
                return
            try:
                status, error = self._handle(item, id)
            except events.NotYet:
                return
            drop_at = tx.now + (tx.settings.limits.remote_ttl_days + 1) * DAY if fleeting or error else None
            tx.execute("INSERT INTO handled VALUES (?, ?, ?, ?, ?)", self._origin, id, status, error, drop_at)
        outbox.queue_receipt(tx, self._origin, {"id": id, "status": status, "error": error})

    def _handle(self, item: Fields, id: str) -> tuple[str, str | None]:
        kind = events.handlers().get(item.text("kind"))
        if kind is None:
            return events.UNSUPPORTED, "The destination runs an agent-comm that does not know this. Upgrade it."
        try:
            data = item.object("data")
            if item.raw.get("age") is not None:
                data = Fields({**data.raw, "age": item.number("age") + self._held})
            with self._tx.savepoint():
                kind.apply(self._tx, self._origin, id, data.raw)
        except events.NotYet:
            raise
        except AgentCommError as error:
            return events.REFUSED, error.message
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            log.exception("Failed on an event from %s", self._origin)
            return events.REFUSED, "The destination failed on it. Its log has the cause."
        return events.DONE, None

    def _event_answered(self, id: str, status: str, error: str | None) -> None:
        tx = self._tx
        for name, content in tx.rows(
            "DELETE FROM outbox WHERE item_id = ? AND +node = ? RETURNING kind, content", id, self._origin
        ):
            if name in events.handlers() and (answered := events.handlers()[name].answered):
                with tx.savepoint():
                    answered(tx, events.Outcome(self._origin, id, json.loads(content), status, error))
