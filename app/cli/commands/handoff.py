"""The `handoff` commands."""

import sys
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_comm.cli import departure, output, progress, teamwork
from agent_comm.cli.context import AgentName, Attach, read_stdin, the_spool
from agent_comm.cli.teamwork import Viewer
from agent_comm.crypto.encoding import Json
from agent_comm.node.branches import changes, fetching, sending
from agent_comm.node.team import baton_files, handoffs, moves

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
Branch = Annotated[
    str | None,
    typer.Option("--branch", "-b", metavar="BRANCH", help="A git branch, or HEAD, whose commits go with it."),
]
Base = Annotated[
    str | None,
    typer.Option(metavar="REV", help="A commit that the other side has. Default: what it gave, or what is pushed."),
]
Repo = Annotated[str | None, typer.Option(metavar="DIR", help="The git repository. Default: this folder's.")]
Deadline = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="When it is due, set by its creator: 2h, 17:30, 'tomorrow 9am', or none."),
]
To = Annotated[str | None, typer.Option("--to", metavar="WHOM", help=_WHOM)]


def _baton(file: str | None, next_action: str | None) -> baton_files.Parsed:
    read = baton_files.Parsed({})
    if file is not None:
        read = baton_files.parse(read_stdin()) if file == "-" else baton_files.read(Path(file).expanduser())
    return read if next_action is None else read._replace(fields=read.fields | {"next_action": next_action})


def _warned(result: Json, baton: baton_files.Parsed | None) -> Json:
    warnings = filter(None, [result.get("warning"), baton and baton.warning])
    return result | {"warning": warning} if (warning := " ".join(warnings)) else result


def _print_baton(fields: Json) -> None:
    for name, value in fields.items():
        teamwork.field(name.replace("_", " ").capitalize(), value)


def _deadline(result: Json) -> Json:
    """A result's deadline as a field to print, in this device's time zone."""
    if "deadline" not in result:
        return {}
    remarks = ", ".join(filter(None, ["overdue" * result["overdue"], result.get("due")]))
    local = datetime.fromisoformat(result["deadline"]).astimezone().isoformat(" ")
    return {"deadline": local + f" ({remarks})" * bool(remarks)}


def _print_files(result: Json) -> None:
    for entry in result.get("files", ()):
        where = f"{entry['message_id']} ({entry['status'].replace('_', ' ')})"
        print(output.line(f"Files of {entry['move']} by {entry['by']}: {where}"))
        output.files(entry.get("attachments", ()), "  ")


def _print_branch(result: Json) -> None:
    if (branch := result.get("branch")) and not output.as_json():
        sent = f"{changes.counted(branch['count'])}, {branch['size']:,} bytes"
        sent = sent if branch["count"] else "no new commits, so only its id goes"
        # Scripts read the id from stdout.
        print(output.line(f"Branch: {branch['name']} at {branch['head'][:12]} ({sent})"), file=sys.stderr)


def _run(
    ctx: typer.Context,
    id: str,
    agent: str,
    files: sending.Files | None = None,
    baton: baton_files.Parsed | None = None,
    **options: Any,
) -> None:
    action = ctx.command.name or ""
    with progress.shown() as report:
        files = replace(files or sending.Files(), progress=report)
        fields = baton.fields if baton else None
        result = _warned(sending.run(the_spool(), action, id, agent, files, fields=fields, **options), baton)
    if not result["success"]:
        # The status keeps `accept && work` from starting on what a rival may have.
        output.result(result, f"Pending: {action} of {result['handoff_id']}. It is not yours yet.")
        raise typer.Exit(1)
    done = f"Handoff: {result['handoff_id']}\nState: {result['state']}\nOwner: {result['owner'] or 'nobody'}"
    teamwork.command_result(result, done, f"{action} of {result['handoff_id']}")
    _print_branch(result)
    if not output.as_json():
        _print_baton(_deadline(result) | result.get("baton", {}))
        _print_files(result)
    departure.report(result["handoff_id"])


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
    branch: Branch = None,
    base: Base = None,
    repo: Repo = None,
    deadline: Deadline = None,
) -> None:
    """Offer work. The first to accept owns it. It needs an objective, and a deliverable or a branch."""
    terms = {"objective": objective, "deliverable": deliverable, "proof_bar": proof_bar}
    baton = _baton(file, next_action)
    with progress.shown() as report:
        files = sending.Files(attach, branch, base, repo, progress=report)
        result = sending.offer(the_spool(), sender, files, to, baton.fields, note, deadline=deadline, **terms)
    output.result(_warned(result, baton), f"Offered: {result['handoff_id']}")
    _print_branch(result)
    departure.report(result["handoff_id"])


