"""A local agent's move, wherever the home is."""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import absence, addresses, profiles, sessions, values
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.messages import POSTMASTER
from agent_comm.node.spool import Transaction
from agent_comm.node.team import following, logs, ordering, posts
from agent_comm.node.team.logs import Log
from agent_comm.node.team.moves import MOST_NAMED, Event, Party

# One address or several
Whom = str | list[str] | tuple[str, ...]


class Named:
    """The agents that some addresses, in a list or parted by commas, mean to a local agent."""

    def __init__(self, directory: Directory, given: object, agent: str) -> None:
        self.space = ""
        self.warnings: list[str] = []
        found: list[Party] = []
        listed = given if isinstance(given, list | tuple) else ["" if given is None else given]
        for part in ",".join(values.text(entry, "The agent to name") for entry in listed).split(","):
            if not part.strip():
                continue
            if (address := addresses.normalise(part)).startswith("#"):
                log, _, parties = posts.audience(directory, address, agent)
                self.space, found = log.id, found + parties
            else:
                targets = addresses.resolve(directory, address, agent)
                found += [Party(target.node, target.agent) for target in targets]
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
        if len(self.parties) > MOST_NAMED:
            raise InvalidInput(f"A move names at most {MOST_NAMED} agents. Name fewer.", code="limit_exceeded")
        if len(self.parties) == 1 and not self.warnings and self.parties[0] != Party("", agent):
            self.warnings += filter(None, [absence.warning(directory, absence.recipient(directory, *self.parties[0]))])


def make(tx: Transaction, log: Log[Any], event: Event) -> None:
    """A move that this node can already see to be wrong is refused here, and a repeat does nothing."""
    if log.ended:
        raise AgentCommError(f"This {log.state.KIND} has ended. {log.ended} Start a new one.", code="home_gone")
    directory, state = Directory(tx), logs.expected(tx, log)
    if state.is_repeat(event):
        return
    if log.home:
        state.check(event, logs.is_guest(directory, ""), logs.full(directory))
        following.request(tx, log, event)
    else:
        ordering.decide(tx, log, event)


def outcome(tx: Transaction, log: Log[Any], agent: str, warnings: list[str]) -> Json:
    """The keys that every move's result ends with."""
    if (log.home or any(party.node for party in log.state.parties())) and not Directory(tx).relay_running:
        warnings = [*warnings, sessions.waits_for_relay(tx.home)]
    waiting = any(event.by.agent == agent for event in logs.pending(tx, log))
    return {"pending": waiting, **({"warning": " ".join(warnings)} if warnings else {})}


def history(directory: Directory, log: Log[Any]) -> Json:
    show = logs.full(directory)
    return {
        "events": [{"seq": seq, **event.to_dict(show)} for seq, event in enumerate(log.events, 1)],
        "pending": [event.to_dict(show) for event in logs.pending(directory.db, log)],
        **({"ended": log.ended} if log.ended else {}),
    }
