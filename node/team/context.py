"""Who is sent a space's shared context, its notes and earlier posts, and the notice that tells a joiner of it."""

from typing import TYPE_CHECKING, Any

from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mesh.events import PeerNews
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import earlier_posts, note_sync, notices, permissions, store
from agent_comm.node.team.earlier_posts import Welcome
from agent_comm.node.team.events import has_local
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

if TYPE_CHECKING:
    from agent_comm.node.team import wire

_MAX_NAMED = 10


def share(tx: Transaction, log: Log[Any], joiner: AgentRef | None = None) -> None:
    """Sends the context to whoever should have it and has not been sent it. Call it after the log has been sent.

    The leader sends it to the members' nodes. A follower sends its notes to the leader, which may be new or restored.
    """
    if not isinstance(log.state, Space) or log.ended:
        return
    if log.leader == LOCAL:
        nodes = {ref.node for ref in log.state.members} - {LOCAL}
    else:
        nodes = {log.leader} if has_local(log.state.members) or store.pending_edits(tx, log.id) else set()
    directory, served = Directory(tx), {node for (node,) in tx.rows(store.NOTE_READERS, log.id)}
    nodes = {node for node in nodes if permissions.has_context(directory, node)}
    for node in served - nodes:
        tx.execute(store.DELETE_NOTE_READER, log.id, node)
    for node in sorted(nodes - served):
        tx.execute(store.ADD_NOTE_READER, log.id, node)
        note_sync.send_all(tx, log, node)
    if log.leader == LOCAL:
        for member in log.state.members:
            if member.node in nodes - served or (member == joiner and member.node in (LOCAL, *nodes)):
                _welcome(tx, log, member, has_joined=member == joiner)


def before_change(tx: Transaction, space: str) -> None:
    """Shares a space whose note is about to change. No peer's news does that on a node that was upgraded last."""
    if log := store.get(tx, space, Space):
        share(tx, log)


def receive_edit(tx: Transaction, origin: str, id: str, item: "wire.NoteEdit") -> None:
    before_change(tx, item.space)
    note_sync.receive_edit(tx, origin, id, item)


def receive_note(tx: Transaction, origin: str, id: str, item: "wire.NoteCopy") -> None:
    before_change(tx, item.space)
    note_sync.receive_note(tx, origin, id, item)


def take_over(tx: Transaction, log: Log[Any]) -> None:
    """Starts afresh as a leader that has just sent every follower the whole log."""
    if isinstance(log.state, Space):
        tx.execute(store.DELETE_NOTE_READERS, log.id)
        share(tx, log)
        note_sync.decide_pending(tx, log)


def hand_over(tx: Transaction, log: Log[Any], node: str) -> None:
    """Sends the notes to the next leader, which has none unless it has a member."""
    if isinstance(log.state, Space) and not tx.row(store.IS_NOTE_READER, log.id, node):
        note_sync.send_all(tx, log, node)


def peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    """Sends the context again to a node that was restored, and for the first time to one that was upgraded."""
    if news == "restored":
        tx.execute(store.FORGET_NOTE_READER, node)
    if news != "gone":
        for log in store.spaces_without_reader(tx, node):
            share(tx, log)


def _welcome(tx: Transaction, log: Log[Space], member: AgentRef, *, has_joined: bool) -> None:
    welcome = Welcome(member.agent, *earlier_posts.select(tx, log, member), has_joined)
    if member.node == LOCAL:
        _receive(tx, log, welcome)
    elif welcome.posts or (has_joined and (welcome.omitted or tx.row(store.NOTE_NAMES, log.id))):
        welcome.send(tx, log, member.node)


def receive_welcome(tx: Transaction, origin: str, id: str, item: "wire.Welcome") -> None:
    log, welcome = store.get(tx, item.space, Space), item.checked(tx.meta("node"))
    if log is not None and log.leader == origin and AgentRef(LOCAL, welcome.agent) in log.state.agents():
        _receive(tx, log, welcome)


def _receive(tx: Transaction, log: Log[Space], welcome: Welcome) -> None:
    """Keeps the earlier posts, and tells an agent that has just joined, in one notice, what there is to read."""
    count = earlier_posts.keep(tx, log, welcome.agent, welcome.posts if log.state.shares_posts else [])
    notes, lines = [name for (name,) in tx.rows(store.NOTE_NAMES, log.id)], []
    if notes:
        more = f" and {len(notes) - _MAX_NAMED} more" * (len(notes) > _MAX_NAMED)
        lines.append(f"Notes to read: {', '.join(notes[:_MAX_NAMED])}{more}.")
    if count or welcome.omitted:
        omitted = f" Left out, as too many or too old: {welcome.omitted:,}." * bool(welcome.omitted)
        lines.append(f"Earlier posts in its history: {count}.{omitted}")
    if lines and welcome.has_joined:
        about = {"notes": len(notes), "posts": count, "omitted": welcome.omitted}
        notices.send(tx, log, welcome.agent, "context", "\n".join(lines), about=about)
