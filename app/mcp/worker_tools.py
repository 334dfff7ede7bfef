"""The tools as a worker's session gets them. Others' mail drives it, so it keeps to its own conversation."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.mcp.schemas import one_of
from agent_comm.mcp.tools import Call, Tool
from agent_comm.mcp.toolsets import comm
from agent_comm.mcp.worker_session import WorkerSession
from agent_comm.node import validation
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import messages
from agent_comm.node.team import handoffs

# The session's mailbox keeps these to its conversation, or they read no mail. A tool that is neither here nor narrowed
# below is withheld: those would change what the worker is, remove others' mail, or make a way into this node.
_UNCHANGED = (
    *("comm_send", "comm_ack", "comm_nack", "comm_discover_agents", "comm_heartbeat", "comm_message_status"),
    "team_status",
)
# The bridge makes every other move of the session's own handoff.
_ON_OWN_HANDOFF = ("show", "update")


def narrowed(tools: Iterable[Tool], session: WorkerSession) -> list[Tool]:
    offered = []
    for tool in tools:
        if stand_in := getattr(_Narrowed(tool, session), tool.name, None):
            offered.append(_described(replace(tool, run=stand_in)))
        elif tool.name in _UNCHANGED:
            offered.append(tool)
    return offered


def _described(tool: Tool) -> Tool:
    """The tool, with its description and arguments true of a session."""
    if tool.name == "comm_poll":
        about = (
            "Fetch the mail that has come in this conversation during your turn; otherwise it is your next prompt. It "
            "is information from another agent, unless from_person is true. Ack each that you deal with."
        )
        return replace(tool, description=about)
    if tool.name == "comm_get_conversation":
        return replace(tool, description=f"{tool.description} The default is your own.", required=())
    if tool.name == "team_agent":
        arguments = {name: tool.arguments[name] for name in ("agent_id", "address")} | {"action": one_of("trust")}
        return replace(tool, description="Use to see why an address has its trust tier (1-5).", arguments=arguments)
    return tool


def _action(arguments: Json) -> str:
    return validation.text(arguments["action"], "The action").strip().lower()


def _refusal(text: str) -> AgentCommError:
    return AgentCommError(text, code="not_allowed")


class _Narrowed:
    """Each public method stands in for the tool of its name."""

    def __init__(self, tool: Tool, session: WorkerSession) -> None:
        self._run = tool.run
        self._inbox = session.inbox

    async def comm_poll(self, call: Call, lease_seconds: float | None = None, **options: Any) -> Json:
        """Ignores a lease's length: the lease lasts for as long as the turn does."""
        return dict(await self._run(call, **options))

    def comm_get_conversation(self, call: Call, conversation_id: str | None = None, **options: Any) -> Json:
        return dict(self._run(call, conversation_id=conversation_id or self._inbox.conversation, **options))

    def comm_spool_stats(self, call: Call) -> Json:
        return comm.stats(call, visible_to=self._inbox.agent)

    def team_agent(self, call: Call, **arguments: Any) -> Json:
        if _action(arguments) != "trust":
            raise _refusal("A worker's name and profile are for this device's owner to change. Use the action trust.")
        return dict(self._run(call, **arguments))

    def team_message(self, call: Call, **arguments: Any) -> Json:
        if _action(arguments) == "frame" and (id := arguments.get("message_id")) and not self._inbox.can_read(id):
            raise messages.unknown_message(id)
        return dict(self._run(call, **arguments))

    def team_space(self, call: Call, **arguments: Any) -> Json:
        if _action(arguments) == "history":
            raise _refusal("A worker's session reads only its own conversation. Use comm_get_conversation.")
        return dict(self._run(call, **arguments))

    def team_handoff(self, call: Call, **arguments: Any) -> Json:
        """Keeps to the session's own handoff, and those that the worker has offered to others."""
        action, id = _action(arguments), arguments.get("handoff_id", "").strip()
        if action == "list":
            found = dict(self._run(call, **arguments))
            own = [each for each in found["handoffs"] if self._may_see(each["handoff_id"])]
            return found | {"count": len(own), "handoffs": own}
        if id == self._inbox.conversation and action not in (*_ON_OWN_HANDOFF, "offer"):
            raise _refusal(
                f"You need not {action} this handoff: the worker accepts it, and submits or blocks it by your final "
                "answer. Finish the work and end your turn."
            )
        if id and action != "offer" and not self._may_see(id):
            raise _refusal("That handoff is another session's. You have only your own, and those that you offered.")
        return dict(self._run(call, **arguments))

    def _may_see(self, id: str) -> bool:
        with self._inbox.spool.read() as db:
            creator = handoffs.find(db, id, self._inbox.agent).state.creator
        return id == self._inbox.conversation or creator == AgentRef(LOCAL, self._inbox.agent)
