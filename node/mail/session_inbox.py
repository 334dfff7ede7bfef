"""The part of a worker's mail that one of its sessions reaches through its tools.

The rules:
- A session reads and writes only in its own conversation, and reads nothing from a sender who may not start the worker.
- It is not handed what the bridge must act on: a pool's tasks, and its handoff's notices and files.
- It settles only the mail that it was handed. The mail of its prompt is the bridge's.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice

from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import follow_ups, inbox, messages, queries, request_reply, steps, store
from agent_comm.node.mail.delivery import Delivery, addressed
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.spool.database import Snapshot, Spool

# A session looks at this many of the messages that wait in its conversation, and remembers as many that it was handed.
_MAX_MESSAGES = 1000

_Test = Callable[[Snapshot, Delivery], bool]


@dataclass(frozen=True)
class SessionInbox:
    spool: Spool
    agent: str
    """Its canonical name."""
    conversation: str
    _handed: dict[str, int] = field(default_factory=dict)
    """The attempt at which each message was handed to this session, oldest first."""

    def _waiting(self, db: Snapshot) -> Iterator[Delivery]:
        may_start = cache(partial(access.may_start_worker, db, self.agent))
        for delivery in queries.ready(db, self.agent, _MAX_MESSAGES, queries.Among([self.conversation], inside=True)):
            if may_start(AgentRef(delivery.origin, delivery.sender)) and not _is_for_bridge(db, delivery):
                yield delivery

    def count_waiting(self) -> int:
        with self.spool.read() as db:
            return sum(1 for _ in self._waiting(db))

    def take(self, limit: int, fits: Callable[[Message], bool] | None = None) -> list[Message]:
        """Leases waiting mail, as `inbox.poll` does."""
        return self._lease(lambda db, delivery: True, limit, fits)

    def take_reply(self, id: str) -> Message | None:
        """Leases the reply to a message of this session if it has come, and raises NoReply if none can."""
        with self.spool.read() as db:
            asked, sent = queries.header(db, id), queries.deliveries(db, id)
        if asked is None:
            raise messages.unknown_message(id)

        def is_reply(db: Snapshot, delivery: Delivery) -> bool:
            answered = queries.header_by_seq(db, delivery.message)["reply_to"]
            is_recipient = any(each.is_for(delivery.origin, delivery.sender) for each in sent)
            if asked["is_question"]:
                return is_recipient and answered == id
            # The conversation is older than the message, so of its other mail only what a recipient wrote since counts.
            goes_on = answered is None and is_recipient and delivery.message > asked["seq"]
            return not delivery.notice and (answered == id or goes_on)

        if taken := self._lease(is_reply, 1, None):
            return taken[0]
        request_reply.check_answerable(id, [each.status for each in addressed(sent)])
        return None

    def _lease(self, is_wanted: _Test, limit: int, fits: Callable[[Message], bool] | None) -> list[Message]:
        def wanted(db: Snapshot) -> list[Delivery]:
            return list(islice((each for each in self._waiting(db) if is_wanted(db, each)), limit))

        # This ends the leases and TTLs that have run out.
        inbox.has_mail(self.spool, self.agent)
        with self.spool.read() as db:
            if not wanted(db):
                return []
        taken = []
        with self.spool.write() as tx:
            for delivery in wanted(tx):
                message = queries.load(Directory(tx), delivery)
                if fits and not fits(message):
                    break
                if store.change(tx, delivery, lambda d: d.lease(tx.now, tx.settings.lease_seconds)):
                    taken.append(replace(message, attempt=delivery.attempt))
                    self._handed[message.id] = delivery.attempt
            for id in list(self._handed)[:-_MAX_MESSAGES]:
                self._handed.pop(id, None)
        return taken

    def check_handed(self, id: str) -> None:
        """Raises unless this session was the last to lease a message."""
        with self.spool.read() as db:
            delivery = queries.inbox_delivery(db, id := messages.checked_id(id), self.agent)
        if delivery is None or delivery.attempt != self._handed.get(id):
            cause = f"The message {quote(id)} is not one that comm_poll has handed you."
            raise _refusal(f"{cause} The mail in a prompt is acknowledged for you when your turn ends, so go on.")

    def release(self, held: Sequence[Message]) -> None:
        """Gives back messages that never reached the model."""
        for message in held:
            self._handed.pop(message.id, None)
        inbox.release(self.spool, self.agent, held)

    def can_read(self, id: str) -> bool:
        with self.spool.read() as db:
            header = queries.header(db, id := messages.checked_id(id))
            if header is None or header["conversation_id"] != self.conversation:
                return False
            sender = AgentRef(header["origin"], header["sender"])
            if sender == (LOCAL, self.agent):
                return True
            delivery = queries.inbox_delivery(db, id, self.agent)
            is_own = delivery is not None and delivery.is_for(LOCAL, self.agent)
            return is_own and access.may_start_worker(db, self.agent, sender)

    def check_conversation(self, id: str) -> None:
        if messages.checked_id(id, "The conversation id") != self.conversation:
            raise _refusal(f"This session has only the conversation {quote(self.conversation)}, not {quote(id)}.")

    def placed(self, draft: Draft) -> Draft:
        """A draft in this conversation, so that its answer comes back to this session."""
        self.check_conversation(draft.conversation_id or self.conversation)
        if draft.reply_to:
            self._check_reply(messages.checked_id(draft.reply_to, "reply_to"))
        return replace(draft, conversation_id=self.conversation)

    def _check_reply(self, id: str) -> None:
        if not self.can_read(id):
            raise _refusal(f"The message {quote(id)} is not in this session's conversation. Leave out reply_to.")
        with self.spool.read() as db:
            delivery = queries.inbox_delivery(db, id, self.agent)
            is_question = delivery is not None and queries.header_by_seq(db, delivery.message)["is_question"]
        # A question takes one answer, and the bridge's would then be refused.
        if delivery and is_question and delivery.status == "leased" and delivery.attempt != self._handed.get(id):
            raise _refusal("Your final answer is sent as the answer to that question. To say more, leave out reply_to.")

    def has_turn(self) -> bool:
        """Whether the bridge is running a turn in this conversation."""
        with self.spool.read() as db:
            return bool(steps.of_conversation(db, [AgentRef(LOCAL, self.agent)], self.conversation).get("activity"))


def _is_for_bridge(db: Snapshot, delivery: Delivery) -> bool:
    return delivery.pool is not None or follow_ups.is_part_of_handoff(queries.load(Directory(db), delivery))


def _refusal(text: str) -> AgentCommError:
    return AgentCommError(text, code="not_allowed")
