"""Commands that save a whole node in one file, and restore it."""

from typing import Annotated

import typer

from agent_comm.cli import output, progress
from agent_comm.cli.context import the_home
from agent_comm.node import liveness
from agent_comm.node.home import Home, typed


def backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A new file, or an earlier backup of this node.")],
    before_upgrade: Annotated[
        bool, typer.Option("--before-upgrade", help="Save the mail as it was before the last upgrade, to go back.")
    ] = False,
) -> None:
    """Save the node's mail, files, keys and settings in one file, while everything runs."""
    from agent_comm.node.backup import create

    with progress.shown() as report:
        done = create.save(the_home(), create.named(file), report, before_upgrade=before_upgrade)
    going_back = (
        f"\nIts mail is that of {done['created_at']}. To go back, stop the relay, bridges and clients, install the "
        f"earlier version, and run: {output.line(typed(the_home(), 'restore', done['path'], '--replace'))}"
    )
    output.result(
        done,
        f"Backed up {done['name']} to {output.line(done['path'])}: {done['messages']:,} messages, "
        f"{done['files']:,} files, {done['bytes']:,} bytes, verified.\n"
        "It holds the node's keys and secrets, unencrypted, and has mode 0600. Whoever reads it can act as this node."
        + going_back
        * before_upgrade,
    )


def restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file that `backup` made.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="If the home holds a node, move that aside. Nothing is deleted.")
    ] = False,
) -> None:
    """Put a backup into an empty home. The node keeps its name and its place in the mesh."""
    from agent_comm.node.backup import restore
    from agent_comm.service import control

    home = the_home()
    with progress.shown() as report, control.with_stop_hint(home):
        done = restore.restore(home, Home(file).path, replace=replace, progress=report)
    lines = [
        f"Restored {done['name']} into {done['home']}, as of {done['created_at']}: {done['messages']:,} messages, "
        f"{done['files']:,} files.",
        *([f"What the home held is now in {done['replaced']}"] if done["replaced"] else []),
        "Peers will send again what is still open, and mail that was acknowledged since may be handed out again.",
        f"Make sure that the node runs nowhere else before its relay runs here. {liveness.serve_hint(home)}",
    ]
    output.result(done, "\n".join(map(output.line, lines)))
