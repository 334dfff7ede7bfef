"""Which function handles each kind of teamwork item from another node, and which schema checks it first."""

from collections.abc import Callable

from agent_comm.crypto import schema
from agent_comm.crypto.encoding import Json
from agent_comm.node.mesh.events import Handler, PeerNews
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import (
    context,
    earlier_posts,
    election,
    follower,
    leader,
    note_sync,
    presence,
    store,
    transfer,
    wire,
)

_Apply = Callable[[Transaction, str, str, schema.T], None]


def _checked(struct: type[schema.T], apply: _Apply[schema.T]) -> Callable[[Transaction, str, str, Json], None]:
    return lambda tx, origin, id, data: apply(tx, origin, id, schema.convert(data, struct))


def _peer_changed(tx: Transaction, node: str, news: PeerNews) -> None:
    leader.peer_changed(tx, node, news)
    follower.peer_changed(tx, node, news)
    context.peer_changed(tx, node, news)
    if news == "restored":
        for log in store.spaces(tx):
            presence.announce_all(tx, log, node)


HANDLERS = {
    follower.REQUEST: Handler(_checked(wire.Request, leader.receive_request), follower.request_answered),
    follower.FETCH: Handler(_checked(wire.Fetch, leader.receive_fetch)),
    transfer.CLAIM: Handler(_checked(wire.Claim, election.receive_claim)),
    transfer.COPY: Handler(_checked(wire.LogPart, election.receive_copy)),
    transfer.LOG: Handler(_checked(wire.LogPart, follower.receive_log), leader.log_answered, _peer_changed),
    note_sync.EDIT: Handler(_checked(wire.NoteEdit, context.receive_edit), note_sync.edit_answered),
    note_sync.NOTE: Handler(_checked(wire.NoteCopy, context.receive_note)),
    earlier_posts.WELCOME: Handler(_checked(wire.Welcome, context.receive_welcome)),
    presence.KIND: Handler(_checked(wire.Presence, presence.receive)),
}
