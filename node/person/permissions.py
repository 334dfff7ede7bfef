"""Permission requests: a program asks a person whether an agent may do something, and waits for the answer.

The rules:
- Only the recorded answer to the request allows, if the person who was asked wrote it and it is exactly `Allow`.
  Any other text of theirs denies. Everything else is no decision, and the caller says what follows from that.
- A request goes out under the agent's name, but its answer is the program's. mail/questions.py acknowledges it in
  the commit that stores it, so it wakes nobody and no poll returns it.
- A request is withdrawn when its wait ends, after which an answer is refused. The program holds a liveness lock
  meanwhile, so that `withdraw_abandoned` can do that for one that was killed.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from agent_comm.node import liveness
from agent_comm.node.agents import persons, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox, queries, questions
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.routing import Destination, Recipients
from agent_comm.node.mail.send import Submission
from agent_comm.node.person import actions, store
from agent_comm.node.person.actions import Action
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

ALLOW, DENY = "Allow", "Deny"
# For each agent
MAX_OPEN = 20
MAX_REASON_CHARACTERS = 4000
# A relay that restarts is back within this time.
RELAY_GRACE_SECONDS = 60.0

_STOPPED = "The agent is no longer waiting for an answer."
_TIMED_OUT = "No answer came in time."
_NO_RELAY = "The relay of the agent's node is not running."
_NO_PERSON = "The person who was asked is no longer in the mesh."
_NOT_FROM_PERSON = "The answer was not marked as the person's own."
_SAID = ", and said: "

# Called about once a second. It returns why the answer is no longer needed, in a line for the person, or None.
Ended = Callable[[], str | None]


@dataclass(frozen=True)
class Outcome:
    decision: Literal["allow", "deny"] | None
    reason: str = ""
    """For a denial, what to tell the model. Without a decision, why there is none."""

    @property
    def words(self) -> str:
        """What the person wrote with a denial, if anything."""
        return self.reason.partition(_SAID)[2] if self.decision == "deny" else ""


def ask(spool: Spool, agent: str, person: AgentRef, action: Action, seconds: float, ended: Ended) -> Outcome:
    """Asks the person, and waits for at most `seconds`. Raises if the request cannot be sent."""
    with inbox.bell(spool, agent) as bell, contextlib.closing(Request(spool, agent, person, action, seconds)) as asked:
        while not (outcome := asked.outcome(ended)):
            bell.wait()
        return outcome


async def ask_async(
    spool: Spool,
    agent: str,
    person: AgentRef,
    action: Action,
    seconds: float,
    ended: Ended = lambda: None,
    *,
    conversation: str | None = None,
) -> Outcome:
    """As `ask`, for asyncio. Cancelling it withdraws the request. `ended` is called in another thread.

    The request starts a conversation of its own, unless it is given one.
    """
    import asyncio

    with inbox.bell(spool, agent) as bell:
        sending = asyncio.ensure_future(asyncio.to_thread(Request, spool, agent, person, action, seconds, conversation))
        try:
            asked = await asyncio.shield(sending)
            while not (outcome := await asyncio.to_thread(asked.outcome, ended)):
                await bell.wait_async()
            return outcome
        finally:
            await asyncio.to_thread((await sending).close)


class Request:
    """One request, which is sent as it is made. Closing it withdraws it, unless it has been answered."""

    def __init__(
        self,
        spool: Spool,
        agent: str,
        person: AgentRef,
        action: Action,
        seconds: float,
        conversation: str | None = None,
    ) -> None:
        self._spool, self._person = spool, person
        self._relay_stopped_at = math.inf
        with contextlib.ExitStack() as undo:
            with spool.write() as tx:
                self._agent = registry.ensure_registered(tx, agent, implicit=True)
                if tx.value(store.COUNT_PERMISSION_REQUESTS, self._agent) >= MAX_OPEN:
                    cause = f"{MAX_OPEN} permission requests of {self._agent} are open already."
                    raise AgentCommError(cause, code="limit_exceeded")
                address = Directory(tx).full_address(LOCAL, self._agent)
                draft = Draft(
                    Directory(tx).full_address(*person),
                    actions.body(action, address),
                    subject=actions.subject(action),
                    payload_data={"permission": actions.facts(action, address)},
                    conversation_id=conversation,
                    choices=(ALLOW, DENY),
                    ttl_hours=seconds / 3600,
                    priority="high",
                    quiet=True,
                )
                self.id = _send(tx, self._agent, person, draft)
                tx.execute(store.ADD_PERMISSION_REQUEST, self.id)
                self._lock = undo.enter_context(contextlib.closing(liveness.LivenessLock(tx.home, _waiter(self.id))))
            undo.pop_all()

    def outcome(self, ended: Ended) -> Outcome | None:
        """Looks once, and returns None while the request is open. An answer does not count once `ended` says so."""
        if reason := ended():
            questions.withdraw(self._spool, self._agent, self.id, reason)
            return Outcome(None, reason)
        with self._spool.read() as db:
            if closed := self._closed(db):
                return closed
            if not (reason := self._why_over(db)):
                return None
        questions.withdraw(self._spool, self._agent, self.id, reason)
        # An answer may have come just before the withdrawal.
        with self._spool.read() as db:
            return self._closed(db)

    def _closed(self, db: Snapshot) -> Outcome | None:
        if (row := db.row(store.PERMISSION_ANSWER, self.id)) is None:
            return None
        if row["reason"]:
            return Outcome(None, row["reason"])
        if not row["from_person"] or AgentRef(row["origin"], row["sender"]) != self._person:
            return Outcome(None, _NOT_FROM_PERSON)
        if row["body"] == ALLOW:
            return Outcome("allow")
        who, words = Directory(db).full_address(*self._person), row["body"] or ""
        if len(words) > MAX_REASON_CHARACTERS:
            words = f"{words[:MAX_REASON_CHARACTERS]}… (cut)"
        said = "." if words.strip() in ("", DENY) else _SAID + words
        return Outcome("deny", f"The user ({who}) denied this{said}")

    def _why_over(self, db: Snapshot) -> str | None:
        """Why no answer can come any more, or None if one can."""
        directory, (delivery,) = Directory(db), queries.deliveries(db, self.id)
        if delivery.status == "failed":
            cause = " ".join((delivery.last_error or "").split()) or "It could not be delivered."
            return cause[: questions.MAX_REASON_CHARACTERS]
        if delivery.status == "expired" or delivery.expires_at <= db.now:
            return _TIMED_OUT
        if self._person not in persons.of_mesh(directory):
            return _NO_PERSON
        is_cut_off = self._person.node and not directory.relay_running
        self._relay_stopped_at = min(self._relay_stopped_at, db.now) if is_cut_off else math.inf
        return _NO_RELAY if db.now - self._relay_stopped_at >= RELAY_GRACE_SECONDS else None

    def close(self) -> None:
        # A busy spool must not cost the caller its answer, and `withdraw_abandoned` does the same later.
        with contextlib.closing(self._lock), contextlib.suppress(AgentCommError):
            _forget(self._spool, self._agent, self.id)


def tell_stuck(spool: Spool, agent: str, person: AgentRef, cause: str) -> None:
    """Tells the person that an agent waits at a prompt which cannot be made a request. `cause` is our own text."""
    with spool.write() as tx:
        name = registry.ensure_registered(tx, agent, implicit=True)
        body = f"This agent waits at a prompt that can only be answered at its keyboard. {cause}"
        draft = Draft(Directory(tx).full_address(*person), body, subject="Waiting at the keyboard", quiet=True)
        _send(tx, name, person, draft)


def _send(tx: Transaction, agent: str, person: AgentRef, draft: Draft) -> str:
    """Sends to this very person, whatever their address may have come to mean, and returns the message's id."""
    directory = Directory(tx)
    if person not in persons.of_mesh(directory):
        raise AgentCommError(f"{draft.to} is no longer a person in this mesh.", code="unknown_person")
    if person.node and not directory.relay_running:
        cause = f"{draft.to} cannot be asked, since this node's relay is not running."
        raise AgentCommError(f"{cause} {liveness.serve_hint(tx.home)}", code="unreachable")
    return Submission(tx, forward=False).accept(agent, draft, Recipients([Destination(*person)])).id


def withdraw_abandoned(spool: Spool) -> None:
    """Withdraws the requests whose program has died. It takes the write lock only if there are any."""
    with spool.read() as db:
        waiting = db.rows(store.PERMISSION_REQUESTS)
    for agent, id in waiting:
        if not liveness.is_live(spool.home, _waiter(id)):
            _forget(spool, agent, id)


def _forget(spool: Spool, agent: str, id: str) -> None:
    # In this order, or an answer between the two would reach the agent's inbox.
    questions.withdraw(spool, agent, id, _STOPPED)
    with spool.write() as tx:
        tx.execute(store.DROP_PERMISSION_REQUEST, id)


def _waiter(id: str) -> str:
    return f"permission:{id}"
