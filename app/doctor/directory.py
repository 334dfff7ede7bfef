"""Checks of the directory and of access: whom guests can reach, and which agents are not known everywhere."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, duration, explained, failure, first_few, ok, warning
from agent_comm.node.agents import access, activity, peer_list, profiles, registry
from agent_comm.node.agents.directory import Directory, Peer
from agent_comm.node.home import typed
from agent_comm.node.mesh import entries, own_agents
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.release import DIRECTORY
from agent_comm.node.settings import MIB
from agent_comm.node.spool.database import SpoolReader
from agent_comm.service import control

_THROTTLED_SECONDS = 3600.0
_NAMES_SHOWN = 10
_LIMITS = f"A node lists {entries.MAX_AGENTS:,} agents, in {entries.MAX_BYTES // MIB} MiB"


def guests(spool: SpoolReader) -> Iterator[Finding]:
    home = spool.home
    # A bridge that is installed but stopped will read the mail that waits for it.
    installed = [job.agent for job in control.native().read_all(home) if job.agent]
    with spool.read() as db:
        directory, roster, found = Directory(db), Roster(db), []
        running = (agent.name for agent in registry.local_agents(directory) if agent.profile == profiles.BRIDGE)
        for name in sorted({*running, *activity.workers(db), *(registry.local_name(db, agent) for agent in installed)}):
            if reaching := access.guests_that_reach(directory, name):
                does = "start its coding agent" if activity.is_worker(db, name) else "run its bridge"
                message = f"The guest {first_few(reaching, _NAMES_SHOWN)} can write to {name}, and so {does}."
                remedy = f"Unless that is meant: {typed(home, 'access', 'deny', name, access.GUESTS)}"
                found.append(warning("guest_reaches_bridge", message, remedy))
        has_guests = any(peer.admitted and not peer.member for peer in directory.peers.values())
    if roster.membership.restricted and (older := list(map(roster.name, roster.first_release_peers))):
        message = (
            f"{first_few(older, _NAMES_SHOWN)} has an older release, which shows its agents to every guest and lets "
            "them write. Nor does it learn of other nodes' agents."
        )
        found.append(failure("peer_too_old", message, "Upgrade agent-comm there, or revoke that node."))
    yield from found or [ok("No guest can reach a bridge on this node.")] * has_guests


def listings(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        directory, roster = Directory(db), Roster(db)
        found = list(_own_listing(own_agents.omitted(db), roster))
        for peer in directory.peers.values():
            if peer.admitted:
                found += _of_peer(directory, roster, peer)
    yield from found or [ok("Every agent of every peer is known here, as far as it is shared.")] * bool(roster.peers)


def _own_listing(omitted: int, roster: Roster) -> Iterator[Finding]:
    if omitted and roster.peers:
        message = f"Other nodes do not know {count(omitted, 'agent')} of this one. {_LIMITS}."
        yield warning("agents_left_out", message, "Deregister agents that are not needed, or shorten their metadata.")
    if (card := roster.cards.get(roster.me)) and card.omitted > omitted:
        older = first_few(list(map(roster.name, roster.first_release_peers)), _NAMES_SHOWN)
        message = (
            f"{older} has an older release, to which {count(card.omitted, 'agent')} of this node cannot be listed."
        )
        yield warning("agents_left_out", message, "Upgrade agent-comm there.")
    if roster.inside and not roster.has_quota(roster.me):
        message = "This node, or its mesh, has signed as many admissions and revocations as nodes keep."
        yield warning("records_full", message, "Invite from another member, or found a new mesh.")


def _of_peer(directory: Directory, roster: Roster, peer: Peer) -> Iterator[Finding]:
    name, db = directory.node_name(peer.id), directory.db
    if peer.copied:
        yield explained("failure", "peer_copied", peer_list.COPIED_PEER.format(name=name))
    if peer.unlisted:
        message = f"{count(peer.unlisted, 'agent')} of {name} left out of its listing, and of mail to *."
        yield warning("agents_unknown", message, f"Run agent-comm doctor on {name}.")
    elif peer.unlisted is None and peer.release and not peer.supports(DIRECTORY):
        message = f"The card of {name} is full, and its release leaves out the agents that do not fit."
        yield warning("agents_unknown", message, f"Upgrade agent-comm on {name}.")
    elif peer.unlisted is None:
        message = f"The list of the agents on {name} has not arrived whole."
        yield warning("agents_unknown", message, f"It comes once {name} is in touch with this node, a hub or NATS.")
    if peer.throttled_at is not None and abs(db.now - peer.throttled_at) < _THROTTLED_SECONDS:
        message = (
            f"{name} made more than {db.settings.limits.changes_per_minute:,} changes to the directory in a minute, "
            f"{duration(db.now - peer.throttled_at)} ago. The rest had to wait."
        )
        remedy = f"If that goes on, raise limits.changes_per_minute, or run: {typed(db.home, 'peers', 'revoke', name)}"
        yield warning("peer_throttled", message, remedy)
    if not roster.has_quota(peer.id) and roster.has_quota(roster.me):
        message = f"{name} has signed as many admissions and revocations as nodes keep. Its later ones are ignored."
        yield warning("records_full", message, "Invite from another member.")