# Stacked commands are registered, and listed in --help, from the bottom up.
@handoff_app.command("cancel", help="As its creator, call the work off.")
@handoff_app.command("approve", help="As its creator, close work that was submitted.")
@handoff_app.command(
    "accept", help="Take on work that is offered to AGENT, and print its baton. Exits 1 unless it is yours."
)
def _plain(ctx: typer.Context, id: HandoffId, agent: AgentName, note: Note = None) -> None:
    _run(ctx, id, agent, note=note)


@handoff_app.command("block", help="As its owner, say that the work cannot go on, and why.")
@handoff_app.command("decline", help="Turn down an offer or, as its owner, abandon the work.")
def _with_baton(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    note: Note = None,
    next_action: NextAction = None,
    file: File = None,
) -> None:
    _run(ctx, id, agent, note=note, baton=_baton(file, next_action))


@handoff_app.command()
def update(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    note: Note = None,
    next_action: NextAction = None,
    file: File = None,
    deadline: Deadline = None,
) -> None:
    """Report progress, or change the baton or the deadline. An owner's update ends a block."""
    _run(ctx, id, agent, note=note, baton=_baton(file, next_action), deadline=deadline)


@handoff_app.command("reassign", help="As its creator, take it from whoever has it, and offer it to another agent.")
@handoff_app.command("reopen", help="As its creator, send it back to its owner, or offer it anew.")
@handoff_app.command("pass", help="As its owner, offer it to another agent. AGENT owns it until that one accepts.")
def _with_recipient(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    to: To = None,
    note: Note = None,
    next_action: NextAction = None,
    file: File = None,
    attach: Attach = None,
    branch: Branch = None,
    base: Base = None,
    repo: Repo = None,
    deadline: Deadline = None,
) -> None:
    files = sending.Files(attach, branch, base, repo)
    _run(ctx, id, agent, files, to=to, note=note, baton=_baton(file, next_action), deadline=deadline)


@handoff_app.command()
def submit(
    ctx: typer.Context,
    id: HandoffId,
    agent: AgentName,
    proof: Annotated[str | None, typer.Option(metavar="TEXT", help="How the proof bar is met.")] = None,
    note: Note = None,
    file: File = None,
    attach: Attach = None,
    branch: Branch = None,
    base: Base = None,
    repo: Repo = None,
) -> None:
    """As its owner, hand the work in for approval."""
    files = sending.Files(attach, branch, base, repo)
    _run(ctx, id, agent, files, proof=proof, note=note, baton=_baton(file, None))


@handoff_app.command()
def fetch(
    id: HandoffId,
    agent: AgentName,
    repo: Repo = None,
    name: Annotated[str | None, typer.Option("--as", metavar="NAME", help="The branch. Default: handoff/ID.")] = None,
) -> None:
    """Make a local branch of the commits that were submitted or offered to AGENT. No working tree is touched."""
    found = fetching.fetch(the_spool(), id, agent, repo, name)
    if output.as_json():
        output.json(found)
        return
    commits = [f"{commit['id'][:8]} {commit['subject']}" for commit in found["commits"]]
    commits += [f"and {found['count'] - len(commits):,} more"] * (found["count"] > len(commits))
    came = "mail after the submission" if found["after_submission"] else found["move"]
    shown = {
        "branch": f"{found['branch']} at {found['head'][:12]}" + " (unchanged)" * (not found["changed"]),
        "from": f"{found['by']} ({came})",
        "commits": commits or "none beyond what the repository had",
        **{key: found[key] for key in ("state", "proof", "next") if found[key]},
    }
    _print_baton(shown)
    output.warn(found.get("warning"))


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
    blocks = [event.get("note") for event in found["events"] if event["move"] == "block"]
    outcome = {"proof": found["proof"], "blocked": blocks[-1] if blocks and found["state"] == "blocked" else None}
    undecided = [f"not {agent}'s yet, until {found['home']} says who was first" for agent in found.get("undecided", ())]
    head |= {"offered_to": teamwork.first_few(found["offered_to"]), "undecided": "; ".join(undecided)}
    whole = head | _deadline(found) | found["baton"] | outcome
    _print_baton({name: value for name, value in whole.items() if value})
    _print_files(found)
    print()
    teamwork.history(found, above=outcome.values())
    departure.show(found)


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
