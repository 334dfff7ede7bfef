"""The event by which a worker's node tells the senders' nodes its last step, which node/mail/steps.py keeps.

The rules:
- Steps pass only between members, and go only to a node that is online. So a hub collects none for one that sleeps.
- Each event replaces the one before it, which is dropped if it is still queued. The highest revision counts.
- A step is repeated while it holds, so that the other node can let it lapse when this one falls silent.
- A node is believed only about mail that was sent to that agent from here, and a handoff that the agent has.
  Its step on a pool's task is kept too, and shown only while that agent holds the task.
"""

from typing import NamedTuple

import msgspec

from agent_comm.crypto.encoding import Json
from agent_comm.crypto.schema import Integer, Number, Text, convert
from agent_comm.node import names, release
from agent_comm.node.agents.activity import ACTIVITIES
from agent_comm.node.agents.directory import Directory, Peer, canonical_name
from agent_comm.node.agents.store import HAS_WORK, IS_MEMBER_NODE
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import store
from agent_comm.node.mail import steps
from agent_comm.node.mail.steps import Step
from agent_comm.node.mail.store import STEP
from agent_comm.node.mesh import events
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

KIND = "worker.step"
# A node hears of one conversation no more often than this, and of a step that lasts no less often than that.
PAUSE_SECONDS = 2.0
REPEAT_SECONDS = steps.LIFETIME_SECONDS / 3


class _Event(msgspec.Struct):
    agent: Text
    conversation: Text
    revision: Integer
    message: Text | None = None
    activity: Text | None = None
    step: Text = ""
    elapsed: Number = 0
    """For how long the step had lasted when the event was queued."""
    age: Number = 0


class _Key(NamedTuple):
    node: str
    agent: str
    conversation: str


class StepSender:
    """Queues the events that are due. A relay that starts anew has told nobody anything, and so tells all."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._told: dict[_Key, tuple[Step, float]] = {}
        self._revision = 0

    def run(self, now: float) -> None:
        """`now` is on a steady timer. It takes the write lock only if there is something to say."""
        with self._spool.read() as db:
            due = self._due(db, now)
        if not due:
            return
        with self._spool.write() as tx:
            for key, step in due.items():
                self._post(tx, key.node, step)
        self._told = {key: told for key, told in self._told.items() if key not in due}
        self._told |= {key: (step, now) for key, step in due.items() if not step.is_empty}

    def _due(self, db: Snapshot, now: float) -> dict[_Key, Step]:
        current = {_Key(node, *step[:2]): step for step in steps.local(db) for node in step.readers.split()}
        if not (current or self._told) or db.meta("role") == "guest":
            return {}
        directory = Directory(db)
        listening = {id for id, peer in directory.peers.items() if _listens(directory, peer)}
        self._told = {key: told for key, told in self._told.items() if key.node in listening}
        ended = {key: Step(step.agent, step.conversation, step.message_id) for key, (step, _) in self._told.items()}

        def is_due(key: _Key, step: Step) -> bool:
            if key not in self._told:
                return key.node in listening
            last, at = self._told[key]
            return now - at >= (REPEAT_SECONDS if step == last else PAUSE_SECONDS)

        return {key: step for key, step in (ended | current).items() if is_due(key, step)}

    def _post(self, tx: Transaction, node: str, step: Step) -> None:
        # The revision is tied to the clock, so that it goes on rising after a restart or a restore.
        self._revision = max(self._revision + 1, int(tx.now * 1000))
        elapsed = 0 if step.is_empty else round(max(tx.now - step.began_at, 0), 3)
        data = {"agent": step.agent, "conversation": step.conversation, "message": step.message_id}
        said = {"revision": self._revision, "activity": step.activity, "step": step.text, "elapsed": elapsed}
        stream = f"step {step.agent} {step.conversation}"
        tx.execute(store.DROP_QUEUED_EVENTS, node, stream)
        events.post(tx, node, KIND, data | said, stream=stream, seconds=steps.LIFETIME_SECONDS, since=tx.now)


def _listens(directory: Directory, peer: Peer) -> bool:
    return peer.member and peer.supports(release.WORKERS) and directory.may_be_online(peer)


def _receive(tx: Transaction, origin: str, _: str, data: Json) -> None:
    given = convert(data, _Event)
    agent, conversation = canonical_name(tx, origin, names.canonical(given.agent)), given.conversation
    message = given.message if tx.row(store.WAS_SENT_TO, given.message, conversation, origin, agent) else None
    if not (tx.row(IS_MEMBER_NODE, origin) and (message or tx.row(HAS_WORK, conversation, origin, agent))):
        raise AgentCommError("That agent has no mail or handoff of this node in that conversation.", code="not_allowed")
    # One that has lapsed no longer counts, so a sender whose clock was set back is heard again.
    last = tx.row(STEP, origin, agent, conversation)
    if last and steps.holds(tx, last) and last["revision"] >= given.revision:
        return
    activity = next((known for known in ACTIVITIES if known == given.activity), None)
    said_at = tx.now - given.age
    step = Step(agent, conversation, message, activity, steps.one_line(given.step), said_at - given.elapsed)
    steps.save(tx, origin, step, given.revision, said_at)


# An event is never queued behind another of its stream, so none waits for a record of the one before.
HANDLERS = {KIND: events.Handler(_receive, repeatable=True)}
