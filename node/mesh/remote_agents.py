"""Other nodes' agents in the spool's plain tables, from which senders resolve addresses without any cryptography."""

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agents import trust
from agent_comm.node.agents.directory import LOCAL
from agent_comm.node.mesh import entries, feeds, store
from agent_comm.node.mesh.cards import Card
from agent_comm.node.mesh.entries import Details, Entry, Grant, Seen
from agent_comm.node.mesh.feeds import MEMBERS, PUBLIC, Changes, Position
from agent_comm.node.mesh.membership import MEMBER
from agent_comm.node.spool.database import Snapshot, Transaction


def apply(tx: Transaction, node: str, audience: str, generation: int, changes: Changes) -> None:
    """Applies a box from one of a node's feeds."""
    if audience == MEMBERS:
        _apply_details(tx, node, generation, changes)
        return
    _add(tx, node, generation, entries.read_each(Entry, changes.agents))
    for seen in entries.read_each(Seen, changes.seen):
        tx.execute(store.SET_REMOTE_SEEN, seen.status, seen.last_seen, node, seen.name)
    for name in changes.gone:
        tx.execute(store.DELETE_REMOTE_AGENT, node, name)
        tx.execute(store.DELETE_ALIASES_OF, node, name)
    if changes.omitted is not None:
        tx.execute(store.SET_UNLISTED, changes.omitted, node)


def _add(tx: Transaction, node: str, generation: int, agents: list[Entry]) -> None:
    for agent in agents:
        tx.execute(
            store.SAVE_REMOTE_AGENT,
            *(node, agent.name, agent.display_name, agent.status, agent.last_seen, agent.transport),
            *(agent.device or None, dumps(agent.capabilities), dumps(agent.metadata), agent.profile, agent.source),
            generation,
        )
        tx.execute(store.DELETE_ALIASES_OF, node, agent.name)
        for alias in agent.aliases:
            tx.execute(store.ADD_ALIAS, alias, node, agent.name)


def _apply_details(tx: Transaction, node: str, generation: int, changes: Changes) -> None:
    for each in entries.read_each(Details, changes.agents):
        window = each.activity, each.folder, each.repo, each.branch
        tx.execute(store.SAVE_REMOTE_DETAILS, node, each.name, generation, *window, " ".join(each.guests))
    for name in changes.gone:
        tx.execute(store.DELETE_REMOTE_DETAIL, node, name)
    if changes.grants and tx.value(store.PEER_ROLE, node) == MEMBER:
        me = tx.meta("node")
        for grant in entries.read_each(Grant, changes.grants):
            about = LOCAL if grant.node == me else grant.node
            tx.execute(store.SAVE_MESH_GRANT, about, grant.agent, node, grant.tier, grant.version, generation)
        # Or this node's own would come back into force if the node that replaced them left the mesh.
        if tx.execute(store.DELETE_REPLACED_GRANTS, me).rowcount:
            trust.grants_changed(tx)


def drop_older(tx: Transaction, node: str, audience: str, generation: int) -> None:
    """Drops what only earlier generations of a feed have said."""
    if audience == MEMBERS:
        tx.execute(store.DELETE_OLDER_DETAILS, node, generation)
        tx.execute(store.DELETE_OLDER_GRANTS, node, generation)
    else:
        tx.execute(store.DELETE_OLDER_AGENTS, node, generation)
        tx.execute(store.DELETE_ORPHANED_ALIASES, node)


def make_room(tx: Transaction, node: str, audience: str, generation: int) -> bool:
    """Whether more of a node's agents may be stored. Only one that ignores the limits of a listing is ever refused."""
    if _is_full(tx, node, audience):
        drop_older(tx, node, audience, generation)
        if _is_full(tx, node, audience):
            tx.execute(store.SET_UNLISTED, None, node)
            return False
    return True


def _is_full(db: Snapshot, node: str, audience: str) -> bool:
    rows, size = db.rows(store.DETAILS_USAGE if audience == MEMBERS else store.AGENTS_USAGE, node)[0]
    # While a snapshot arrives, the rows of the generation before it are still there.
    return bool(rows > 2 * entries.MAX_AGENTS or size > 2 * entries.MAX_BYTES)


def apply_card(tx: Transaction, card: Card) -> None:
    """Applies the agents on a card, unless its node's feed has come as far. An older hub passes on only cards."""
    node = card.record.signer
    if not card.has_feeds:
        forget(tx, node)
    elif card.feed is None or card.feed <= Position(*tx.row(store.APPLIED_POSITION, node, PUBLIC) or (0, 0)):
        return
    if card.omitted == 0:
        tx.execute(store.DELETE_REMOTE_AGENTS, node)
        tx.execute(store.DELETE_ALIASES, node)
    _add(tx, node, card.feed.generation if card.feed else 0, card.agents())
    # Of the agents that a cut card leaves out, the feed may have told before.
    if card.omitted == 0 or not card.has_feeds:
        tx.execute(store.SET_UNLISTED, None if card.may_be_cut else 0, node)
    else:
        tx.execute(store.SET_UNLISTED_OF_TOTAL, card.omitted + len(card.agent_entries), node)


def forget(tx: Transaction, node: str) -> None:
    """Drops a node's feeds and all that they said. Its aliases stay, since old mail still has them."""
    for delete in (store.DELETE_REMOTE_AGENTS, store.DELETE_REMOTE_DETAILS, store.DELETE_GRANTS_BY):
        tx.execute(delete, node)
    tx.execute(store.DELETE_FEEDS_OF, node)
    tx.execute(store.DELETE_FEED_RECORDS_OF, node)
    tx.execute(store.SET_UNLISTED, None, node)
    feeds.touch(tx)
