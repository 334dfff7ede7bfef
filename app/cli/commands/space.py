"""The `space` commands: membership, seats and presence. space_notes.py has `space note`."""

from typing import Annotated, Any

import typer

from agent_comm.cli import output, space_notes, teamwork
from agent_comm.cli.context import AgentName, the_spool
from agent_comm.cli.teamwork import SpaceName, Viewer
from agent_comm.node.team import moves, spaces

space_app = typer.Typer(no_args_is_help=True, help="Groups of agents across devices. To post, send to '#NAME'.")
space_app.add_typer(space_notes.note_app, name="note")

Whom = Annotated[str, typer.Argument(metavar="WHOM", help="An address, or several separated by commas.")]
SeatName = Annotated[str, typer.Argument(metavar="SEAT", help="A role, such as reviewer.")]
Seat = Annotated[str | None, typer.Option("--seat", metavar="SEAT", help="Also hold this seat, such as reviewer.")]
Take = Annotated[bool, typer.Option("--take", help="Take the seat even if it is held. Its holder is told.")]


def _run(ctx: typer.Context, done: str, space: str, agent: str, **options: Any) -> None:
    action = ctx.command.name or ""
    result = spaces.run(the_spool(), action, space, agent, **options)
    teamwork.command_result(result, f"{done} {result['space']}", f"{action} in {result['space']}")


@space_app.command()
def create(
    space: SpaceName,
    agent: AgentName,
    open: Annotated[bool, typer.Option("--open", help="Let any agent on a member node see and join it.")] = False,
    seat: Seat = None,
    history: Annotated[bool, typer.Option("--history", help="Give each agent that joins the earlier posts.")] = False,
) -> None:
    """Create an invite-only space, with this node as its home and AGENT as its owner."""
    result = spaces.create(the_spool(), space, agent, open=open, seat=seat, history=history)
    output.result(result, f"Created: {result['space']}")


@space_app.command()
def invite(ctx: typer.Context, space: SpaceName, agent: AgentName, whom: Whom) -> None:
    """As the member AGENT, let WHOM join."""
    _run(ctx, f"Invited: {whom.strip()} to", space, agent, whom=whom)


@space_app.command()
def join(ctx: typer.Context, space: SpaceName, agent: AgentName, seat: Seat = None, take: Take = False) -> None:
    """Join a space that is open, or that AGENT was invited to."""
    _run(ctx, "Joined:", space, agent, seat=seat, take=take)


@space_app.command()
def leave(ctx: typer.Context, space: SpaceName, agent: AgentName) -> None:
    """Leave a space, or turn down its invitation."""
    _run(ctx, "Left:", space, agent)


@space_app.command()
def remove(ctx: typer.Context, space: SpaceName, agent: AgentName, whom: Whom) -> None:
    """As the owner AGENT, put WHOM out until it is invited again."""
    _run(ctx, f"Removed: {whom.strip()} from", space, agent, whom=whom)


@space_app.command("seat")
def sit(ctx: typer.Context, space: SpaceName, agent: AgentName, seat: SeatName, take: Take = False) -> None:
    """Hold a seat, so that mail to '#SPACE/SEAT' comes to AGENT."""
    _run(ctx, f"Seated: {seat.strip()} in", space, agent, seat=seat, take=take)


@space_app.command()
def release(ctx: typer.Context, space: SpaceName, agent: AgentName, seat: SeatName) -> None:
    """Give up a seat."""
    _run(ctx, f"Released: {seat.strip()} in", space, agent, seat=seat)


@space_app.command()
def move(space: SpaceName, agent: teamwork.Mover = None, to: teamwork.MoveTo = None) -> None:
    """Give a space another home node, also after its home was revoked or has left."""
    result = moves.move_space(the_spool(), space, agent, to)
    teamwork.move_result(result, result["space"])


@space_app.command()
def status(
    agent: AgentName,
    state: Annotated[str | None, typer.Option(metavar="TEXT", help="A word or two, such as building.")] = None,
    task: Annotated[str | None, typer.Option(metavar="TEXT", help="What it is working on.")] = None,
    interruptibility: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="Which mail may wake it: always, high, urgent or never.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Clear whatever is not given.")] = False,
    space: Annotated[
        str | None, typer.Option("--space", metavar="SPACE", help="Its status in this space alone.")
    ] = None,
) -> None:
    """Show or set the status that an agent's spaces see. What is left out stays as it was."""
    given = [(value or "") if clear else value for value in (state, task, interruptibility)]
    r = spaces.set_status(the_spool(), agent, given[0], given[1], given[2], space)
    shown = f"State: {r['state'] or ''}\nTask: {r['current_task'] or ''}\nInterruptibility: {r['interruptibility']}"
    output.result(r, shown)


@space_app.command()
def members(space: SpaceName, agent: Viewer = None) -> None:
    """List the members, with their seats, presence and status."""
    found = spaces.members(the_spool(), space, agent)
    rows = [
        (
            *(m["address"], m["role"] + " (guest)" * ("guest" in m), ", ".join(m["seats"]), m["presence"]),
            *(m["interruptibility"], m["state"], m["current_task"]),
        )
        for m in found["members"]
    ]
    rows += [(address, "invited", "", "", "", "", "") for address in found["invited"]]
    output.listing(found, ("ADDRESS", "ROLE", "SEATS", "PRESENCE", "INTERRUPT", "STATE", "TASK"), rows, "No members.")


@space_app.command()
def history(
    space: SpaceName,
    agent: Viewer = None,
    limit: Annotated[int, typer.Option("--limit", "-l", metavar="N", help="At most this many posts.")] = 50,
) -> None:
    """Show who came and went, and the latest posts."""
    found = spaces.history(the_spool(), space, agent, limit)
    if output.as_json():
        output.json(found)
        return
    teamwork.history(found)
    for post in found["posts"]:
        about = f"{post['timestamp']} {post['from']}{' (guest)' * ('guest' in post)} to {post['to']}"
        about += " (the home's copy)" * ("earlier" in post) + " (in part)" * ("partial" in post)
        print()
        teamwork.field(output.line(about), "\n".join(filter(None, (post["subject"], post["body"]))))


@space_app.command("list")
def listing(agent: Viewer = None) -> None:
    """List the spaces that an agent is in, is invited to or could join."""
    found = spaces.listing(the_spool(), agent)
    rows = (
        (
            s["space"],
            s["home"],
            ("open" if s["open"] else "invite-only") + ", history" * ("history" in s),
            teamwork.flagged(s, "standing"),
        )
        for s in found["spaces"]
    )
    empty = "No spaces. Start one with: agent-comm space create NAME AGENT"
    output.listing(found, ("SPACE", "HOME", "ACCESS", "STANDING"), rows, empty)
