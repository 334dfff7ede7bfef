"""What a list shows of a handoff. It is stored with each event, so that listing replays no log."""

import contextlib
import json
from dataclasses import dataclass

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import store
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

_BACKFILL_BATCH = 200


@dataclass(frozen=True, slots=True)
class Summary:
    state: str
    creator: AgentRef
    owner: AgentRef | None
    candidates: list[AgentRef]
    objective: str
    authors: list[AgentRef]
    """Those who have written the objective."""
    readers: list[str]
    """The local agents that it has named."""
    due_at: float | None
    named_leader: str | None

    @classmethod
    def of(cls, log: Log[Handoff]) -> "Summary":
        state = log.state
        return cls(
            state=state.state,
            creator=state.creator,
            owner=state.owner,
            candidates=state.candidates,
            objective=state.baton.get("objective", ""),
            authors=list(dict.fromkeys(event.by for event in log.events if "objective" in event.baton)),
            readers=[ref.agent for ref in state.agents() if ref.node == LOCAL],
            due_at=state.due_at,
            named_leader=log.named_leader,
        )

    def stored(self) -> str:
        return dumps({name: getattr(self, name) for name in self.__slots__})

    @classmethod
    def from_stored(cls, text: str) -> "Summary":
        own = json.loads(text)
        own |= {name: own[name] and AgentRef(*own[name]) for name in ("creator", "owner")}
        own |= {name: [AgentRef(*ref) for ref in own[name]] for name in ("candidates", "authors")}
        return cls(**own)


@dataclass(frozen=True, slots=True)
class Listed:
    """A summary, with what this node knows of the log besides its events."""

    id: str
    summary: Summary
    next_leader: str | None
    ended: str | None
    is_pending: bool
    is_refused: bool
    """Whether the access rules of the agent that lists it refused its offer."""


def save(tx: Transaction, log: Log[Handoff]) -> None:
    """Call it whenever a handoff's events have changed."""
    announce_at = log.state.due_at if log.state.is_under_way else None
    tx.execute(store.SET_SUMMARY, log.id, Summary.of(log).stored(), announce_at, log.state.deadline_event)


def backfill(spool: Spool) -> None:
    """Summarises the handoffs that an earlier release stored. A spool that is busy or full is left for another time."""
    with spool.read() as db:
        missing = [id for (id,) in db.rows(store.UNSUMMARISED)]
    with contextlib.suppress(AgentCommError):
        for start in range(0, len(missing), _BACKFILL_BATCH):
            with spool.write(blocking=False) as tx:
                for log in store.handoffs_among(tx, missing[start : start + _BACKFILL_BATCH]):
                    save(tx, log)


def listed(db: Snapshot, viewer: str | None, state: str | None, latest: int) -> list[Listed]:
    """The handoffs that name a local agent and have a state, if those are given, newest first.

    It looks among the `latest` that have changed, or among all if that is -1.
    """
    found = []
    for id, leader, ended, stored, is_pending, is_refused in db.rows(store.SUMMARIES, viewer, state, latest):
        summary = Summary.from_stored(stored) if stored else Summary.of(*store.handoffs_among(db, [id]))
        if (viewer is None or viewer in summary.readers) and state in (None, summary.state):
            next_leader = None if summary.named_leader == leader else summary.named_leader
            found.append(Listed(id, summary, next_leader, ended, bool(is_pending and not ended), bool(is_refused)))
    return found
