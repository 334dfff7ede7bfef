"""Read-only tools for an autonomous agent's state: five under forge-whisper's names, and one for any other file."""

import asyncio

from agent_comm.crypto.encoding import Json
from agent_comm.mcp import budget
from agent_comm.mcp.schemas import ADDRESS, POSITIVE_INTEGER, TEXT, described
from agent_comm.mcp.tools import Call, Tool
from agent_comm.node.agent_state import queries
from agent_comm.transports import agent_state

# 200 ticks cannot fit the usual budget even without their texts, and whoever asks for so many expects them.
_ENTRY_CHARACTERS = 400
_MAX_CHARACTERS = 200 * _ENTRY_CHARACTERS
_AGENT = described(ADDRESS, "Whose, such as forge@desk. Default: the local folder")


async def _ask(call: Call, query: queries.Query, agent: str | None) -> Json:
    if agent:
        await asyncio.to_thread(call.session.await_name)
    result = await agent_state.ask(call.spool, query, agent, call.session.agent)
    room = max(budget.ROOM, min(query.n * _ENTRY_CHARACTERS, _MAX_CHARACTERS))
    return await asyncio.to_thread(query.fit, result, room)


async def _file(call: Call, agent: str | None = None, name: str | None = None, n: int | None = None) -> Json:
    return await _ask(call, queries.Query.of_file(name, n), agent)


def _count(source: queries.StateFile) -> Json:
    return described(POSITIVE_INTEGER, f"Default {source.default_n}, at most {source.max_n}")


def _tool(name: str, description: str, **arguments: Json) -> Tool:
    async def run(
        call: Call, agent: str | None = None, n: int | None = None, path: str | None = None, repoRoot: str | None = None
    ) -> Json:
        return await _ask(call, queries.Query.of(name, n, path, repoRoot), agent)

    source = queries.SOURCES[name]
    if source.max_n:
        arguments["n"] = _count(source)
    arguments["agent"] = _AGENT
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
    _tool(
        queries.PULSE,
        "An agent's own pulse, of any shape. Without one: Bitcoin's tip, fees in sat/vB and mempool size.",
    ),
    Tool(
        queries.FILE,
        "A file that an agent shares by name: a JSON file's value, or the last n lines of a log or text.",
        _file,
        {"name": described(TEXT, "Leave out to list the names"), "n": _count(queries.NAMED_FILE), "agent": _AGENT},
        read_only=True,
        verbatim=True,
    ),
]
