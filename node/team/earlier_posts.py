"""The posts from before an agent joined, in a space that was created to share them.

The leader copies them from its own mail. The copies are no mail: they wake nobody, and only a history shows them.
"""

from dataclasses import asdict, dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mesh.events import post
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team import permissions, screening, store
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

WELCOME = "team.welcome"

MAX_POSTS = 100
MAX_POST_CHARACTERS = 4000
MAX_SUBJECT_CHARACTERS = 200
_MAX_CHARACTERS = 64_000
_TTL_SECONDS = 30 * DAY


@dataclass(frozen=True, slots=True)
class EarlierPost:
    id: str
    by: AgentRef
    version: int
    position: int
    timestamp: str
    partial: bool
    subject: str | None
    body: str

    def to_wire(self, own_id: str) -> Json:
        return asdict(self) | {"by": {"node": self.by.node or own_id, "agent": self.by.agent}}


@dataclass(frozen=True, slots=True)
class Welcome:
    """What the leader gives a member of the posts before its join."""

    agent: str
    posts: list[EarlierPost]
    omitted: int = 0
    """How many more the leader knows of."""
    has_joined: bool = False
    """Whether the agent has just joined. Otherwise its node has been restored or upgraded, or the leader is new."""

    def send(self, tx: Transaction, log: Log[Space], node: str) -> None:
        data = {"space": log.id, "agent": self.agent, "omitted": self.omitted, "joined": self.has_joined}
        post(tx, node, WELCOME, data | {"posts": [each.to_wire(tx.meta("node")) for each in self.posts]}, stream=log.id)


def select(db: Snapshot, log: Log[Space], member: AgentRef, after: int = 0) -> tuple[list[EarlierPost], int]:
    """The latest posts before a member's join, and how many are left out. `after` is the `seq` of a message."""
    if not log.state.shares_posts:
        return [], 0
    found, room, which = [], _MAX_CHARACTERS, (log.id, log.state.joined[member], after, db.now)
    rows = db.rows(store.POSTS_BEFORE, *which, MAX_SUBJECT_CHARACTERS, MAX_POST_CHARACTERS, MAX_POSTS)
    for id, node, agent, version, position, timestamp, partial, subject, body in rows:
        if (room := room - len(subject or "") - len(body)) < 0:
            break
        if not access.is_hidden(db, by := AgentRef(node, agent), member.node):
            found.append(EarlierPost(id, by, version, position, timestamp, bool(partial), subject, body))
    return found, db.value(store.COUNT_POSTS_BEFORE, *which) - len(found)


def keep(tx: Transaction, log: Log[Space], agent: str, posts: list[EarlierPost]) -> int:
    """Stores the posts that a local agent's access rules admit, and returns how many of them are new to it."""
    directory, added = Directory(tx), 0
    for each in posts:
        if screening.takes_post(directory, agent, each.by) and not tx.row(store.HAS_POST, each.id, agent):
            head = log.id, agent, each.id, *each.by, each.version, each.position, each.timestamp, each.partial
            added += tx.execute(store.ADD_EARLIER_POST, *head, tx.now + _TTL_SECONDS, each.subject, each.body).rowcount
    tx.execute(store.TRIM_EARLIER_POSTS, log.id, agent, MAX_POSTS)
    return added


def pass_on_later(tx: Transaction, log: Log[Space], version: int) -> None:
    """Has the leader pass on a post that is about to be stored, if its sender had not heard of a join."""
    if log.leader == LOCAL and log.state.shares_posts and any(log.state.joined[m] > version for m in log.state.members):
        tx.defer(_pass_on, log.id, tx.value(store.NTH_NEWEST_MESSAGE, 0) or 0)


def _pass_on(tx: Transaction, space: str, after: int) -> None:
    if (log := store.get(tx, space, Space)) is None or log.leader != LOCAL:
        return
    for member in log.state.members:
        if not (posts := select(tx, log, member, after)[0]):
            continue
        if member.node == LOCAL:
            keep(tx, log, member.agent, posts)
        elif permissions.has_context(Directory(tx), member.node):
            Welcome(member.agent, posts).send(tx, log, member.node)


def shown(directory: Directory, log: Log[Space], viewer: str | None) -> dict[tuple[int, int, str], Json]:
    """The copies that a local agent has, or that any has, under the key by which a history orders posts."""
    found = {}
    for row in directory.db.rows(store.EARLIER_POSTS, log.id, viewer):
        by = AgentRef(row["node"], row["agent"])
        if viewer and screening.denies(directory, viewer, by):
            continue
        head = {"id": row["id"], "from": directory.full_address(*by), "to": f"#{log.state.name}"}
        is_guest = by.node != LOCAL and permissions.is_guest(directory, by.node)
        marks = {"earlier": True, "partial": row["is_partial"], "guest": is_guest}
        text = {key: row[key] for key in ("timestamp", "subject", "body")}
        found[row["version"], row["position"], row["id"]] = head | text | {key: True for key in marks if marks[key]}
    return found
