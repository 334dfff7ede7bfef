"""Seeing what the network is doing. None of it takes a lease."""

import os
import select
import sys
import time
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import JsonFlag, spool_alone
from agent_comm.crypto.encoding import Json
from agent_comm.node import doorbell

app = typer.Typer()
_PANEL = "Status"

# An ack rings no bell.
_STATUS_SECONDS = 0.2


@app.command(rich_help_panel=_PANEL)
def watch(
    ctx: typer.Context,
    agent: Annotated[str | None, typer.Argument(metavar="[AGENT]", help="Only mail to or from this agent.")] = None,
    status: Annotated[
        bool | None, typer.Option("--status/--no-status", help="Show status changes too. Default: unless --json.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON value a line.")] = False,
) -> None:
    """Show this node's mail as it comes and goes, and what becomes of it, until interrupted. It leases nothing."""
    from agent_comm.node.watching import Change, Tail

    spool, statuses = spool_alone(ctx), not as_json if status is None else status
    tail = Tail(spool, agent, statuses=statuses)
    with spool.doorbell(doorbell.EVERYTHING) as bell:
        if sys.stderr.isatty():
            print("Watching for mail. Ctrl-C ends it.", file=sys.stderr)
        try:
            while not _reader_has_gone():
                news = tail.look()
                for one in news:
                    if isinstance(one, Change):
                        _change({"event": "status", "from": one.sender, **one.delivery}, as_json)
                    elif as_json:
                        output.json(one.to_dict())
                    else:
                        output.frame(one)
                if not news:
                    bell.wait(_STATUS_SECONDS if statuses else doorbell.LOOK_SECONDS)
        except BrokenPipeError:
            # That is how `watch | head` ends. What is still buffered must go somewhere at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _change(d: Json, as_json: bool) -> None:
    if as_json:
        output.json(d)
        return
    why = f": {d['last_error']}" if d["last_error"] and d["status"] not in ("acked", "leased") else ""
    # The frames' mark, which no line of a body can start with
    text = f"⏦ {d['status']} · {d['from']} ▶ {d['recipient_agent_id']} · {d['message_id']}{why}"
    print(output.line(text), flush=True)


def _reader_has_gone() -> bool:
    """Without it, a watch on a quiet node would outlive its pipe until the next message."""
    if sys.platform != "linux":
        return False
    pipe = select.poll()
    pipe.register(sys.stdout, select.POLLERR)
    return bool(pipe.poll(0))


@app.command(rich_help_panel=_PANEL)
def search(
    ctx: typer.Context,
    text: Annotated[
        list[str], typer.Argument(metavar="TEXT", help="Words that must all occur, or a phrase in double quotes.")
    ],
    limit: Annotated[int, typer.Option("--limit", "-l", help="At most this many.")] = 50,
    as_json: JsonFlag = False,
) -> None:
    """Find mail by its subject, body or payload, newest first."""
    from agent_comm.node import search_index, searching

    spool, started = spool_alone(ctx), time.monotonic()
    found = searching.search(spool, " ".join(text), limit)
    if as_json:
        output.json(found)
    elif not found["count"]:
        print("No messages found")
    else:
        rows = ((m["id"], m["from"], m["to"], (m["subject"] or "")[:40], m["snippet"]) for m in found["messages"])
        output.table(("ID", "FROM", "TO", "SUBJECT", "MATCH"), rows)
    sys.stdout.flush()
    # The slower the search was, the more the index is worth. The answer never waits for it.
    until = 2 * time.monotonic() - started
    search_index.extend(spool, lambda: time.monotonic() < until)
