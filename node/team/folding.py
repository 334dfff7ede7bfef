"""Handing a reader several notices as one: those that have one cause, or of which a later one overtakes the earlier.

The rules:
- A fold has the id of its newest notice. Its notices are leased in one commit.
- Whatever is done with that id is done with all of them, so their leases always end at the same instant. By that and
  their cause they are found again, after a restart too, and for a client that has no session.
- The stored notices stay as they are. Mail from an agent or a person is never folded.

The two `notices` modules, of mail and of teams, say which notices have one cause and how they read together.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.mail import messages, notices, queries
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.inbox import MAX_FOLDED, Shown
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.team import handoffs, posts
from agent_comm.node.team import notices as team_notices

# No stored message has a fold's text, so it must never be long enough to be cut from a result.
MAX_CHARACTERS = 2000

_Notices = list[tuple[Delivery, Message]]


def _cause(message: Message) -> Hashable:
    return notices.cause(message) or team_notices.cause(message)


def _alike(db: Snapshot, delivery: Delivery, message: Message) -> _Notices:
    """The agent's other open notices that have the cause of this one, oldest first."""
    if not (cause := _cause(message)):
        return []
    if notices.cause(message):
        found = queries.undelivered_notices_like(db, delivery, MAX_FOLDED)
    else:
        found = queries.open_notices(db, delivery.agent, message.conversation_id, MAX_FOLDED)
    directory = Directory(db)
    others = ((d, queries.from_columns(directory, d, columns)) for d, columns in found if d.id != delivery.id)
    return [(d, other) for d, other in others if _cause(other) == cause]


def fold(directory: Directory, waiting: list[Delivery]) -> Shown:
    """Goes through waiting mail in its order. A fold takes the place of the first of its notices."""
    loaded = {d.id: queries.load(directory, d) for d in waiting if d.notice}
    causes = {id: _cause(message) for id, message in loaded.items()}
    by_cause: dict[Hashable, _Notices] = {}
    for d in sorted(waiting, key=lambda d: d.message):
        if cause := causes.get(d.id):
            by_cause.setdefault(cause, []).append((d, loaded[d.id]))
    done: set[int] = set()
    for delivery in waiting:
        if delivery.id in done:
            continue
        done.add(delivery.id)
        message = loaded.get(delivery.id) or queries.load(directory, delivery)
        alike = [pair for pair in by_cause.get(causes.get(delivery.id), ()) if pair[0].id not in done]
        message, deliveries = _as_one(delivery, message, alike)
        done.update(d.id for d in deliveries)
        yield message, deliveries


def _as_one(delivery: Delivery, message: Message, alike: _Notices) -> tuple[Message, list[Delivery]]:
    """A message together with as many of the oldest notices like it as fit, and the deliveries of them all."""
    while alike:
        deliveries, parts = zip(*sorted([*alike, (delivery, message)], key=lambda pair: pair[0].message), strict=True)
        if len((merged := _merged(parts)).body) <= MAX_CHARACTERS:
            return merged, list(deliveries)
        alike = alike[: len(alike) // 2]
    return message, [delivery]


def _merged(parts: Sequence[Message]) -> Message:
    newest = parts[-1]
    return replace(
        newest,
        body=(notices if notices.cause(newest) else team_notices).merged_text(parts),
        priority=max((part.priority for part in parts), key=messages.priority_rank),
        guest=any(part.guest for part in parts),
        payload_data={**(newest.payload_data or {}), "folded": len(parts) - 1},
    )


def _ends(d: Delivery) -> Hashable:
    """When its lease or its delay ends, which is the same for the notices of one fold."""
    return d.lease_until, d.available_at


def folded_into(spool: Spool, agent: str, attempts: Mapping[str, int | None]) -> list[Message]:
    """The other open notices that some messages stand for. These are given by id, each with its attempt if known."""
    named = {messages.checked_id(id): attempt for id, attempt in attempts.items()}
    found: dict[Hashable, list[Message]] = {}
    with spool.read() as db:
        deliveries = queries.of_messages(db, LOCAL, named, registry.local_name(db, agent))
        shown = [d for (id, _), d in deliveries.items() if d.notice and named[id] in (None, d.attempt)]
        for newest in sorted(shown, key=lambda d: d.message, reverse=True):
            message = queries.load(Directory(db), newest)
            if newest.status != "acked" and (key := (_cause(message), _ends(newest))) not in found:
                found[key] = [
                    other
                    for d, other in _alike(db, newest, message)
                    if d.attempt and d.message < newest.message and _ends(d) == _ends(newest)
                ]
    return [message for alike in found.values() for message in alike if message.id not in named]


def answered_by(spool: Spool, agent: str, action: str, handoff: str | None, space: str | None) -> list[str]:
    """The ids of the notices that an agent deals with by this command on a handoff or space.

    Only those that it holds count. One that is back in the inbox may never have reached its model.
    """
    with spool.read() as db:
        name = registry.local_name(db, agent)
        if handoff and action in handoffs.COMMANDS:
            conversation = handoffs.find(db, handoff, name).id
        elif space and action in ("join", "leave"):
            conversation = posts.find_space(Directory(db), *posts.split_address(space)[:2], name).id
        else:
            return []
        found = queries.open_notices(db, name, conversation, MAX_FOLDED)
        held = [queries.from_columns(Directory(db), d, row) for d, row in found if (d.lease_until or 0) > db.now]
    return [message.id for message in held if team_notices.cause(message)]
