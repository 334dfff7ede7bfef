"""What an agent has in hand, for a model whose conversation starts, resumes or has been compacted.

Clients give the text to the model as the user's own words. So it holds the agent's address, counts, and ids in the
form that this program generates, and nothing that another agent chose. Making it writes nothing.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agent_comm.crypto.encoding import Json
from agent_comm.node import names
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import queries
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.team import deadlines, permissions, screening, store
from agent_comm.node.team.handoff_state import FINISHED, Handoff
from agent_comm.node.team.space_state import Space

MAX_BYTES = 600
MAX_IDS = 5
# No index has the senders, so questions are looked for among this many of the newest messages.
MAX_SCANNED = 50_000
# An id that a sender chose is not shown. Ids to show are looked for among this many messages of a section.
_MAX_CANDIDATES = 100

_MESSAGE_ID = re.compile("msg_[0-9]{8}_[0-9]{6}_[0-9a-f]{16}")
_SPACE_ID = re.compile("sp_[0-9a-f]{16}")
_HANDOFF_ID = re.compile("ho_[0-9a-f]{16}")


class _Section(NamedTuple):
    label: str
    short_label: str  # for when the address leaves little room
    id_form: re.Pattern[str]


_SECTIONS = {
    "waiting": _Section("Mail to read with comm_poll", "comm_poll", _MESSAGE_ID),
    "unacknowledged": _Section("Mail you polled and have not acknowledged", "unacked", _MESSAGE_ID),
    "questions": _Section("Mail you sent that has no reply yet", "asked", _MESSAGE_ID),
    "spaces": _Section("Spaces you are in", "spaces", _SPACE_ID),
    "invitations": _Section("Spaces you are invited to", "invited", _SPACE_ID),
    "handoffs_owned": _Section("Handoffs you own", "owned", _HANDOFF_ID),
    "handoffs_offered": _Section("Handoffs offered to you", "offered", _HANDOFF_ID),
    "handoffs_to_review": _Section("Handoffs for you to review", "review", _HANDOFF_ID),
    "handoffs_undecided": _Section("Handoffs you accepted that are not yours yet", "not yours yet", _HANDOFF_ID),
    "handoffs_overdue": _Section("Handoffs past their deadline", "overdue", _HANDOFF_ID),
}


def facts(spool: Spool, agent: str) -> Json:
    """The address, and a `count` and the first `ids` for each section. `questions` may also be marked `at_least`."""
    with spool.read() as db:
        name = registry.registered_name(db, agent)
        found: Json = {"address": Directory(db).full_address(LOCAL, name)}
        unscanned = db.value(store.NTH_NEWEST_MESSAGE, MAX_SCANNED)
        for key, seqs in _mail(db, name, unscanned or 0).items():
            ids = [queries.header_by_seq(db, seq)["id"] for seq in seqs[:_MAX_CANDIDATES]]
            found[key] = _section(key, len(seqs), ids)
        if unscanned:
            found["questions"]["at_least"] = True
        return found | {key: _section(key, len(ids), ids) for key, ids in _teamwork(db, name).items()}


def _section(key: str, count: int, ids: list[str]) -> Json:
    return {"count": count, "ids": [id for id in ids if _SECTIONS[key].id_form.fullmatch(id)][:MAX_IDS]}


def _mail(db: Snapshot, name: str, after: int) -> dict[str, list[int]]:
    """The `seq`s of the messages in each section. One whose lease has lapsed counts as the next poll will find it."""
    leased = db.rows(store.LEASED_MAIL, name, db.now)
    returning = [row["message"] for row in leased if not row["held"] and row["returns"]]
    return {
        "waiting": returning + [row[0] for row in db.rows(store.QUEUED_MAIL, name, db.now)],
        "unacknowledged": [row["message"] for row in leased if row["held"]],
        "questions": [row[0] for row in db.rows(store.OPEN_QUESTIONS, name, db.now, after)],
    }


def _teamwork(db: Snapshot, name: str) -> dict[str, list[str]]:
    """The ids of the spaces and handoffs in each section, newest first."""
    me = AgentRef(LOCAL, name)
    spaces, handoffs = (
        [log for log in store.naming(db, kind, name)[::-1] if not screening.is_withheld(db, log, name)]
        for kind in (Space, Handoff)
    )
    handoffs = [log for log in handoffs if log.state.state not in FINISHED]
    undecided = [log.id for log in handoffs if log.state.candidates and permissions.rivals(db, log, me)]
    overdue = [log for log in handoffs if deadlines.is_overdue(log.state.state, log.state.due_at, db.now)]
    return {
        "spaces": [log.id for log in spaces if me in log.state.members],
        "invitations": [log.id for log in spaces if me in log.state.invited and log.state.members],
        "handoffs_owned": [log.id for log in handoffs if log.state.owner == me and log.id not in undecided],
        "handoffs_offered": [log.id for log in handoffs if me in log.state.candidates and log.id not in undecided],
        "handoffs_to_review": [log.id for log in handoffs if (log.state.creator, log.state.state) == (me, "submitted")],
        "handoffs_undecided": undecided,
        "handoffs_overdue": [log.id for log in overdue if me in (log.state.creator, log.state.owner)],
    }


def text(spool: Spool, agent: str) -> str:
    """The brief, in at most MAX_BYTES of UTF-8."""
    return render(facts(spool, agent))


def render(found: Json) -> str:
    """The fullest wording of these `facts` that fits."""
    return next(wording for wording in _wordings(found) if len(wording.encode()) <= MAX_BYTES)


def _wordings(found: Json) -> Iterator[str]:
    """Ever shorter wordings. Ids are left out first, then labels; counts only beside an address of some 500 bytes."""
    head = f"Your agent-comm address is {found['address']}."
    shown = {key: list(found[key]["ids"]) for key in _SECTIONS if found[key]["count"]}
    counts = {key: f"{found[key]['count']}{'+' * ('at_least' in found[key])}" for key in shown}

    def line(key: str) -> str:
        ids = shown[key] + ["..."] * (0 < len(shown[key]) < found[key]["count"])
        return f"{_SECTIONS[key].label}: {counts[key]}" + f" ({', '.join(ids)})" * bool(ids)

    yield "\n".join([head, *map(line, counts)])
    while any(shown.values()):
        max(reversed(shown.values()), key=len).pop()
        yield "\n".join([head, *map(line, counts)])
    short = [f"{_SECTIONS[key].short_label} {count}" for key, count in counts.items()]
    yield f"{head}\n{', '.join(short)}"
    # The limit on a name's length is on its folded form, which can be the shorter.
    head = min(head, f"Your agent-comm address is {names.fold(found['address'])}.", key=lambda s: len(s.encode()))
    for kept in range(len(short), 0, -1):
        yield f"{head}\n{', '.join(short[:kept] + ['...'] * (kept < len(short)))}"
    yield head
