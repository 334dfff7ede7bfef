"""agentspool's `Coordinator`: the mail of any number of this node's agents, through one object."""

import contextlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel

from agent_comm.config import AgentCommConfig
from agent_comm.message_types import MessageV2, PayloadType, Priority, from_message
from agent_comm.node import config_file
from agent_comm.node.agents import registry
from agent_comm.node.agentspool import recipients, source
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.spool.database import Spool
from agent_comm.sdk_remedies import NamingItsHome
from agent_comm.transports.mailbox.choice import local_mailbox

__all__ = ["AgentProfile", "Coordinator"]

log = logging.getLogger("agent_comm")

# The settings that a config overrides, each as `default_NAME`
_SETTINGS = ("transport", "ttl_hours", "lease_seconds")
# The refusals of an ack or a nack for which agentspool returns False
_NOT_HELD = ("unknown_message", "wrong_agent", "not_leased")


class AgentProfile(BaseModel):
    """An agent of the mesh. `address` reaches it even if another node has an agent of the same name."""

    agent_id: str
    capabilities: list[str]
    transport: str
    device: str | None
    status: str
    last_seen: datetime
    metadata: dict[str, Any]
    address: str


class Coordinator(NamingItsHome):
    """Opens the node that `config` names, by default the one that the command line uses. Threads may share it.

    A call that returns has been committed to disk; one that raises AgentCommError stored nothing. Its `config` has
    the path and the settings that are in force.
    """

    def __init__(self, config: AgentCommConfig | None = None) -> None:
        config = config or AgentCommConfig()
        with contextlib.ExitStack() as undo:
            spool = self._spool = undo.enter_context(contextlib.closing(_open(config)))
            self._home = spool.home
            for name in _SETTINGS:
                if (given := getattr(config, field := f"default_{name}")) is not None:
                    value = config_file.convert(spool.settings, name, given, field)
                    spool.settings = replace(spool.settings, **{name: value})
            in_force = {f"default_{name}": getattr(spool.settings, name) for name in _SETTINGS}
            self.config = replace(config, db_path=spool.home.spool, **in_force)
            self._mailbox = local_mailbox(spool, pulse=undo.enter_context(contextlib.closing(Pulse(spool))))
            self._open = undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def register_agent(
        self,
        agent_id: str,
        capabilities: Iterable[str] | None = None,
        transport: str | None = None,
        device: str = "local",
        metadata: dict[str, Any] | None = None,
    ) -> AgentProfile:
        """Registers an agent, or replaces its capabilities, transport, device and metadata."""
        transport = transport or self._spool.settings.transport
        agent = registry.register(self._spool, agent_id, capabilities or [], transport, device, metadata or {})
        return AgentProfile.model_validate(agent.to_dict())

    def discover(self, capability: str | None = None) -> list[AgentProfile]:
        """The agents of the whole mesh, live ones first."""
        return [AgentProfile.model_validate(agent) for agent in registry.list_agents(self._spool, capability)["agents"]]

    def send(
        self,
        from_agent: str,
        to_agent: str,
        body: str,
        subject: str | None = None,
        payload_type: PayloadType | str | None = None,
        payload_data: dict[str, Any] | None = None,
        reply_to: str | None = None,
        conversation_id: str | None = None,
        priority: Priority | str = Priority.NORMAL,
        ttl_hours: float | None = None,
    ) -> str:
        """Returns the message's id. Mail to a name that nobody has waits on this node, with a warning in the log."""
        draft = Draft(to_agent, body, subject, priority, payload_type, payload_data, reply_to, conversation_id)
        draft.ttl_hours = ttl_hours or None
        with self._spool.read() as db:
            draft.to = recipients.new_inbox(db, draft) or to_agent
        (sent,) = self._mailbox.send(from_agent, [draft])
        if sent.warning:
            self._warn([sent.warning])
        return sent.id

    def poll(self, agent_id: str, limit: int = 10, lease_seconds: float | None = None) -> list[MessageV2]:
        """Leases waiting mail, most urgent first. What is not acknowledged before its lease ends is offered again."""
        return [from_message(message) for message in self._mailbox.take(agent_id, limit, lease_seconds or None)]

    def ack(self, message_id: str, agent_id: str) -> bool:
        """Marks a message as done. False if the agent has never polled it."""
        return _was_held(lambda: self._mailbox.ack(agent_id, [message_id]))

    def nack(self, message_id: str, agent_id: str, error: str | None = None) -> bool:
        """Gives a message back, to be offered again or, after its last attempt, to fail. False as for `ack`."""
        return _was_held(lambda: self._mailbox.nack(agent_id, message_id, error))

    def status(self, message_id: str) -> dict[str, Any] | None:
        """A dict of `message_id`, `status` and `deliveries`, or None if this node has no such message."""
        report = self._mailbox.status(message_id)
        if not report["found"]:
            return None
        return {"message_id": report["message_id"], "status": report["status"], "deliveries": report["deliveries"]}


def _was_held(end_lease: Callable[[], object]) -> bool:
    try:
        end_lease()
    except AgentCommError as error:
        if error.code not in _NOT_HELD:
            raise
        return False
    return True


def _open(config: AgentCommConfig) -> Spool:
    usual = Home.locate(project_root=config.project_root)
    home = Home(usual.path, config.db_path or usual.spool)
    is_new = not home.spool.exists()
    try:
        spool = open_spool(home)
    except AgentCommError as error:
        if error.code != "agentspool_database":
            raise
        raise AgentCommError(f"{error.message}{_variables_for(home)}", code=error.code) from None
    if is_new and source.has_data(home.path, but=home.spool):
        command = typed(home, "import", str(home.path))
        log.warning("%s holds agentspool's data, which is not in use. Take it over: %s", home.path, command)
    return spool


def _variables_for(home: Home) -> str:
    """What a command needs to open this spool, if it is not at its usual place in the home. No flag names a spool."""
    if home.spool == Home(home.path).spool:
        return ""
    return f' (with AGENT_COMM_HOME set to "{home.path}", and AGENT_COMM_DB_PATH to "{home.spool}")'
