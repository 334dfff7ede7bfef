"""Telling local agents, once for each deadline, that it has passed. Every node does so by its own clock."""

from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.team import deadlines, notices, permissions, screening, store
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

_BATCH = 100


def announce(spool: Spool) -> None:
    """Sends the notices that are due. It takes the write lock only if there are any."""
    while True:
        with spool.read() as db:
            if not db.row(store.PASSED_DEADLINES, db.now, 1):
                return
        with spool.write() as tx:
            for log in store.handoffs_among(tx, [id for (id,) in tx.rows(store.PASSED_DEADLINES, tx.now, _BATCH)]):
                tx.execute(store.SET_ANNOUNCED, log.state.deadline_event, log.id)
                _tell(tx, log)


def _tell(tx: Transaction, log: Log[Handoff]) -> None:
    directory = Directory(tx)
    # A pending command may have handed the work in, or moved the deadline.
    state = permissions.expected_state(directory, log)
    if log.ended or not deadlines.is_overdue(state.state, state.due_at, tx.now):
        return
    owner = log.state.owner
    standing = f"{directory.full_address(*owner)} has not submitted it" if owner else "nobody has accepted it"
    passed = f"Its deadline passed {deadlines.in_words(state.state, state.due_at, tx.now)}"
    advice = dict.fromkeys(state.candidates, "It is still on offer to you.")
    if state.owner and not permissions.rivals(tx, log, state.owner):
        advice[state.owner] = "It is still yours: submit it, or say what holds it up."
    advice[state.creator] = "Update it with a later deadline, reassign it or cancel it."
    # The creator chose the moment, so the notice wakes and reaches only those whom its own mail would.
    guest = state.creator.node != LOCAL and trust.tier(tx, *state.creator) == trust.GUEST
    for ref, words in advice.items():
        if ref.node == LOCAL and not screening.denies(directory, ref.agent, state.creator):
            known = f", and as far as this node knows {standing}" * (ref == state.creator)
            notices.send(tx, log, ref.agent, "overdue", f"{passed}{known}. {words}", guest=guest)
