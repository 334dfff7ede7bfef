"""A message's type and its sender's status, which ride inside an ordinary message, and the frame that shows them.

The formats are those of the Whispers project. Anyone may write these fields, so reading them trusts nothing.
"""

from collections.abc import Sequence
from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.agents.profiles import MESSAGE_TYPES
from agent_comm.node.errors import InvalidInput

STATE_CHARACTERS = 40
TASK_CHARACTERS = 200

_MARK = "⏦⏦⏦"
_SCHEMA = "status_update.v1"
_TYPE = "whispers:messageType"
_MIRROR = {
    "whispers:schema": _SCHEMA,
    "whispers:wireMode": "agent-native",
    "whispers:signalClass": "internal",
    "whispers:wireProfiles": ["base"],
}


def _dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def twoack(state: object, task: object, id: str, conversation: str, timestamp: str) -> Json | None:
    """The value of `twoack` in the payload's data, or None if the sender gave no status."""
    if state in (None, ""):
        if task not in (None, ""):
            raise InvalidInput('A current task goes with a status. Give one too, such as "building".')
        return None
    said = {
        "state": validation.label(state, "The status", STATE_CHARACTERS),
        "current_task": None if task in (None, "") else validation.label(task, "The current task", TASK_CHARACTERS),
    }
    trace = {"message_id": id, "thread_id": conversation}
    return {"wire_v": 1, "schema": _SCHEMA, "trace": trace, "payload": said, "created_at": timestamp}


def extra(message_type: object, *, has_status: bool) -> Json:
    """The entries for the metadata's `extra`."""
    typed = {} if message_type in (None, "") else {_TYPE: validation.choice(message_type, "The type", MESSAGE_TYPES)}
    return typed | (_MIRROR if has_status else {})


def timeless(data: Any) -> Any:
    """A payload's data without the id and time that a status repeats, which a repeated send has anew."""
    if not isinstance(_dig(data, "twoack"), dict):
        return data
    return data | {"twoack": {key: v for key, v in data["twoack"].items() if key not in ("trace", "created_at")}}


def stated_type(metadata: Any) -> str | None:
    given = _dig(metadata, "extra", _TYPE)
    return given if isinstance(given, str) and given in MESSAGE_TYPES else None


def type_of(metadata: Any, reply_to: str | None) -> str:
    return stated_type(metadata) or ("reply" if reply_to else "inform")


def state(data: Any) -> str | None:
    said = _dig(data, "twoack", "payload", "state") if _dig(data, "twoack", "schema") == _SCHEMA else None
    return said[:STATE_CHARACTERS] if isinstance(said, str) and said.strip() else None


def render(
    sender: str,
    recipient: str,
    priority: str,
    state: str | None,
    subject: str | None,
    body: str,
    files: Sequence[str] = (),
) -> str:
    """A frame. Its heading is one line whatever the sender wrote, and no line of the body looks like it or a file's."""
    heading = f"from {sender} ▶ to {recipient} · {priority}"
    heading += (f" ⟡ {state}" if state else "") + (f" · {subject}" if subject else "")
    lines = ("> " * (_MARK[0] in line[:8]) + line for line in body.splitlines(keepends=True))
    listed = "".join(f"{_MARK[0]} {line}\n" for line in files)
    return f"{_MARK} {' '.join(heading.splitlines())}\n{listed}{''.join(lines)}"
