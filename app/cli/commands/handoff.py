"""The `handoff` commands."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_comm.cli import output, progress, teamwork
from agent_comm.cli.context import AgentName, Attach, read_stdin, the_spool
from agent_comm.cli.teamwork import Viewer
from agent_comm.crypto.encoding import Json
from agent_comm.node.team import baton, handoff_files, handoffs, moves

if TYPE_CHECKING:
    from agent_comm.node.attachments.staging import Staging

handoff_app = typer.Typer(
    no_args_is_help=True, help="Work with one owner at a time, and all that the owner needs to know."
)

_WHOM = "bob, bob@desk, '#space', '#space/seat', cap:research, or several separated by commas."

HandoffId = Annotated[str, typer.Argument(metavar="ID", help="A handoff's id.")]
Note = Annotated[str | None, typer.Option("--note", "-n", metavar="TEXT", help="A word to the others.")]
File = Annotated[
    str | None, typer.Option("--file", "-f", metavar="BATON", help="Fields as JSON, TOML or Markdown; - reads stdin.")
]
NextAction = Annotated[str | None, typer.Option(metavar="TEXT", help="What to do first.")]


def _fields(file: str | None, next_action: str | None) -> Json:
    read = {} if file is None else baton.parse(read_stdin()) if file == "-" else baton.read(Path(file).expanduser())
    return read if next_action is None else read | {"next_action": next_action}


def _print_baton(fields: Json) -> None:
    for name, value in fields.items():
        teamwork.field(name.replace("_", " ").capitalize(), value)


def _print_files(result: Json) -> None:
    for entry in result.get("files", ()):
        where = f"{entry['message_id']} ({entry['status'].replace('_', ' ')})"
        print(output.line(f"Files of {entry['move']} by {entry['by']}: {where}"))
        output.files(entry.get("attachments", ()), "  ")


@contextlib.contextmanager
def _staged(paths: list[str] | None) -> Iterator["Staging | None"]:
    if not paths:
        yield None
        return
    with progress.shown() as report, handoff_files.staged(the_spool(), paths, progress=report) as files:
        yield files


def _run(ctx: typer.Context, id: str, agent: str, attach: list[str] | None = None, **options: Any) -> None:
    action = ctx.command.name or ""
    with _staged(attach) as files:
        result = handoffs.run(the_spool(), action, id, agent, files=files, **options)
    done = f"Handoff: {result['handoff_id']}\nState: {result['state']}\nOwner: {result['owner'] or 'nobody'}"
    teamwork.command_result(result, done, f"{action} of {result['handoff_id']}")
    if not output.as_json():
        _print_baton(result.get("baton", {}))
        _print_files(result)


@handoff_app.command()
def offer(
    sender: Annotated[str, typer.Argument(metavar="FROM", help="An agent on this node.")],
    to: Annotated[str, typer.Argument(metavar="TO", help=_WHOM)],
    objective: Annotated[str | None, typer.Argument(metavar="OBJECTIVE", help="What the work is for.")] = None,
    deliverable: Annotated[str | None, typer.Option(metavar="TEXT", help="What must come back.")] = None,
    proof_bar: Annotated[str | None, typer.Option(metavar="TEXT", help="What a submission must show.")] = None,
    next_action: NextAction = None,
    file: File = None,
    note: Note = None,
    attach: Attach = None,
) -> None:
    """Offer work. The first to accept owns it. It needs an objective and a deliverable, here or in the file."""
    terms = {"objective": objective, "deliverable": deliverable, "proof_bar": proof_bar}
    fields = _fields(file, next_action)
    with _staged(attach) as files:
        result = handoffs.offer(the_spool(), sender, to, fields, note, files, **terms)
    output.result(result, f"Offered: {result['handoff_id']}")


# Stacked commands are registered, and listed in --help, from the bottom up.
@handoff_app.command("cancel", help="As its creator, call the work off.")
@handoff_app.command("approve", help="As its creator, close work that was submitted.")
@handoff_app.command("accept", help="Take on work that is offered to AGENT, and print its baton.")
def _plain(ctx: typer.Context, id: HandoffId, agent: AgentName, note: Note = None) -> None:
    _run(ctx, id, agent, note=note)


@handoff_app.command("block", help="As its owner, say that the work cannot go on, and why.")
@handoff_app.command("update", help="Report progress or change the baton. An owner's update ends a block.")
@handoff_app.command("decline", help="Turn down an offer or, as its owner, abandon the work.")
def _with_baton(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    note: Note = None,
    next_action: NextAction = None,
    file: File = None,
) -> None:
    _run(ctx, id, agent, note=note, fields=_fields(file, next_action))


@handoff_app.command("reopen", help="As its creator, send it back to its owner, or offer it anew.")
@handoff_app.command("pass", help="As its owner, offer it to another agent. AGENT owns it until that one accepts.")
def _with_recipient(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    to: Annotated[str | None, typer.Option("--to", metavar="WHOM", help=_WHOM)] = None,
    note: Note = None,
    next_action: NextAction = None,
    file: File = None,
    attach: Attach = None,
) -> None:
    _run(ctx, id, agent, attach, to=to, note=note, fields=_fields(file, next_action))


@handoff_app.command()
def submit(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    proof: Annotated[str | None, typer.Option(metavar="TEXT", help="How the proof bar is met.")] = None,
    note: Note = None,
    file: File = None,
    attach: Attach = None,
) -> None:
    """As its owner, hand the work in for approval."""
    _run(ctx, id, agent, attach, proof=proof, note=note, fields=_fields(file, None))


@handoff_app.command()
def move(id: HandoffId, agent: teamwork.Mover = None, to: teamwork.MoveTo = None) -> None:
    """Give a handoff another home node, also after its home was revoked or has left."""
    result = moves.move_handoff(the_spool(), id, agent, to)
    teamwork.move_result(result, result["handoff_id"])


@handoff_app.command()
def show(id: HandoffId, agent: Viewer = None) -> None:
    """Show a handoff's state, owner, baton and events."""
    found = handoffs.show(the_spool(), id, agent)
    if output.as_json():
        output.json(found)
        return
    head = {"handoff": found["handoff_id"], **{name: found[name] for name in ("state", "owner", "creator", "home")}}
    whole = head | {"offered_to": ", ".join(found["offered_to"])} | found["baton"] | {"proof": found["proof"]}
    _print_baton({name: value for name, value in whole.items() if value})
    _print_files(found)
    print()
    teamwork.history(found)


@handoff_app.command("list")
def listing(
    agent: Viewer = None,
    state: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only those in this state.")] = None,
) -> None:
    """List handoffs, newest first."""
    found = handoffs.listing(the_spool(), agent, state)
    rows = (
        (h["handoff_id"], teamwork.flagged(h, "state"), h["owner"], h["creator"], h["objective"].partition("\n")[0])
        for h in found["handoffs"]
    )
    empty = "No handoffs. See: agent-comm handoff offer --help"
    output.listing(found, ("ID", "STATE", "OWNER", "CREATOR", "OBJECTIVE"), rows, empty)
