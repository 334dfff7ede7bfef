"""The tools as an MCP server, whichever transport carries it. This is the one handler for their errors."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from agent_comm import __version__
from agent_comm.crypto.encoding import Json, dumps
from agent_comm.mcp import arguments, compact, remedies, unicode
from agent_comm.mcp.session import AgentSession
from agent_comm.mcp.tools import Call, Tool
from agent_comm.node.errors import AgentCommError, as_json, quote

log = logging.getLogger(__name__)

Context = ServerRequestContext[Any, Any]


def build(
    tools: Sequence[Tool],
    session_of: Callable[[Context], AgentSession],
    shown: Callable[[AgentCommError], AgentCommError] = lambda error: error,
    before_call: Callable[[Context, Tool], Awaitable[None]] | None = None,
) -> Server[Any]:
    """An MCP server with these tools. `shown` turns an error into what its client may see."""
    by_name = {tool.name: tool for tool in tools}

    async def list_tools(ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        bound = session_of(ctx).agent is not None
        return types.ListToolsResult(tools=[_listed(tool, bound) for tool in tools])

    async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        session = None
        try:
            if params.name not in by_name:
                raise AgentCommError(
                    f"There is no tool {quote(params.name)}. The tools are: {', '.join(by_name)}.", code="unknown_tool"
                )
            if before_call:
                await before_call(ctx, by_name[params.name])
            call = Call(session := session_of(ctx), str(ctx.request_id))
            result, failed = await _run(by_name[params.name], call, params.arguments or {}), False
            if unicode.was_repaired(ctx.params):
                result = _with_warning(result, unicode.WARNING)
        except AgentCommError as error:
            result, failed = as_json(shown(error)), True
        except Exception as error:
            log.exception("%s failed", params.name)
            result, failed = as_json(shown(AgentCommError(f"Unexpected failure: {error!r}", code="internal"))), True
        if session:
            result = remedies.fitted(result, by_name, params.name, session)
        return types.CallToolResult(content=[types.TextContent(type="text", text=dumps(result))], is_error=failed)

    return Server("agent-comm", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)


def _listed(tool: Tool, bound: bool) -> types.Tool:
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.schema(bound=bound), annotations=_hints(tool)
    )


def _hints(tool: Tool) -> types.ToolAnnotations:
    """A tool's annotations. Each that has MCP's default is left out, to save room in every agent's context."""
    hints = types.ToolAnnotations()
    if tool.read_only:
        hints.read_only_hint = True
    else:
        # Clients differ most in what they assume for this one, so it is stated either way.
        hints.destructive_hint = tool.destructive
        if tool.idempotent:
            hints.idempotent_hint = True
    if not tool.open_world:
        hints.open_world_hint = False
    return hints


async def _run(tool: Tool, call: Call, given: Json) -> Json:
    read = arguments.read(tool, given, call.session.agent)
    if tool.actor in read.values:
        call.session.check_actor(read.values[tool.actor])
    if tool.is_async:
        result = await tool.run(call, **read.values)
    else:
        result = await asyncio.to_thread(tool.run, call, **read.values)
    if call.session.is_compact and not tool.verbatim:
        result = compact.result(tool.name, read.values, result, call.spool.clock())
    return _with_warning(result, read.warning)


def _with_warning(result: Json, warning: str | None) -> Json:
    """Adds a warning after any that the result has."""
    return result | {"warning": f"{result.get('warning') or ''} {warning}".lstrip()} if warning else result
