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

    @property
    def is_asking(self) -> bool:
        """Whether the next line answers a question."""
        return self._asked_at is not None

    def news(self) -> list[Message]:
        """What to show now: the agent's new mail and the node's notices about this chat, then the current question.

        Questions take turns, and the current one is repeated after other mail. So a line always answers the message
        that stands last on the screen.
        """
        mail_store.expire_due(self._spool)
        with self._spool.read() as db:
            rows = db.rows(store.UNREAD_FROM, self._person, self._seen, *self._other, _BATCH)
            found = [queries.load(Directory(db), queries.delivery(db, id)) for (id,) in rows]
        self._seen = rows[-1][0] if rows else self._seen
        self._questions += [message for message in found if message.choices]
        mail = [m for m in found if not m.choices and (not m.notice or m.conversation_id in self._conversations)]
        return mail + self._questions[:1] if mail or self._asked_at is None else []

    def shown(self, message: Message) -> None:
        """Marks a message from `news` as read or, if it is a question, as the one that the next line answers."""
        if not message.choices:
            inbox.mark_shown(self._spool, self._person, [message.id])
        elif self._asked_at is None:
            self._asked_at = self._spool.clock()
        if not message.notice:
            self._conversation, self._reply_to = message.conversation_id, None if message.choices else message.id
            self._conversations.add(message.conversation_id)

    def closed_question(self) -> str | None:
        """Why the current question takes no answer any more, if so. The next one then becomes current."""
        if self._asked_at is None:
            return None
        with self._spool.read() as db:
            report = questions.report(Directory(db), self._questions[0].id)
        if report is None or report["state"] == "open":
            return None
        self._drop_question()
        return questions.ending(report)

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
