"""Reading an agent's state, here or on another node, and sharing it."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from agent_comm.cli import output
from agent_comm.cli.context import AgentName, the_spool
from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.agent_state import access, queries
from agent_comm.node.errors import AgentCommError

state_app = typer.Typer(no_args_is_help=True, help="Read an autonomous agent's state files, on any node.")

Whose = Annotated[
    str | None, typer.Argument(metavar="AGENT", help="An address. Default: the folder FORGE_WHISPER_REPO_ROOT.")
]
Sharer = Annotated[str, typer.Argument(metavar="AGENT", help="An address.")]
Asker = Annotated[str | None, typer.Option("--as", metavar="AGENT", help="Ask as this agent of this node.")]
Root = Annotated[str | None, typer.Option("--repo-root", metavar="DIR", help="Read a subfolder instead.")]

_TOOLS = {
    "forge": queries.FORGE,
    "pulse": queries.PULSE,
    "learnings": queries.LEARNINGS,
    "ticks": queries.TICKS,
    "hypotheses": queries.HYPOTHESES,
}
_COLUMNS = {
    "learnings": ("time", "emoji", "description"),
    "ticks": ("ts", "tick", "action", "score", "held", "learning"),
    "hypotheses": ("id", "latest_status_label", "title", "latest_status"),
    "files": ("name", "format", "size", "written_at"),
}


@state_app.command("pulse", help="Show the agent's own pulse, or else Bitcoin's tip, fees and mempool size.")
@state_app.command("forge", help="Show the tick count, last action, streak, micro-goal and scores.")
def _figures(ctx: typer.Context, agent: Whose = None, asker: Asker = None, root: Root = None) -> None:
    _show(ctx, agent, asker, root=root)


@state_app.command("ticks", help="Show the last ticks: 20, or at most 200.")
@state_app.command("learnings", help="Show the latest notes of the activity log: 10, or at most 100.")
def _entries(
    ctx: typer.Context,
    agent: Whose = None,
    n: Annotated[int | None, typer.Option("-n", "--limit", metavar="N", help="How many.")] = None,
    asker: Asker = None,
    root: Root = None,
) -> None:
    _show(ctx, agent, asker, n=n, root=root)


@state_app.command()
def hypotheses(
    ctx: typer.Context,
    agent: Whose = None,
    path: Annotated[str | None, typer.Option(metavar="FILE", help="Another Markdown file in the folder.")] = None,
    asker: Asker = None,
    root: Root = None,
) -> None:
    """Show each hypothesis with its latest verdict."""
    _show(ctx, agent, asker, path=path, root=root)


@state_app.command()
def files(agent: Sharer, asker: Asker = None) -> None:
    """List the files that an agent shares by name."""
    _answer(queries.Query.of_file(), agent, asker)


@state_app.command()
def read(
    agent: Sharer,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name that `state files` lists.")],
    n: Annotated[int | None, typer.Option("-n", "--limit", metavar="N", help="How many lines.")] = None,
    asker: Asker = None,
) -> None:
    """Show a shared file: a JSON file's value, or the last lines of any other, 50 or at most 1,000."""
    _answer(queries.Query.of_file(queries.file_name(name), n), agent, asker)


def _show(ctx: typer.Context, agent: str | None, asker: str | None, **options: Any) -> None:
    _answer(queries.Query.of(_TOOLS[str(ctx.command.name)], **options), agent, asker)


def _answer(query: queries.Query, agent: str | None, asker: str | None) -> None:
    import asyncio

    from agent_comm.transports import agent_state

    try:
        result = asyncio.run(agent_state.ask(the_spool(), query, agent, asker))
    except AgentCommError as error:
        if error.code == access.NOT_SHARED and asker is None:
            output.warn("If it is shared with one agent of this node, ask as that one: --as AGENT")
        raise
    if output.as_json():
        output.json(result)
        return
    if "error" in result:
        raise AgentCommError(str(result.get("message")), code=str(result["error"]))
    if query.name:
        _print_file(result)
    else:
        _print_facts(result, query.source.entries)
    output.warn(result.get("warning"))
    if result.get("stale"):
        output.warn(f"This answer is {result['age_seconds']:,} s old. {result['stale_reason']}")


def _print_file(result: Json) -> None:
    """Prints the content alone, so that it can be piped on. What was left out goes to stderr."""
    if "lines" not in result:
        output.json(result["value"], indent=2)
    for line in result.get("lines", ()):
        if result.get("format") == "text":
            print(output.text(str(line)))
        else:
            output.json(line)
    if (total := result.get("total_in_log")) != result.get("count"):
        output.warn(f"These are the last {result.get('count')} of {total} lines.")
    if skipped := result.get("skipped"):
        output.warn(f"Lines that are not JSON were left out: {skipped}.")
    if result.get("truncated"):
        output.warn("Parts that were too long or too deep were cut.")


def _print_facts(result: Json, key: str | None) -> None:
    if key and result[key]:
        headings = [column.removeprefix("latest_status_").replace("_", " ").upper() for column in _COLUMNS[key]]
        output.table(headings, ([entry.get(column) for column in _COLUMNS[key]] for entry in result[key]))
        print()
    _outline({name: value for name, value in result.items() if name not in (key, "warning", "stale", "stale_reason")})


def _outline(facts: Mapping[str, object], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values()):
            print(f"{indent}{output.line(name)}:")
            _outline(value, indent + "  ")
            continue
        shown = ", ".join(f"{k} {_word(v)}" for k, v in value.items()) if isinstance(value, dict) else _word(value)
        print(f"{indent}{output.line(name)}: {output.line(shown or '-')}")


def _word(value: object) -> str:
    return "-" if value is None else dumps(value) if isinstance(value, list) else str(value)


@state_app.command()
def share(
    agent: AgentName,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that holds its state files.")],
    readers: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="ADDRESS", help="Only this agent, or with @NODE that whole node. Repeatable."),
    ] = None,
    named: Annotated[
        list[str] | None,
        typer.Option(
            "--file", metavar="[NAME=]PATH", help="A further JSON, JSON Lines or text file in DIR. Repeatable."
        ),
    ] = None,
) -> None:
    """Let member nodes read an agent's state. It replaces any earlier share of that agent."""
    from agent_comm.node.agent_state import share_admin

    done = share_admin.share(the_spool(), agent, folder, readers or (), named or ())
    lines = [f"Shared: {done['agent']}", f"Folder: {done['folder']}", f"With: {_audience(done)}"]
    lines += [f"File: {file['name']} is {file['path']} ({file['format']})" for file in done.get("files", ())]
    output.result(done, "\n".join(lines))


@state_app.command()
def unshare(agent: AgentName) -> None:
    """Stop sharing an agent's state."""
    from agent_comm.node.agent_state import share_admin

    done = share_admin.unshare(the_spool(), agent)
    summary = f"Unshared: {done['agent']}" if done["removed"] else f"{done['agent']} was not shared."
    output.result(done, summary)


@state_app.command("shares")
def list_shares() -> None:
    """List what this node shares, and with whom."""
    from agent_comm.node.agent_state import share_admin

    found = share_admin.listing(the_spool())
    rows = ((share["agent"], _audience(share), share["folder"], _names(share)) for share in found["shares"])
    empty = "Nothing is shared. Share a folder with: agent-comm state share AGENT DIR"
    output.listing(found, ("AGENT", "WITH", "FOLDER", "FILES"), rows, empty)


def _names(shared: Json) -> str:
    return ", ".join(file["name"] for file in shared.get("files", ()))


def _audience(shared: Json) -> str:
    return ", ".join(shared["with"]) or "member nodes"
