"""Commands that set and show which nodes may read this node's conversations."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_spool

supervise_app = typer.Typer(help="Let another node read this node's conversations.", no_args_is_help=True)

Reader = Annotated[str, typer.Argument(metavar="NODE", help="The node that reads: its name, name~idprefix or id.")]


@supervise_app.command()
def allow(node: Reader) -> None:
    """Let a member's dashboard, search and watch read this node's mail and handoffs, but for a person's own mail."""
    from agent_comm.node.supervision import admin

    done = admin.allow(the_spool(), node)
    may = "may now read" if done["changed"] else "already reads"
    lines = (
        f"{done['name']} {may} this node's conversations and handoffs, while both relays run.",
        "There, try: agent-comm watch --all-nodes",
        output.advised(f"To end it: agent-comm supervise deny {done['name']}"),
    )
    output.result(done, "\n".join(lines))


@supervise_app.command()
def deny(node: Reader) -> None:
    """End that at once, also for what the node is reading now."""
    from agent_comm.node.supervision import admin

    done = admin.deny(the_spool(), node)
    could = "can no longer read this node." if done["changed"] else "could not read this node. Nothing has changed."
    output.result(done, f"{done['name']} {could}")


@supervise_app.command("show", hidden=True)
@supervise_app.command("list")
def list_() -> None:
    """List the nodes that may read this one, and those that this one may read."""
    from agent_comm.node.supervision import grants

    found = grants.listing(the_spool())
    rows = (
        (each["name"], way, "online" if each["online"] else "offline", each["id"][:8], each["since"])
        for key, way in (("supervisors", "reads this node"), ("supervised", "is read from here"))
        for each in found[key]
    )
    empty = "No node may read this one, and it may read none. On the node to be read: agent-comm supervise allow NODE"
    output.listing(found, ("NODE", "SUPERVISION", "STATE", "ID", "SINCE"), rows, empty)
