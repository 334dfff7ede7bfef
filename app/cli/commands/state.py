"""Reading an agent's state, here or on another node, and sharing it."""

from collections.abc import Mapping
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import AgentName, JsonFlag, spool_of
from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import queries
from agent_comm.node.agent_state.queries import Query
from agent_comm.node.errors import AgentCommError

app = typer.Typer()
state_app = typer.Typer(no_args_is_help=True, help="Read an autonomous agent's state files, on any node.")
app.add_typer(state_app, name="state", rich_help_panel="Agents")

Whose = Annotated[
    str | None, typer.Argument(metavar="[AGENT]", help="An address. Default: the folder FORGE_WHISPER_REPO_ROOT.")
]
Asker = Annotated[str | None, typer.Option("--as", metavar="AGENT", help="Ask as this agent of this node.")]
Root = Annotated[str | None, typer.Option("--repo-root", metavar="DIR", help="Read a subfolder instead.")]
Count = Annotated[int | None, typer.Option("-n", "--limit", metavar="N", help="How many.")]

_COLUMNS = {
    "learnings": ("time", "emoji", "description"),
    "ticks": ("ts", "tick", "action", "score", "held", "learning"),
    "hypotheses": ("id", "latest_status_label", "title", "latest_status"),
}


@state_app.command()
def forge(
    ctx: typer.Context, agent: Whose = None, asker: Asker = None, root: Root = None, as_json: JsonFlag = False
) -> None:
    """Show the tick count, last action, streak, micro-goal and scores."""
    _show(ctx, Query.of(queries.FORGE, root=root), agent, asker, as_json)


@state_app.command()
def learnings(
    ctx: typer.Context,
    agent: Whose = None,
    n: Count = None,
    asker: Asker = None,
    root: Root = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the latest notes of the activity log: 10, or at most 100."""
    _show(ctx, Query.of(queries.LEARNINGS, n, root=root), agent, asker, as_json)


@state_app.command()
def ticks(
    ctx: typer.Context,
    agent: Whose = None,
    n: Count = None,
    asker: Asker = None,
    root: Root = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the last ticks: 20, or at most 200."""
    _show(ctx, Query.of(queries.TICKS, n, root=root), agent, asker, as_json)


@state_app.command()
def hypotheses(
    ctx: typer.Context,
    agent: Whose = None,
    path: Annotated[str | None, typer.Option(metavar="FILE", help="Another Markdown file in the folder.")] = None,
    asker: Asker = None,
    root: Root = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each hypothesis with its latest verdict."""
    _show(ctx, Query.of(queries.HYPOTHESES, path=path, root=root), agent, asker, as_json)


@state_app.command()
def pulse(
    ctx: typer.Context, agent: Whose = None, asker: Asker = None, root: Root = None, as_json: JsonFlag = False
) -> None:
    """Show Bitcoin's tip, fees and mempool size."""
    _show(ctx, Query.of(queries.PULSE, root=root), agent, asker, as_json)


def _show(ctx: typer.Context, query: Query, agent: str | None, asker: str | None, as_json: bool) -> None:
    import asyncio

    from agent_comm.node.agent_state import shares
    from agent_comm.transports import agent_state

    try:
        result = asyncio.run(agent_state.ask(spool_of(ctx), query, agent, asker))
    except AgentCommError as error:
        if error.code == shares.NOT_SHARED and asker is None:
            output.warn("If it is shared with one agent of this node, ask as that one: --as AGENT")
        raise
    if as_json:
        output.json(result)
        return
    if "error" in result:
        raise AgentCommError(str(result.get("message")), code=str(result["error"]))
    key = query.source.entries
    if key and result[key]:
        headings = [column.removeprefix("latest_status_").replace("_", " ").upper() for column in _COLUMNS[key]]
        output.table(headings, ([entry.get(column) for column in _COLUMNS[key]] for entry in result[key]))
        print()
    _outline({name: value for name, value in result.items() if name not in (key, "warning", "stale", "stale_reason")})
    output.warn(result.get("warning"))
    if result.get("stale"):
        output.warn(f"This answer is {result['age_seconds']:,} s old. {result['stale_reason']}")


def _outline(facts: Mapping[str, object], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values()):
            print(f"{indent}{output.line(name)}:")
            _outline(value, indent + "  ")
            continue
        shown = ", ".join(f"{k} {_word(v)}" for k, v in value.items()) if isinstance(value, dict) else _word(value)
        print(f"{indent}{output.line(name)}: {output.line(shown or '-')}")


def _word(value: object) -> str:
    return "-" if value is None else str(value)


@state_app.command()
def share(
    ctx: typer.Context,
    agent: AgentName,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that holds its state files.")],
    readers: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="ADDRESS", help="Only this agent, or with @NODE that whole node. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Let member nodes read an agent's state. It replaces any earlier share of that agent."""
    from agent_comm.node.agent_state import shares

    done = shares.share(spool_of(ctx), agent, folder, readers or ())
    output.result(done, as_json, f"Shared: {done['agent']}\nFolder: {done['folder']}\nWith: {_audience(done)}")


@state_app.command()
def unshare(ctx: typer.Context, agent: AgentName, as_json: JsonFlag = False) -> None:
    """Stop sharing an agent's state."""
    from agent_comm.node.agent_state import shares

    done = shares.unshare(spool_of(ctx), agent)
    output.result(
        done, as_json, f"Unshared: {done['agent']}" if done["removed"] else f"{done['agent']} was not shared."
    )


@state_app.command("shares")
def list_shares(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List what this node shares, and with whom."""
    from agent_comm.node.agent_state import shares

    found = shares.listing(spool_of(ctx))
    if as_json:
        output.json(found)
    elif found["shares"]:
        output.table(("AGENT", "WITH", "FOLDER"), ((s["agent"], _audience(s), s["folder"]) for s in found["shares"]))
    else:
        print("Nothing is shared. Share a folder with: agent-comm state share AGENT DIR")


def _audience(shared: Json) -> str:
    return ", ".join(shared["with"]) or "member nodes"
