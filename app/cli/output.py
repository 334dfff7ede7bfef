"""Printing. Mail and names are other people's text, so nothing in them reaches a terminal as a control code."""

import contextlib
import json as _json
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import advice, times
from agent_comm.node.mail import choices, frames, notices
from agent_comm.node.mail.messages import Message, file_lines

# DEL, the C1 controls, Unicode's line separators, and the marks that reverse the order of what follows
_CONTROLS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_IN_LINE = re.compile(f"[\x00-\x1f{_CONTROLS}]")
_IN_TEXT = re.compile(f"[\x00-\x08\x0b-\x1f{_CONTROLS}]")
_IN_JSON = re.compile(f"[{_CONTROLS}]")

_CANCELS = {
    "requested": "being cancelled, and it is not known yet whether a reader had it",
    "reader_told": "cancelled after a reader had it",
    "uncertain": "cancelled, but perhaps read before",
}

JSON_FLAG = ContextVar("--json", default=False)
# The start of a command line that reaches the same node as the running one
PROGRAM = ContextVar("program", default="agent-comm")


def as_json() -> bool:
    """Whether the running command was given --json, which every command takes."""
    return JSON_FLAG.get()


def advised(remedy: str) -> str:
    """Our own text, with the running command's global options in each command that it names."""
    return advice.for_terminal(remedy, PROGRAM.get())


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def line(value: object) -> str:
    """The value as one line, with control codes and line breaks escaped."""
    return _IN_LINE.sub(_escape, "" if value is None else str(value))


def text(value: str) -> str:
    return _IN_TEXT.sub(_escape, value.replace("\r\n", "\n"))


def json(value: object, *, indent: int | None = None) -> None:
    if isinstance(value, dict) and isinstance(value.get("warning"), str):
        value = value | {"warning": advised(value["warning"])}
    plain = (sys.stdout.encoding or "").lower().replace("-", "") != "utf8"
    encoded = _json.dumps(value, ensure_ascii=plain, indent=indent)
    print(_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded), flush=True)


def result(value: Json, summary: str) -> None:
    """Prints a command's outcome: the JSON, or the summary and any warning."""
    if as_json():
        json(value)
        return
    print(text(summary), flush=True)
    warn(value.get("warning"))


def listing(value: Json, headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Prints a command's list: the JSON, or a table and any warning. Without rows, `empty` replaces the table."""
    if as_json() or not (rows := list(rows)):
        result(value, advised(empty))
        return
    table(headings, rows)
    warn(value.get("warning"))


def warn(warning: str | None) -> None:
    if warning:
        print(f"Warning: {line(advised(warning))}", file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns. Cells are never cut or folded, so that an id or address can be copied whole."""
    from rich.cells import cell_len, set_cell_size

    cells = [list(headings), *([line(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(headings))]
    for row in cells:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())


def files(attachments: Sequence[Json], indent: str = "") -> None:
    """Prints a result's `attachments` in short."""
    if attachments:
        from agent_comm.node.attachments.manifest import Attachment

        for listed in file_lines([Attachment(**entry) for entry in attachments]):
            print(indent + line(listed))


def frame(mail: Message, node: str | None = None) -> None:
    """Prints a frame. The `node` that has the message stands first, where no sender's text can."""
    heading, _, body = mail.frame.partition("\n")
    heading = heading.replace(" ", f" on {node} · ", 1) if node else heading
    print(f"{line(heading)}\n{text(body).removesuffix(chr(10))}", end="\n\n", flush=True)


def message(mail: Message) -> None:
    """Prints a message. Its body is indented, so that no line can pass for a heading or another message."""
    payload = mail.payload_type and f"{mail.payload_type} {_json.dumps(mail.payload_data, ensure_ascii=False)}"
    optional = {
        "Priority": mail.priority != "normal" and mail.priority,
        "Type": frames.stated_type(mail.metadata),
        "Conversation": mail.conversation_id != mail.id and mail.conversation_id,
        "Reply to": mail.reply_to,
        "Attempt": mail.attempt > 1 and mail.attempt,
        "Origin": "a guest's machine" if mail.guest else mail.from_person and "a person",
        "Payload": payload,
    }
    headings = {"ID": mail.id, "From": mail.from_agent, "To": mail.to_agent, "Subject": mail.subject}
    for name, value in (headings | {name: value for name, value in optional.items() if value}).items():
        print(f"{name}: {line(value)}")
    for listed in (*file_lines(mail.attachments), *choices.lines(mail.choices)):
        print(line(listed))
    body = advised(mail.body) if mail.notice and notices.has_remedy(mail.body) else mail.body
    print("Body: " + text(body).removesuffix("\n").replace("\n", "\n      "), end="\n\n", flush=True)


def step(report: Mapping[str, Any]) -> str:
    """A worker's last step on a delivery or handoff, such as `working: Run the tests (40 s)`, or empty text."""
    if "step" not in report:
        return ""
    seconds = report["step_age_seconds"]
    age = f"{seconds} s" if seconds < 120 else f"{seconds // 60} min" if seconds < 7200 else f"{seconds // 3600} h"
    return line(f"{': '.join(filter(None, (report['activity'] or 'waiting', report['step'])))} ({age})")


def moment(at: float) -> str:
    """A time that is ahead, in this device's time zone and as the time until then."""
    return f"{time.strftime('%a %Y-%m-%d %H:%M:%S %z', time.localtime(at))} (in {times.span(at - time.time())})"


def remarks(delivery: Mapping[str, Any]) -> list[str]:
    """What a delivery's status leaves unsaid: its worker, when it is due, and how a cancel stands."""
    said = []
    if holder := delivery.get("holder"):
        said.append(f"{'finished' if delivery['status'] == 'acked' else 'held'} by {line(holder)}")
    if due_at := delivery.get("due_at"):
        with contextlib.suppress(ValueError, OverflowError, OSError):
            said.append(f"due {moment(datetime.fromisoformat(due_at).timestamp())}")
    if cancel := _CANCELS.get(delivery.get("cancel", "")):
        said.append(cancel)
    return said
