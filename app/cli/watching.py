"""What `watch` does alike for this node and for several."""

import select
import sys

from agent_comm.cli import output
from agent_comm.crypto.encoding import Json
from agent_comm.node.spool import doorbell

# An ack rings no doorbell, so status changes are polled for at this interval.
_STATUS_SECONDS = 0.2


def pause_seconds(statuses: bool) -> float:
    return _STATUS_SECONDS if statuses else doorbell.LOOK_SECONDS


def announce(what: str) -> None:
    if sys.stderr.isatty():
        print(f"Watching for {what}. Ctrl-C ends it.", file=sys.stderr)


def print_change(d: Json) -> None:
    if output.as_json():
        output.json(d)
        return
    where = f"on {d['node']} · " if "node" in d else ""
    why = f": {d['last_error']}" if d["last_error"] and d["status"] not in ("acked", "leased") else ""
    why += "".join(f" · {remark}" for remark in output.remarks(d))
    # The frames' mark, which no line of a body can start with
    text = f"⏦ {where}{d['status']} · {d['from']} ▶ {d['recipient_agent_id']} · {d['message_id']}{why}"
    print(output.line(text), flush=True)


def reader_has_gone() -> bool:
    """Whether stdout is a closed pipe. On a quiet node, no write would reveal that until the next message."""
    if sys.platform != "linux":
        return False
    pipe = select.poll()
    pipe.register(sys.stdout, select.POLLERR)
    return bool(pipe.poll(0))
