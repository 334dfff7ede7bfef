"""A local agent's move, wherever the home is."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, validation
from agent_comm.node.agents import absence, profiles
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import routing
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.database import Transaction
from agent_comm.node.team import event_store, follower, leader, posts
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.events import MAX_NAMED, Event

# One address or several
Whom = str | list[str] | tuple[str, ...]


class Named:
    """The agents that some addresses, in a list or parted by commas, mean to a local agent."""

    def __init__(self, directory: Directory, given: object, agent: str) -> None:
        self.space = ""
        self.warnings: list[str] = []
        found: list[AgentRef] = []
        listed = given if isinstance(given, list | tuple) else ["" if given is None else given]
        for part in ",".join(validation.text(entry, "The agent to name") for entry in listed).split(","):
            if not part.strip():
                continue
            if (address := routing.normalise(part)).startswith("#"):
                log, _, parties = posts.audience(directory, address, agent)
                self.space, found = log.id, found + parties
            else:
                targets = routing.resolve(directory, address, agent).targets
                found += [AgentRef(target.node, target.agent) for target in targets]
                self.warnings += [target.warning for target in targets if target.warning]
                self.warnings += [
                    f"{directory.full_address(t.node, t.agent)} is a bridge, which only answers mail: it will not "
                    "accept or join by itself."
                    for t in targets
                    if directory.profile(t.node, t.agent) == profiles.BRIDGE
                ]
        self.parties = tuple(dict.fromkeys(found))
        if any(party.agent == POSTMASTER for party in found):
            raise InvalidInput(f"{POSTMASTER} only sends notices. Name an agent.")
        if len(self.parties) > MAX_NAMED:
            raise InvalidInput(f"A move names at most {MAX_NAMED} agents. Name fewer.", code="limit_exceeded")
        if len(self.parties) == 1 and not self.warnings and self.parties[0] != AgentRef("", agent):
            self.warnings += filter(None, [absence.warning(directory, absence.recipient(directory, *self.parties[0]))])


def make(tx: Transaction, log: Log[Any], event: Event) -> None:
    """A move that this node can already see to be wrong is refused here, and a repeat does nothing."""
    if log.ended:
        raise AgentCommError(f"This {log.state.KIND} has ended. {log.ended} Start a new one.", code="home_gone")
    directory, state = Directory(tx), event_store.expected(tx, log)
    if state.is_repeat(event):
        return
    if log.home:
        state.check(event, event_store.is_guest(directory, ""), event_store.full(directory))
        follower.request(tx, log, event)
    else:
        leader.decide(tx, log, event)


def outcome(tx: Transaction, log: Log[Any], agent: str, warnings: list[str]) -> Json:
    """The keys that every move's result ends with."""
    if (log.home or any(party.node for party in log.state.parties())) and not Directory(tx).relay_running:
        warnings = [*warnings, liveness.waits_for_relay(tx.home)]
    waiting = any(event.by.agent == agent for event in event_store.pending(tx, log))
    return {"pending": waiting, **({"warning": " ".join(warnings)} if warnings else {})}


def history(directory: Directory, log: Log[Any]) -> Json:
    show = event_store.full(directory)
    return {
        "events": [{"seq": seq, **event.to_dict(show)} for seq, event in enumerate(log.events, 1)],
        "pending": [event.to_dict(show) for event in event_store.pending(directory.db, log)],
        **({"ended": log.ended} if log.ended else {}),
    }
