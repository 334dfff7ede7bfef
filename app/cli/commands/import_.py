"""The command that imports an agentspool's data."""

from pathlib import Path
from typing import Annotated

import typer

from agent_comm.cli import output, progress
from agent_comm.cli.context import the_home
from agent_comm.node.home import Home


def import_(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="An agentspool project root, or its data folder.")],
) -> None:
    """Take over an agentspool's agents, secrets and mail. Repeating it is harmless."""
    from agent_comm.node.agentspool import importer
    from agent_comm.transports.mailbox import maildir

    with progress.shown() as report:
        done = importer.run(the_home(), Home(folder).path, report)
    done["files"] = maildir.copy_new(Path(done["source"], maildir.ROOT), the_home().path / maildir.ROOT)
    counts = ", ".join(f"{done[kind]} {kind}" for kind in ("agents", "secrets", "messages", "files"))
    lines = [f"Imported from {output.line(done['source'])}: {counts}", f"Already here: {done['already_here']}"]
    if done["backup"]:
        lines.append(f"The agentspool database is kept as {output.line(done['backup'])}")
    output.result(done, "\n".join(lines))
    for old, new in done["renamed"].items():
        output.warn(f'"{old}" is not a valid name here, so that agent is now {new}.')
    for reason in done["skipped"]:
        output.warn(reason)
