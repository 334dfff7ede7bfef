"""Results under `--compact`: without the keys that are empty, have their default, or repeat the call.

It only ever leaves keys out. docs/reference/mcp.md lists them.
"""

from typing import Any

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail.messages import is_group
from agent_comm.node.names import POOL
from agent_comm.node.validation import iso

INSTRUCTIONS = (
    "Results leave out what is empty, repeats your call or is the default, such as success: true. "
    "A missing conversation_id is the message's handoff_id, else its reply_to, else its id."
)
ABOUT_NOTICES = "A notice without an id needs no ack, and acting on a handoff or space acks its notices."

# A message's time is worth saying only once it has waited this long.
RECENT_SECONDS = 300.0

_DEFAULTS = {"success": True, "pending": False, "remaining": 0, "priority": "normal", "transport": "sqlite"}
# What agents wrote into these is theirs, empty values included.
_OPAQUE = ("payload_data", "metadata", "baton")
# A result's key, and the argument that it may repeat
_ECHOES = {"to": "to_agent", **{key: key for key in ("message_id", "message_ids", "handoff_id", "space", "agent_id")}}
# A notice's body says all of this, and `notice` that the node wrote it.
_IN_NOTICE = ("from", "subject", "payload_type")
_IN_NOTICE_DATA = ("event", "message_id", "to", "status", "error")
# The state of a handoff that goes without saying after each event
_STATE_AFTER = {
    **dict.fromkeys(("offer", "pass", "reassign"), "offered"),
    "accept": "accepted",
    "block": "blocked",
    "submit": "submitted",
    "approve": "closed",
    "cancel": "cancelled",
}


def result(tool: str, arguments: Json, full: Json, now: float) -> Json:
    """A tool's result. If nothing else is left, it still says that the call has succeeded."""
    found = {key: value for key, value in full.items() if not _is_echo(key, value, arguments)}
    if "reply" in found:
        found["reply"] = _message(found["reply"], now, is_own=True)
    if "messages" in found:
        found["messages"] = [_message(each, now, is_own=tool == "comm_poll") for each in found["messages"]]
    return _pruned(found) or {"success": True}


def _is_echo(key: str, value: object, arguments: Json) -> bool:
    given = arguments.get(_ECHOES.get(key, ""))
    if key == "message_id" and isinstance(listed := given or arguments.get("message_ids"), list):
        return value in listed
    return given is not None and value in (given, f"#{given}")


def _message(message: Json, now: float, *, is_own: bool) -> Json:
    """`is_own` says that it comes from the reader's inbox."""
    to, data = message["to"], message["payload_data"] or {}
    is_default = {
        "to": is_own and not (is_group(to) or to.startswith(POOL)),
        "timestamp": iso(now - RECENT_SECONDS) < message["timestamp"] < iso(now + RECENT_SECONDS),
        "conversation_id": message["conversation_id"] == (message["reply_to"] or message.get("id")),
        "attempt": message["attempt"] <= 1,
    }
    if message.get("notice"):
        is_default |= dict.fromkeys(_IN_NOTICE, True)
        is_default["conversation_id"] |= "space" in data or "handoff_id" in data
        said = [*_IN_NOTICE_DATA, *["state"] * (data.get("state") == _STATE_AFTER.get(data.get("event", "")))]
        message = message | {"payload_data": {key: value for key, value in data.items() if key not in said}}
    return {key: value for key, value in message.items() if not is_default.get(key)}


def _pruned(value: Any) -> Any:
    if isinstance(value, list):
        return [_pruned(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: each if key in _OPAQUE else _pruned(each)
        for key, each in value.items()
        if each not in (None, "", [], {}) and each != _DEFAULTS.get(key)
    }
