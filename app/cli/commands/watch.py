"""The command that prints mail as it comes and goes."""

import os
import select
import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import spool_alone
from agent_comm.crypto.encoding import Json
from agent_comm.node.monitor.tail import StatusChange, Tail
from agent_comm.node.spool import doorbell

# An ack rings no doorbell, so status changes are polled for at this interval.
_STATUS_SECONDS = 0.2


def watch(
    agent: Annotated[str | None, typer.Argument(metavar="AGENT", help="Only mail to or from this agent.")] = None,
    status: Annotated[
        bool | None, typer.Option("--status/--no-status", help="Show status changes too. Default: unless --json.")
    ] = None,
) -> None:
    """Show this node's mail as it comes and goes, and what becomes of it, until interrupted. It leases nothing."""
    spool, statuses = spool_alone(), not output.as_json() if status is None else status
    tail = Tail(spool, agent, statuses=statuses)
    with spool.doorbell(doorbell.EVERYTHING) as bell:
        if sys.stderr.isatty():
            print("Watching for mail. Ctrl-C ends it.", file=sys.stderr)
        try:
            while not _reader_has_gone():
                news = tail.look()
                for one in news:
                    if isinstance(one, StatusChange):
                        _print_change({"event": "status", "from": one.sender, **one.delivery})
                    elif output.as_json():
                        output.json(one.to_dict())
                    else:
                        output.frame(one)
                if not news:
                    bell.wait(_STATUS_SECONDS if statuses else doorbell.LOOK_SECONDS)
        except BrokenPipeError:
            # That is how `watch | head` ends. What is still buffered must go somewhere at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_change(d: Json) -> None:
    if output.as_json():
        output.json(d)
        return
    why = f": {d['last_error']}" if d["last_error"] and d["status"] not in ("acked", "leased") else ""
    # The frames' mark, which no line of a body can start with
    text = f"⏦ {d['status']} · {d['from']} ▶ {d['recipient_agent_id']} · {d['message_id']}{why}"
    print(output.line(text), flush=True)


def _reader_has_gone() -> bool:
    """Whether stdout is a closed pipe. On a quiet node, no write would reveal that until the next message."""
    if sys.platform != "linux":
        return False
    pipe = select.poll()
    pipe.register(sys.stdout, select.POLLERR)
    return bool(pipe.poll(0))
