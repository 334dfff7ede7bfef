"""The command that prints mail as it comes and goes."""

import os
import sys
from typing import Annotated

import typer

from agent_comm.cli import output, watching
from agent_comm.cli.context import AllNodes, Nodes, spool_alone
from agent_comm.node.monitor.tail import StatusChange, Tail
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Spool


def watch(
    agent: Annotated[str | None, typer.Argument(metavar="AGENT", help="Only mail to or from this agent.")] = None,
    status: Annotated[
        bool | None, typer.Option("--status/--no-status", help="Show status changes too. Default: unless --json.")
    ] = None,
    node: Nodes = None,
    all_nodes: AllNodes = False,
) -> None:
    """Show this node's mail as it comes and goes, and what becomes of it, until interrupted. It leases nothing."""
    from agent_comm.upgrade import installation

    installation.pin()
    spool, statuses = spool_alone(), not output.as_json() if status is None else status
    try:
        if node or all_nodes:
            from agent_comm.cli import watching_nodes

            watching_nodes.run(spool, node or (), agent, everyone=all_nodes, statuses=statuses)
        else:
            _watch_this_node(spool, agent, statuses)
    except BrokenPipeError:
        # That is how `watch | head` ends. What is still buffered must go somewhere at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _watch_this_node(spool: Spool, agent: str | None, statuses: bool) -> None:
    tail = Tail(spool, agent, statuses=statuses)
    with spool.doorbell(doorbell.EVERYTHING) as bell:
        watching.announce("mail")
        while not watching.reader_has_gone():
            news = tail.look()
            for one in news:
                if isinstance(one, StatusChange):
                    watching.print_change(one.to_dict())
                elif output.as_json():
                    output.json(one.to_dict())
                else:
                    output.frame(one)
            if not news:
                bell.wait(watching.pause_seconds(statuses))
