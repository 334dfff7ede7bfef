"""Running a local agent's command, on the leader or on a follower, and what spaces and handoffs report alike."""

from dataclasses import replace
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, validation
from agent_comm.node.agents import absence, profiles, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import routing
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team import follower, leader, permissions, posts, store
from agent_comm.node.team.events import MAX_AGENTS, Event
from agent_comm.node.team.store import Log

# One address or several
Whom = str | list[str] | tuple[str, ...]
_WORKER_WARNING = "{} is a worker, which takes mail and handoffs: it will not join by itself."
_BRIDGE_WARNING = "{} is a bridge, which only answers mail: it will not accept or join by itself."


class Addressees:
    """The agents that a local agent names in a command, by a list of addresses or by one text with commas."""

    def __init__(self, directory: Directory, given: object, agent: str, *, invites: bool = False) -> None:
        unable = {profiles.BRIDGE: _BRIDGE_WARNING, **({profiles.WORKER: _WORKER_WARNING} if invites else {})}
        self.space = ""  # the id of the space, if one was named
        self.warnings: list[str] = []
        found: list[AgentRef] = []
        listed = given if isinstance(given, list | tuple) else ["" if given is None else given]
        parts = ",".join(validation.text(entry, "The agent to name") for entry in listed).split(",")
        for part in filter(str.strip, parts):
            if (address := routing.normalise(part)).startswith("#"):
                log, _, members = posts.audience(directory, address, agent)
                self.space, found = log.id, found + members
            else:
                targets = routing.resolve(directory, address, agent).targets
                found += [AgentRef(target.node, target.agent) for target in targets]
                self.warnings += [target.warning for target in targets if target.warning]
                for target in targets:
                    if warning := unable.get(directory.profile(target.node, target.agent) or ""):
                        self.warnings.append(warning.format(directory.full_address(target.node, target.agent)))
        self.agents = tuple(dict.fromkeys(found))
        if any(ref.agent == POSTMASTER for ref in found):
            raise InvalidInput(f"{POSTMASTER} only sends notices. Name an agent.")
        if len(self.agents) > MAX_AGENTS:
            cause = f"That is {len(self.agents):,} agents, and a command names at most {MAX_AGENTS}."
            raise InvalidInput(f"{cause} Name fewer.", code="limit_exceeded")
        if len(self.agents) == 1 and not self.warnings and self.agents[0] != AgentRef(LOCAL, agent):
            self.warnings += filter(None, [absence.warning(directory, absence.recipient(directory, *self.agents[0]))])


def actor(tx: Transaction, agent: str) -> AgentRef:
    """The local agent that runs a command, which is registered if it is new."""
    return AgentRef(LOCAL, registry.ensure_registered(tx, agent, implicit=True))


def viewer(db: Snapshot, agent: str | None) -> str | None:
    """The canonical name of a local agent that reads. None stands for the node's owner."""
    return None if agent is None else registry.local_name(db, agent)


def run(tx: Transaction, log: Log[Any], command: Event) -> None:
    """Runs a command, unless it is a repeat. A follower itself refuses one that it can already see to be wrong."""
    if log.ended:
        cause = f"This {log.state.KIND} has ended. {log.ended}"
        raise AgentCommError(f"{cause} {permissions.remedy_for_ended(Directory(tx), log)}", code="home_gone")
    directory = Directory(tx)
    state = permissions.expected_state(directory, log)
    if state.is_repeat(command):
        return
    if log.leader == LOCAL:
        leader.decide(tx, log, command)
    else:
        expected = replace(log, state=state, events=log.events + store.pending(tx, log))
        permissions.check_command(directory, expected, replace(command, guest=permissions.is_guest(directory, LOCAL)))
        follower.request(tx, log, command)


def result(db: Snapshot, log: Log[Any], agent: str, warnings: list[str], **about: object) -> Json:
    """The result of a command: the keys in `about`, whether it is pending, and any warning."""
    if ({log.leader} | {ref.node for ref in log.state.agents()}) != {LOCAL} and not Directory(db).relay_running:
        warnings = [*warnings, liveness.waits_for_relay(db.home)]
    # The warning of a command's mail may already say what the command itself would.
    warnings = [own for own in warnings if not any(own != other and own in other for other in warnings)]
    pending = any(command.by.agent == agent for command in store.pending(db, log))
    return {
        "success": True,
        **about,
        "pending": pending,
        **({"warning": " ".join(dict.fromkeys(warnings))} if warnings else {}),
    }


def history(directory: Directory, log: Log[Any]) -> Json:
    events = [{"seq": seq, **event.to_dict(directory.full_address)} for seq, event in enumerate(log.events, 1)]
    pending = [command.to_dict(directory.full_address) for command in store.pending(directory.db, log)]
    return {"events": events, "pending": pending, **marks(directory, log.ended, log.next_leader)}


def marks(directory: Directory, ended: str | None, next_leader: str | None) -> Json:
    """The keys that say that a log has ended, or is moving."""
    if ended:
        return {"ended": ended}
    if next_leader is None or not permissions.is_admitted(directory, next_leader):
        return {}
    return {"moving_to": directory.node_name(next_leader)}
