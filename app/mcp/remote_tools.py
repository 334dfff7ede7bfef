"""The tools as a token's holder gets them. A holder is not the device's user, so it reaches only its own mail."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import attachments, budget, tools
from agent_comm.mcp.tools import Call, Tool
from agent_comm.mcp.toolsets import comm
from agent_comm.node import validation
from agent_comm.node.agents import absence, registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import conversations, status, steps

# These act as the caller or list the agents. A mail tool that is neither here nor narrowed below is withheld: cleanup
# removes others' mail, and a secret would outlive the token that made it.
_UNCHANGED = (
    *("comm_send", "comm_poll", "comm_ack", "comm_nack"),
    *("comm_discover_agents", "comm_heartbeat", "comm_deregister"),
)
# Their results can say what the device's windows are doing.
_REDACTED = (
    *("comm_discover_agents", "comm_register_agent", "team_agent"),
    *("comm_send", "team_message", "team_handoff", "team_space"),
)


def load(names: Iterable[str], agent: str) -> list[Tool]:
    offered = []
    for name in names:
        for tool in tools.load(name):
            if narrowed := getattr(_Narrowed(tool, agent), tool.name, None):
                offered.append(replace(tool, run=narrowed))
            elif (name != "comm" and not tool.local_only) or tool.name in _UNCHANGED:
                offered.append(tool)
    return [_without_windows(_without_files(tool)) for tool in offered]


def _without_files(tool: Tool) -> Tool:
    """The tool without the arguments that name this device's paths."""
    arguments = {name: schema for name, schema in tool.arguments.items() if name not in attachments.ARGUMENTS}
    description = tool.description.replace(comm.OR_TO_SAVE, "")
    return replace(tool, description=description, arguments=arguments, read_only=tool.read_only or tool.spool_read_only)


def _without_windows(tool: Tool) -> Tool:
    """The tool, with its result no longer saying what this device's windows are doing, and in which folders."""

    def run(call: Call, **arguments: Any) -> Json:
        return _redacted(tool.run(call, **arguments))

    async def run_async(call: Call, **arguments: Any) -> Json:
        return _redacted(await tool.run(call, **arguments))

    return replace(tool, run=run_async if tool.is_async else run) if tool.name in _REDACTED else tool


def _redacted(result: Json) -> Json:
    for agent in [result["agent"]] if "agent" in result else result.get("agents", []):
        agent.update(dict.fromkeys(registry.WINDOW_KEYS))
    for key in steps.KEYS:
        result.pop(key, None)
    warning = absence.for_outsider(result.pop("warning", None))
    return result | ({"warning": warning} if warning else {})


class _Narrowed:
    """Each method stands in for the tool of its name."""

    def __init__(self, tool: Tool, agent: str) -> None:
        self._run = tool.run
        self._agent = agent

    def comm_register_agent(self, call: Call, **details: Any) -> Json:
        """Refuses a route, which would make this device call the holder's URL, even after the token is revoked."""
        max_depth = call.spool.settings.limits.json_depth
        metadata = validation.json_object(details.get("metadata", {}), "The metadata", max_depth)
        if "relay_url" in metadata[0] or details.get("transport", "").strip().lower() not in ("", "sqlite"):
            cause = "A token cannot change where an agent's mail goes. Leave out transport and relay_url."
            raise AgentCommError(cause, code="not_allowed")
        return dict(self._run(call, **details))

    def team_agent(self, call: Call, **arguments: Any) -> Json:
        """Refuses a rename, which would give the agent for good the mail of a remote or later agent of that name."""
        if arguments.get("name"):
            raise AgentCommError(
                f"A token cannot rename its agent. Ask the relay's owner to run: agent-comm rename {self._agent} NAME",
                code="not_allowed",
            )
        return dict(self._run(call, **arguments))

    def comm_message_status(self, call: Call, message_id: str, **options: Any) -> Json:
        """Shows someone else's message as one that does not exist, and shows a recipient no other recipient."""
        return comm.status_result(call, status.message_status(call.spool, message_id, self._agent), **options)

    def comm_get_conversation(
        self, call: Call, conversation_id: str, limit: int = comm.MAX_LISTED, after: str | None = None
    ) -> Json:
        limit, room = min(limit, comm.MAX_LISTED), budget.Budget()
        page = conversations.page(
            call.spool,
            conversation_id,
            limit,
            after,
            visible_to=self._agent,
            fits=lambda m: room.admits(attachments.message(call, m)),
        )
        return comm.conversation_result(call, page)

    def comm_spool_stats(self, call: Call) -> Json:
        """Counts the agent's own mail, and hides each peer's last error, which names the owner's addresses."""
        found = comm.stats(call, visible_to=self._agent)
        return found | {"peers": [peer | {"last_error": None} for peer in found["peers"]]}
