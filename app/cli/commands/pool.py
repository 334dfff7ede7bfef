"""The `pool` group."""

from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import the_spool
from agent_comm.crypto.encoding import Json

pool_app = typer.Typer(
    help="Queues of tasks that go to the next free worker. Send to pool:CAPABILITY.", no_args_is_help=True
)


@pool_app.command()
def show(
    pool: Annotated[
        str | None, typer.Argument(metavar="POOL", help="work, work@hub, or @hub for all there. Default: all here.")
    ] = None,
) -> None:
    """Show a pool's tasks, and what each of its workers is doing."""
    import asyncio

    from agent_comm.transports import pools

    found = asyncio.run(pools.show(the_spool(), pool))
    if output.as_json():
        output.json(found)
        return
    for number, each in enumerate(found["pools"]):
        print(end="\n" * bool(number))
        _print_pool(each)
    if not found["pools"]:
        print(f"No pool on {output.line(found['node'])} has tasks. To start one, send to pool:CAPABILITY.")
    if found["elsewhere"]:
        print(f"\nTasks from here are also in: {output.line(', '.join(found['elsewhere']))}. Name one to see it.")


def _print_pool(pool: Json) -> None:
    from agent_comm.node.pools.report import STATES

    print(f"{output.line(pool['pool'])}: {', '.join(f'{pool[state]:,} {state}' for state in STATES)}")
    if not pool["workers"]:
        print(output.advised("No agent has this capability. To add one: agent-comm register AGENT -c CAPABILITY"))
        return
    rows = (
        (w["address"], f"{w['running']}/{w['slots']}", f"{w['finished']:,}", f"{w['returned']:,}", _state(w))
        for w in pool["workers"]
    )
    output.table(("WORKER", "RUNNING", "FINISHED", "RETURNED", "STATE"), rows)
    if rest := pool["worker_count"] - len(pool["workers"]):
        print(f"And {rest:,} more.")


def _state(worker: Json) -> str:
    refuses = f", but refuses the tasks of {', '.join(worker['refuses'])}" * bool(worker["refuses"])
    return str(worker["obstacle"] or ("working" if worker["running"] else "ready") + refuses)
