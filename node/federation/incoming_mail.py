"""Storing the messages of an opened envelope, or refusing them with a receipt."""

import json
from functools import cached_property

from agent_comm.node import names, uptime
from agent_comm.node.agents import access, persons, rate_limits
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, canonical_name
from agent_comm.node.errors import AgentCommError, LimitExceeded
from agent_comm.node.federation import cancels, hub, items, pool_items, store
from agent_comm.node.federation.items import MessageItem, ParsedMessage, RefusedMessage, TransferRef
from agent_comm.node.mail import delays, groups, outbox, pooling, queries, questions, search_index, transfers
from agent_comm.node.mail.delivery import DEAD, Delivery
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.mail.messages import Content
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mail.store import add_delivery, add_message, adopt, change, check_room, restore_text, tick
from agent_comm.node.mesh import events
from agent_comm.node.mesh.membership import GUEST
from agent_comm.node.settings import DAY
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Row, Transaction

# What a stored message costs besides its body and payload, roughly.
ROW_BYTES = 512
_TOO_LATE = "Its TTL ended before all of it had arrived."


class IncomingMail:
    """The messages of one envelope from the peer `origin`, which a hub has held for `held` seconds."""

    def __init__(self, tx: Transaction, origin: Row, held: float) -> None:
        self._tx = tx
        self._origin: str = origin["id"]
        self._guest = origin["role"] == GUEST
        self._author = self._origin
        """The node of the sender of the message in hand. It is another only for a task that a pool has assigned."""
        self._held = held
        self._added_bytes = 0
        self._last_position: int | None = None

    def _delay_left(self, head: MessageItem) -> float:
        return max(min(head.delay, delays.MAX_SECONDS) - self._held, 0) if head.delay else 0

    def _life_left(self, head: MessageItem) -> float:
        """The seconds until a message expires. Its TTL starts when its delay ends."""
        return items.seconds_left(self._tx.settings, head.ttl, self._held) + min(head.delay or 0, delays.MAX_SECONDS)

    def receive(self, message: ParsedMessage) -> None:
        try:
            self._accept(message)
        except AgentCommError as error:
            if not (isinstance(error, events.NotYet) and self._life_left(message.head) > 0):
                self.refuse(RefusedMessage(message.head, error))

    def refuse(self, message: RefusedMessage, status: str = "failed") -> None:
        """Queues a receipt for mail that is not stored. Its revision is the lowest, so any acceptance outranks it."""
        about = {"id": message.head.id, "to": message.head.to, "status": status, "generation": message.head.generation}
        outbox.queue_receipt(self._tx, self._origin, {**about, "revision": 1, "error": message.error.message})

    def _accept(self, message: ParsedMessage) -> None:
        """Stores a message, or answers a repeat of it. Every check comes before the first write."""
        tx, content, head = self._tx, message.content, message.head
        agent, expires_at = canonical_name(tx, LOCAL, message.recipient), tx.now + self._life_left(head)
        if content.address == message.recipient:
            content.address = agent
        known, self._author = queries.header(tx, content.id), self._origin
        if head.assignment or pooling.is_pool(agent):
            pool_items.check_parties(tx, self._origin, message)
        if head.assignment:
            self._author = pool_items.author(tx, self._origin, message, head.assignment, known)
            expires_at = min(expires_at, tx.now + pooling.rules().pickup_left(tx, agent, 0))
        content.from_person = content.from_person and not self._guest and self._author == self._origin
        if known and not (
            known["origin"] == self._author and pool_items.is_same_pool(known["address"], content.address)
        ):
            raise _conflict()
        found = queries.inbox_delivery(tx, content.id, agent) if known else None
        if found and not self._is_same_delivery(found, head):
            raise _conflict()
        if not found and cancels.drops(tx, self._origin, head, agent):
            return
        if message.waiting and not (known and self._needs_no_transfer(message, known, agent)):
            self._await_transfer(message, agent)
            return
        if known and not (message.waiting and known["cleaned"]) and known["digest"] != content.digest():
            raise _conflict()
        id = self._repeat(message, found, expires_at) if found else self._store(message, known, agent, expires_at)
        if message.transfer and not message.waiting:
            self._keep_transfer(message, message.transfer, id, is_new=not known)
        if not known and expires_at > tx.now:
            return
        delivery = queries.delivery(tx, id)
        if known and known["cleaned"] and delivery.status in ("queued", "held"):
            restore_text(tx, known["seq"], content)
            search_index.note_restored_text(tx)
        tick(tx, delivery)

    def _is_same_delivery(self, found: Delivery, head: MessageItem) -> bool:
        if head.assignment:
            return found.pool == self._origin or pooling.is_orphan(self._tx, found)
        return found.pool is None

    def _repeat(self, message: ParsedMessage, found: Delivery, expires_at: float) -> int:
        """Answers a message that has come before, and starts it again if its sender has. Returns its delivery's id."""
        tx, head = self._tx, message.head
        is_retry = head.generation > found.generation and found.status in DEAD and not found.cancel
        is_orphan = found.reports_to != self._origin
        if is_retry or is_orphan:
            self._check_access(message, found.agent)
        if is_orphan:
            adopt(tx, found, self._origin)
            tx.defer(pooling.rules().settle, found.message)
        is_over = bool(message.content.choices) and questions.is_closed(tx, found.message)
        attempts = 1 if head.assignment else tx.settings.max_attempts
        change(tx, found, lambda d: d.repeated(head.generation, expires_at, attempts, is_over=is_over))
        if is_retry:
            self._number(message, found)
        outbox.queue(tx, self._origin, outbox.RECEIPT, found.id)
        return found.id

    def _store(self, message: ParsedMessage, known: Row | None, agent: str, expires_at: float) -> int:
        """Stores a delivery, and its message unless that is `known`. Returns the delivery's id."""
        tx, content, head = self._tx, message.content, message.head
        space = self._check_allowed(message, agent, message.files.size if message.files and not known else 0)
        parent = queries.header(tx, content.reply_to) if content.reply_to else None
        sender, to = AgentRef(self._author, content.sender), [Destination(LOCAL, agent)]
        asked = None if head.assignment else questions.answered_by(tx, parent, sender, to)
        self._check_rate(content, counts=True)
        place = None if head.assignment else self._place(agent, head.position)
        if known:
            key = queries.sort_key(tx, known["seq"])
        else:
            key = add_message(tx, content, origin=self._author, position=head.position, guest=self._guest, space=space)
        id = add_delivery(
            *(tx, key, LOCAL, agent, expires_at),
            origin=self._origin,
            generation=head.generation,
            place=place,
            delay=self._delay_left(head),
            pool=self._origin if head.assignment else None,
        )
        if head.assignment:
            self._number(message, queries.delivery(tx, id))
        if asked:
            questions.record_answer(tx, asked, key.seq)
        if parent and pooling.is_pool(parent["address"]):
            tx.defer(pooling.rules().settle, parent["seq"])
        return id

    def _number(self, message: ParsedMessage, delivery: Delivery) -> None:
        if assignment := message.head.assignment:
            change(self._tx, delivery, lambda d: d.number(self._tx.now, assignment.attempt))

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
        tx, transfer, seconds = self._tx, message.transfer, self._life_left(message.head)
        assert transfer is not None
        row = tx.row(store.INCOMING, self._origin, transfer.id, "")
        first = row and json.loads(tx.value(store.FIRST_WAITING_ITEM, row["seq"]))
        if first and (first["id"], items.transfer_of(first)) != (message.head.id, transfer):
            raise _conflict()
        if not (row and tx.row(store.IS_WAITING, row["seq"], agent)):
            self._check_allowed(message, agent, 0 if row else transfer.size)
            self._check_rate(message.content, counts=False)
        if seconds <= 0:
            self.refuse(RefusedMessage(message.head, AgentCommError(_TOO_LATE)), "expired")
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
        sent = tx.now - self._held, uptime.stamp(tx.uptime, -self._held)
        tx.execute(store.WAIT_FOR_TRANSFER, seq, agent, message.waiting, *sent)

    def _keep_transfer(self, message: ParsedMessage, transfer: TransferRef, delivery: int, *, is_new: bool) -> None:
        """Gives a stored message the files that have come for it, unless it has them or has no text."""
        stored = queries.delivery(self._tx, delivery)
        sizes = transfer.size, transfer.head_size
        transfers.note_received(self._tx, stored.message, transfer.id, *sizes, transfer.head_sha256)
        is_waiting = stored.status in ("queued", "held")
        if message.files and (is_new or (is_waiting and not queries.has_text(self._tx, stored.message))):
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
        # A task of this node's own was counted when it was sent.
        if self._author:
            rate_limits.check(self._tx, self._author, c.sender, urgent=c.is_urgent, reply_to=c.reply_to, counts=counts)

    def _check_access(self, message: ParsedMessage, agent: str) -> None:
        content, sender = message.content, AgentRef(self._author, message.content.sender)
        if message.head.assignment:
            pool_items.check_worker(self._tx, agent, self._origin, sender, content.address)
            return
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
        size = content.size + len(content.metadata or "") + ROW_BYTES + more_bytes
        limit = self._tx.settings.limits.origin_bytes
        if self._unread_bytes + self._added_bytes + size > limit:
            cause = f"The destination keeps at most {limit:,} bytes of a guest's unread mail."
            raise LimitExceeded(cause, "origin_bytes", "Wait")
        self._added_bytes += size

    @cached_property
    def _unread_bytes(self) -> float:
        return float(self._tx.value(store.UNREAD_BYTES, ROW_BYTES, self._origin))


def _conflict() -> AgentCommError:
    return AgentCommError("The destination already has a different message with this id.", code="conflict")
