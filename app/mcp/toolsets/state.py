"""Five read-only tools for an autonomous agent's state, under forge-whisper's names."""

import asyncio

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import budget
from agent_comm.mcp.schemas import ADDRESS, POSITIVE_INTEGER, TEXT, described
from agent_comm.mcp.tools import Call, Tool
from agent_comm.node.agent_state import queries
from agent_comm.transports import agent_state

# 200 ticks cannot fit the usual budget even without their texts, and whoever asks for so many expects them.
_ENTRY_CHARACTERS = 400


def _tool(name: str, description: str, **arguments: Json) -> Tool:
    async def run(
        call: Call, agent: str | None = None, n: int | None = None, path: str | None = None, repoRoot: str | None = None
    ) -> Json:
        query = queries.Query.of(name, n, path, repoRoot)
        if agent:
            await asyncio.to_thread(call.session.await_name)
        result = await agent_state.ask(call.spool, query, agent, call.session.agent)
        return query.fit(result, max(budget.ROOM, query.n * _ENTRY_CHARACTERS))

    source = queries.SOURCES[name]
    if source.max_n:
        arguments["n"] = described(POSITIVE_INTEGER, f"Default {source.default_n}, at most {source.max_n}")
    arguments["agent"] = described(ADDRESS, "Whose, such as forge@desk. Default: the local folder")
    arguments["repoRoot"] = described(TEXT, "A subfolder to read instead")
    return Tool(name, description, run, arguments, read_only=True, verbatim=True, open_world=name == queries.PULSE)


TOOLS = [
    _tool(queries.FORGE, "An agent's tick count, last action and score, streak, sats goal and mean score per action."),
    _tool(queries.LEARNINGS, "An agent's latest notes on what it did and learnt, newest first."),
    _tool(queries.TICKS, "An agent's last ticks, oldest first: time, action, score and learning."),
    _tool(
        queries.HYPOTHESES,
        "An agent's research hypotheses, each with its test, prediction and latest verdict.",
        path=described(TEXT, "Another Markdown file in its folder"),
    ),
    _tool(queries.PULSE, "Bitcoin's tip, fees in sat/vB and mempool size, as the agent's device sees them."),
]
