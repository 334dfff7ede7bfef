"""The tools as a token's holder gets them. It is not the device's user, so it reaches only its own agent's mail."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import budget, tools
from agent_comm.mcp.tools import Call, Tool
from agent_comm.mcp.toolsets import comm
from agent_comm.node import validation
from agent_comm.node.agents import absence, registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import conversations, status

# These act as the caller or list the agents. A mail tool that is neither here nor narrowed below is withheld: cleanup
# removes others' mail, and a secret would outlive the token that made it.
_AS_THEY_ARE = (
    *("comm_send", "comm_poll", "comm_ack", "comm_nack"),
    *("comm_discover_agents", "comm_heartbeat", "comm_deregister"),
)
_TELL_OF_WINDOWS = (
    *("comm_discover_agents", "comm_register_agent", "team_agent"),
    *("comm_send", "team_message", "team_handoff", "team_space"),
)


def load(names: Iterable[str], agent: str) -> list[Tool]:
    offered = []
    for name in names:
        for tool in tools.load(name):
            if narrowed := getattr(_Narrowed(tool, agent), tool.name, None):
                offered.append(replace(tool, run=narrowed))
            elif (name != "comm" and not tool.local_only) or tool.name in _AS_THEY_ARE:
                offered.append(tool)
    return [_without_windows(tool) for tool in offered]


def _without_windows(tool: Tool) -> Tool:
    """What this device's windows are doing, and in which folders, is not for the network."""

    def run(call: Call, **arguments: Any) -> Json:
        return _redacted(tool.run(call, **arguments))

    async def run_async(call: Call, **arguments: Any) -> Json:
        return _redacted(await tool.run(call, **arguments))

    return replace(tool, run=run_async if tool.is_async else run) if tool.name in _TELL_OF_WINDOWS else tool


def _redacted(result: Json) -> Json:
    for agent in [result["agent"]] if "agent" in result else result.get("agents", []):
        agent.update(dict.fromkeys(registry.WINDOW_KEYS))
    warning = absence.for_outsider(result.pop("warning", None))
    return result | ({"warning": warning} if warning else {})


class _Narrowed:
    """Each method stands in for the tool of its name."""

    def __init__(self, tool: Tool, agent: str) -> None:
        self._whole = tool.run
        self._agent = agent

    def comm_register_agent(self, call: Call, **details: Any) -> Json:
        """A route would have this device call a URL of the holder's choice, even after the token is revoked."""
        metadata = validation.json_object(
            details.get("metadata", {}), "The metadata", call.spool.settings.limits.json_depth
        )
        if "relay_url" in metadata[0] or details.get("transport", "").strip().lower() not in ("", "sqlite"):
            raise AgentCommError(
                "A token cannot change where an agent's mail goes. Leave out transport and relay_url.",
                code="not_allowed",
            )
        return dict(self._whole(call, **details))

    def team_agent(self, call: Call, **arguments: Any) -> Json:
        """A new name is the agent's for good: it would get the mail of a remote or later agent of that name."""
        if arguments.get("name"):
            raise AgentCommError(
                f"A token cannot rename its agent. Ask the relay's owner to run: agent-comm rename {self._agent} NAME",
                code="not_allowed",
            )
        return dict(self._whole(call, **arguments))

    def comm_message_status(self, call: Call, message_id: str, **options: Any) -> Json:
        """Someone else's message looks like one that does not exist, and a recipient sees no other recipient."""
        return comm.status_result(call, status.message_status(call.spool, message_id, self._agent), **options)

    def comm_get_conversation(
        self, call: Call, conversation_id: str, limit: int = comm.MAX_LISTED, after: str | None = None
    ) -> Json:
        limit, room = min(limit, comm.MAX_LISTED), budget.Budget()
        page = conversations.page(
            call.spool, conversation_id, limit, after, visible_to=self._agent, fits=lambda m: room.admits(m.to_dict())
        )
        return comm.conversation_result(page)

    def comm_spool_stats(self, call: Call) -> Json:
        """Counts the agent's own mail, and hides each peer's last error, which names the owner's addresses."""
        found = comm.stats(call, visible_to=self._agent)
        return found | {"peers": [peer | {"last_error": None} for peer in found["peers"]]}
