"""A person's chat with one agent: which mail it shows, and what a typed line replies to. No terminal I/O."""

from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import messages, queries, questions, routing
from agent_comm.node.mail import store as mail_store
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Sent
from agent_comm.node.person import inbox, store, writing
from agent_comm.node.spool.database import Spool

# A line that ends sooner than this after a question appeared was typed before it could be read.
READING_SECONDS = 1.0
_BATCH = 100
_CLOSED = {
    "answered": "The question was answered elsewhere.",
    "withdrawn": "The question was withdrawn.",
    "expired": "The question has expired.",
}


class Chat:
    """A line answers the current question, if there is one. Otherwise it replies to the last message shown."""

    def __init__(self, spool: Spool, person: str | None, to: str, conversation: str | None = None) -> None:
        self._spool = spool
        with spool.read() as db:
            directory, address = Directory(db), routing.normalise(to)
            self._person = persons.chosen(db, person)
            if not routing.names_one(address):
                raise InvalidInput(f"A chat is with one agent, and {quote(to)} is not one. See: agent-comm agents")
            target = routing.resolve_one(directory, address)
            self._other = AgentRef(target.node, target.agent)
            self.address = directory.full_address(*self._other)
        self.warning = target.warning
        self._conversation = conversation and messages.checked_id(conversation, "The conversation id")
        self._conversations = {self._conversation}
        self._reply_to: str | None = None
        self._seen = 0
        self._questions: list[Message] = []
        self._asked_at: float | None = None

    def news(self) -> list[Message]:
        """The unread mail from the agent, and the node's notices about this chat, that have not been returned yet."""
        mail_store.expire_due(self._spool)
        with self._spool.read() as db:
            rows = db.rows(store.UNREAD_FROM, self._person, self._seen, *self._other, _BATCH)
            found = [queries.load(Directory(db), queries.delivery(db, id)) for (id,) in rows]
        self._seen = rows[-1][0] if rows else self._seen
        return [message for message in found if not message.notice or message.conversation_id in self._conversations]

    def shown(self, message: Message) -> None:
        """Marks a message from `news` as read, or keeps it for an answer if it is a question."""
        if message.choices:
            self._questions.append(message)
        else:
            with self._spool.write() as tx:
                delivery = queries.inbox_delivery(tx, message.id, self._person)
                inbox.acknowledge(tx, self._person, [delivery.id] if delivery else [])
        if not message.notice:
            self._conversation, self._reply_to = message.conversation_id, None if message.choices else message.id
            self._conversations.add(message.conversation_id)

    def closed_question(self) -> str | None:
        """Why the current question takes no answer any more, if so. The next one then becomes current."""
        if self._asked_at is None:
            return None
        with self._spool.read() as db:
            report = questions.report(Directory(db), self._questions[0].id) or {"state": "expired", "reason": None}
        if report["state"] == "open":
            return None
        self._drop_question()
        return f"{_CLOSED[report['state']]} {report['reason'] or ''}".rstrip()

    def next_question(self) -> Message | None:
        """Makes the oldest waiting question current and returns it, unless one is current already."""
        if self._asked_at is not None or not self._questions:
            return None
        self._asked_at = self._spool.clock()
        return self._questions[0]

    def say(self, text: str) -> Sent:
        if self._asked_at is None:
            draft = Draft(self.address, text, reply_to=self._reply_to, conversation_id=self._conversation)
            sent = writing.send(self._spool, self._person, draft)
            self._conversation = self._conversation or sent.id
            self._conversations.add(self._conversation)
            return sent
        if abs(self._spool.clock() - self._asked_at) < READING_SECONDS:
            cause = "A question came while you typed, so that line was not sent."
            raise AgentCommError(f"{cause} Answer the question first.", code="not_confirmed")
        sent = writing.answer(self._spool, self._questions[0].id, text, self._person)
        self._drop_question()
        return sent

    def _drop_question(self) -> None:
        del self._questions[0]
        self._asked_at = None
