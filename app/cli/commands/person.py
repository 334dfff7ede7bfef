"""Commands that add, list and remove the humans whom agents can ask."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_home, the_spool
from agent_comm.cli.person_notify import notify_app

person_app = typer.Typer(help="The human whom agents ask, and how they are notified.", no_args_is_help=True)
person_app.add_typer(notify_app, name="notify")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The person's name, such as ada.")]


@person_app.command()
def add(name: Name) -> None:
    """Make an inbox for a human, whom agents then reach as `human`. Do it on a node that stays on."""
    from agent_comm.node.person import admin

    added = admin.add(the_spool(), name)
    lines = (
        admin.welcome(the_home(), added["address"]) if added["added"] else [f"{added['address']} is a person already."]
    )
    output.result(added, "\n".join(lines))


@person_app.command("list")
def list_() -> None:
    """List the persons of the whole mesh."""
    from agent_comm.node.agents import persons
    from agent_comm.node.person import admin

    found = admin.listing(the_spool())
    rows = (
        (each["address"], "on another node" if each["unread"] is None else each["unread"]) for each in found["persons"]
    )
    output.listing(found, ("PERSON", "UNREAD"), rows, f"No person has been added. {persons.ADD_ONE}")


@person_app.command()
def remove(name: Name) -> None:
    """Take a person out of the mesh. Their mail stays, and no agent can take their name."""
    from agent_comm.node.person import admin

    removed = admin.remove(the_spool(), name)
    output.result(removed, f"Removed the person {removed['address']}.")
