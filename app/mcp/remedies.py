"""Fitting the remedies in a tool's error, warning and delivery notices to a model, which may have tools alone."""

from collections.abc import Mapping

from agent_comm.crypto.encoding import Json
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Tool
from agent_comm.node import advice
from agent_comm.node.home import typed
from agent_comm.node.mail import notices

# The tool, and its action, that does what a command does
EQUIVALENTS = {
    "agents": ("comm_discover_agents", None),
    "peers": ("comm_spool_stats", None),
    "status ARG": ("comm_message_status", None),
    "cleanup": ("comm_cleanup", None),
    **{f"space {action}": ("team_space", action) for action in ("list", "join", "leave", "invite")},
    "space members ARG": ("team_space", "members"),
    **{f"handoff {action}": ("team_handoff", action) for action in ("list", "show")},
    "handoff cancel ARG AGENT": ("team_handoff", "cancel"),
    "trust show ARG": ("team_agent", "trust"),
    "signal list": ("team_signal", "list"),
}


def fitted(result: Json, tools: Mapping[str, Tool], called: str, session: AgentSession) -> Json:
    """The result of the tool `called`, naming in place of each command one of `tools`, or else who can run it."""

    def fit(text: str) -> str:
        if session.folder is None:
            text = advice.without_files(text)
        if "agent-comm " not in text and " --" not in text:
            return text
        instead = {
            command: f"the tool {name}" + (f" with the action {action}" if action else "")
            for command, (name, action) in EQUIVALENTS.items()
            if name in tools
        }
        arguments = tools[called].arguments if called in tools else ()
        # A client that is not on this device is shown none of its paths.
        if session.folder is None:
            return advice.for_program(text, instead, advice.RELAY_OWNER, arguments)
        return advice.for_terminal(advice.for_program(text, instead, "your user", arguments), typed(session.spool.home))

    found: Json = {key: fit(text) for key in ("message", "warning") if isinstance(text := result.get(key), str)}
    if called == "comm_poll" and "messages" in result:
        found["messages"] = [
            each | {"body": fit(each["body"])} if each.get("notice") and notices.has_remedy(each["body"]) else each
            for each in result["messages"]
        ]
    return result | found
