"""The command that migrates the spool after a new version has been installed."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_home
from agent_comm.node import release, validation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import typed
from agent_comm.node.settings import Settings
from agent_comm.node.spool import migrations, way_back
from agent_comm.node.spool.reader import ReadOnlySpool


def upgrade(
    no_copy: Annotated[
        bool, typer.Option("--no-copy", help="Keep no copy of the spool, and so no way back. For a full disk.")
    ] = False,
) -> None:
    """Bring the spool to this version's format now, as any command would. It installs nothing."""
    from agent_comm.cli import migration

    home = the_home()
    if not (before := ReadOnlySpool(home, Settings.load(home.config)).version()):
        raise AgentCommError(f"There is no node in {home.path} to upgrade. Name its home with --home.", code="no_node")
    migration.open_showing_progress(home, keeps_copy=not no_copy).close()
    made_at = way_back.made_at(home)
    until = made_at and validation.iso(made_at + way_back.KEEP_SECONDS)
    done = "was up to date already" if before == migrations.VERSION else f"was upgraded from format {before}"
    lines = [f"The spool {done}. It has format {migrations.VERSION}, of agent-comm {release.VERSION}."]
    if until:
        command = typed(home, "backup", "--before-upgrade", "FILE")
        lines.append(f"Until {until[:10]}, this makes a backup that the earlier version restores: {command}")
    lines.append(f"To see which programs still run the earlier version: {typed(home, 'doctor')}")
    facts = {"success": True, "format_before": before, "format": migrations.VERSION, "way_back_until": until}
    output.result(facts, "\n".join(map(output.line, lines)))
