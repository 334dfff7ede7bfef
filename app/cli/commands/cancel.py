"""The `cancel` command."""

import sys
import time
from collections.abc import Iterable
from typing import Annotated

import typer

from agent_comm.cli import durations, output, progress
from agent_comm.cli.context import spool_alone, the_mailbox, the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, validation
from agent_comm.node.errors import AgentCommError, as_json
from agent_comm.node.home import typed
from agent_comm.node.mail import cancelling

# Each outcome's words for a count of tasks, and its exit status
_OUTCOMES = {
    "cancelled": ("cancelled", 0),
    "requested": ("not answered yet", 3),
    "uncertain": ("stopped, but perhaps read before", 3),
    "reader_told": ("with a worker, which is told to stop", 3),
    "unsupported": ("beyond reach", 1),
    "too_late": ("finished already", 1),
}


def cancel(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Messages sent from this node.")] = None,
    pool: Annotated[
        str | None, typer.Option(help="In place of ids: all this node's tasks that wait in a pool, such as work@hub.")
    ] = None,
    sender: Annotated[str | None, typer.Option("--from", metavar="AGENT", help="Only this agent's mail.")] = None,
    wait: Annotated[
        float, durations.option("seconds", "Wait this long for other nodes' answers.")
    ] = cancelling.WAIT_SECONDS,
) -> None:
    """Withdraw mail. Exits with 0 if no reader had it, 3 if one had or may have, and 1 if it is too late."""
    if bool(ids) == (pool is not None):
        raise typer.BadParameter("Give either the ids of messages or a --pool.")
    seconds = validation.wait_seconds(wait)
    outcomes = set(_messages(ids or [], sender, seconds) if pool is None else _tasks(pool, sender, seconds))
    home = the_spool().home
    if "requested" in outcomes and not output.as_json():
        look = typed(home, "status", ids[0] if ids and len(ids) == 1 else "ID")
        pending = f"The cancel is stored, and is repeated until it is answered. To look again: {look}"
        print(output.line(pending), file=sys.stderr)
        output.warn(None if liveness.relay_is_running(home) else liveness.waits_for_relay(home))
    codes = {_OUTCOMES[outcome][1] for outcome in outcomes} - {0}
    raise typer.Exit(min(codes, default=0))


def _messages(ids: list[str], sender: str | None, seconds: float) -> Iterable[str]:
    """Cancels them all before it waits for any. One that is refused does not stop the others."""
    first: dict[str, cancelling.CancelReport | AgentCommError] = {}
    for id in dict.fromkeys(id.strip() for id in ids):
        try:
            first[id] = the_mailbox().cancel(sender, id)
        except AgentCommError as error:
            if len(ids) == 1:
                raise
            first[id] = error
    deadline, results = time.monotonic() + seconds, list[Json]()
    for id, found in first.items():
        if isinstance(found, AgentCommError):
            print(f"Error: {output.text(found.message)}", file=sys.stderr)
            results.append({**as_json(found), "message_id": id})
            continue
        report = cancelling.await_outcome(the_spool(), found, max(deadline - time.monotonic(), 0))
        results.append(dict(report))
        if not output.as_json():
            print(output.line(f"{id}: {report['detail']}"), flush=True)
    if output.as_json():
        for result in results:
            output.json(result)
    return [result.get("outcome", "unsupported") for result in results]


def _tasks(pool: str, sender: str | None, seconds: float) -> Iterable[str]:
    with progress.shown() as report:
        found = cancelling.cancel_waiting(spool_alone(), pool, sender, seconds, report)
    counts = ", ".join(f"{count:,} {_OUTCOMES[outcome][0]}" for outcome, count in found["outcomes"].items())
    summary = f"Tasks in {found['pool']}: {counts}." if counts else f"No task of yours waits in {found['pool']}."
    output.result(dict(found), summary)
    return found["outcomes"]
