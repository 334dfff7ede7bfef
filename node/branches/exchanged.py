"""The bundles that an agent has been sent in a handoff: with a command, or as mail in its conversation."""

from dataclasses import dataclass
from pathlib import Path

from agent_comm.crypto.encoding import MAX_INTEGER
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.branches import bundles
from agent_comm.node.mail import queries
from agent_comm.node.team import handoff_files, screening
from agent_comm.node.team.events import Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

MAIL = "mail"


@dataclass(frozen=True)
class Received:
    path: Path
    by: AgentRef
    move: str
    """The command that it came with, or MAIL."""
    message_id: str
    seq: int
    timestamp: str
    """By its sender's clock, so it orders only what one agent sent."""


def turns(log: Log[Handoff], me: AgentRef) -> list[Event]:
    """The commands that gave an agent the work, or handed it in to that agent, oldest first."""
    state, found = Handoff(), []
    for event in log.events:
        state.apply(event)
        if event.action in handoff_files.COMMANDS and me in handoff_files.recipients(state, event):
            found.append(event)
    return found


def received(directory: Directory, log: Log[Handoff], agent: str) -> list[Received]:
    """An agent's bundles, oldest first. Anybody can write to a conversation, so only the other side's mail counts."""
    db, me, found = directory.db, AgentRef(LOCAL, agent), []
    commands = {(event.id, event.by): event.shown_action for event in turns(log, me)}
    other_side = log.state.owner if me == log.state.creator else log.state.creator
    for seq in queries.conversation_page(db, log.id, agent, 0, MAX_INTEGER, MAX_INTEGER, False):
        if not (files := queries.manifest(db, seq)) or not (path := bundles.find(queries.attachments(db, seq, files))):
            continue
        header = queries.header_by_seq(db, seq)
        by = AgentRef(header["origin"], header["sender"])
        move = commands.get((header["id"], by), MAIL if by == other_side else None)
        if move and not screening.denies(directory, agent, by):
            found.append(Received(path, by, move, header["id"], seq, queries.load_by_seq(directory, seq).timestamp))
    # A small bundle can overtake a large one. So each sender's keep their places, in the order of their sending.
    of_sender = {by: iter(sorted((r for r in found if r.by == by), key=_sent)) for by in {r.by for r in found}}
    return [next(of_sender[each.by]) for each in found]


def _sent(each: Received) -> tuple[str, int]:
    return each.timestamp, each.seq
