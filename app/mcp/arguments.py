"""Reading a tool's arguments as clients and models really send them. docs/reference/mcp.md lists the rules."""

import json
import re
from dataclasses import dataclass
from typing import Any

from agent_comm.crypto.encoding import MAX_INTEGER, Json
from agent_comm.mcp.schemas import KIND
from agent_comm.mcp.tools import Tool
from agent_comm.node import fields, times, validation
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail import routing

_UNSET_WORDS = ("null", "none", "undefined")

# Other names for an argument, in lower case and without separators. They count only on a tool that has the argument.
_SYNONYMS = {
    "to_agent": "recipient recipients receiver target destination address agent",
    "to": "toagent recipient recipients receiver target destination assignee",
    "from_agent": "sender agentid",
    "agent_id": "from fromagent sender name",
    "body": "message msg text content msgbody messagebody messagetext",
    "subject": "title topic",
    "priority": "urgent urgency importance",
    "reply_to": "inreplyto replytomessage parent messageid",
    "conversation_id": "thread",
    "payload_data": "data",
    "ttl_hours": "expires expiresin expiry",
    "idempotency_key": "key",
    "wait_reply_seconds": "timeout waitforreply",
    "wait_seconds": "timeout",
    "delay_seconds": "retryafter",
    "message_id": "id msg",
    "handoff_id": "id",
    "limit": "n count max maxmessages maxresults",
    "n": "limit count",
    "after": "next cursor",
    "body_offset": "offset nextoffset",
    "payload_offset": "nextpayloadoffset",
    "attachments": "attachment attach file files paths",
    "choices": "options answers buttons",
    "attachment_offset": "nextattachmentoffset",
    "save_to": "folder dir directory savedir savepath",
    "error": "reason",
    "note": "comment message text",
    "whom": "to toagent member",
    "seat": "role",
    "state": "status",
    "status": "state presence",
    "current_task": "task",
}
# To ignore one of these would be to do something other than what was asked.
_NEVER_IGNORED = ("cc", "bcc", "attachment", "attachments", "files", "saveto", "dryrun", "branch")
# The end of a name that does not change what it is about: `ttl_seconds` is meant for `ttl_hours`.
_SUFFIX = re.compile(r"(?<=.)(ids?|name|ms|seconds|minutes|hours|days)$")
# A path may start with a bracket too, as `[id].tsx` does.
_JSON_LIST = re.compile(r'\s*\[\s*["\]]')
_MAX_KEY_CHARACTERS = 64


@dataclass(frozen=True)
class Arguments:
    values: Json
    warning: str | None


def read(tool: Tool, given: Json, agent: str | None) -> Arguments:
    """Checks and converts a call's arguments. `agent` is the one that the server is bound to, if any."""
    given = _unwrapped(tool, given)
    ignored = [key for key in given if key not in tool.arguments]
    for key in ignored:
        _check_ignorable(tool, key, given)
    typed = {name: _typed(schema, given.get(name), name) for name, schema in tool.arguments.items()}
    found = {name: value for name, value in typed.items() if value is not None}
    if agent and tool.actor and not found.get(tool.actor):
        found[tool.actor] = agent
    warning = fields.ignored_warning(tool.name, ignored)
    if missing := [name for name in tool.required if name not in found]:
        raise InvalidInput(f"{tool.name} needs: {', '.join(missing)}. {warning or ''}".strip(), code="missing_argument")
    return Arguments(found, warning)


def is_unset(value: object) -> bool:
    """Whether a value is one that clients write for an argument that has none."""
    return value in (None, "", [], {}) or (isinstance(value, str) and value.strip().lower() in _UNSET_WORDS)


def _unwrapped(tool: Tool, given: Json) -> Json:
    if "params" not in given or "params" in tool.arguments:
        return given
    inner = {} if is_unset(given["params"]) else given["params"] or {}
    outer = {key: value for key, value in given.items() if key != "params"}
    return validation.json_object(inner, "params", 256)[0] | outer


def _check_ignorable(tool: Tool, key: str, given: Json) -> None:
    """Refuses an unknown key whose value the caller meant the tool to use."""
    if is_unset(given[key]) or len(key) > _MAX_KEY_CHARACTERS:
        return
    word = fields.squeezed(key)
    meant = _meant(word, list(tool.arguments))
    if any(given.get(name) == given[key] for name in meant) or not (meant or word in _NEVER_IGNORED):
        return
    hint = f" Did you mean {' or '.join(meant)}?" if meant else ""
    cause = f"{tool.name} has no argument {quote(key)}.{hint} It takes: {', '.join(tool.arguments) or 'none'}."
    raise InvalidInput(cause, code="unknown_argument")


def _meant(word: str, names: list[str]) -> list[str]:
    """The arguments that a squeezed key stands for: by spelling, as a synonym, as their first word, or mistyped."""
    stem = _SUFFIX.sub("", word)
    return (
        [name for name in names if fields.squeezed(name) == word]
        or [name for name in names if {word, stem} & set(_SYNONYMS.get(name, "").split())]
        or [name for name in names if stem == name.partition("_")[0]]
        or fields.mistyped(word, names)
    )


def _typed(schema: Json, value: Any, name: str) -> Any:
    """The value in the schema's type, or None if it counts as left out."""
    type_, kind = schema["type"], schema.get(KIND)
    if value is None:
        return None
    if kind == "free_text":
        return _free_text(value, name)
    if kind == "deadline":
        return _deadline(schema, value, name)
    if kind == "ids":
        listed = _list(value, name) if isinstance(value, list) or _JSON_LIST.match(str(value)) else [value]
        return [id for each in listed if (id := _name({}, each, name))] or None
    if type_ == "string":
        return _name(schema, value, name)
    if type_ == "boolean":
        return None if is_unset(value) else validation.flag(value, name)
    # An empty list or object of the right type is a value: it clears what was there.
    if value == {"array": [], "object": {}}.get(type_):
        return value
    if is_unset(value) or value is False:
        return None
    if type_ in ("number", "integer"):
        number = _number(type_, value, name)
        return None if number == 0 and kind == "positive" else number
    if kind == "paths" and isinstance(value, str) and not _JSON_LIST.match(value):
        return [value]
    return _list(value, name) if type_ == "array" else value


def _free_text(value: Any, name: str) -> str | None:
    """Content. Some clients parse a text that looks like JSON, so a list or an object is written out again."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else None
    return validation.content(value, name)


def _deadline(schema: Json, value: Any, name: str) -> str | None:
    """`none` removes a deadline, so it is a value here. Python's `None`, and 0, are fillers."""
    if isinstance(value, str) and value.strip() == "none":
        return "none"
    return None if value == 0 else _name(schema, value, name)


def _name(schema: Json, value: Any, name: str) -> str | None:
    """Text that is not content: a name, an id, an address, a path or a choice."""
    kind = schema.get(KIND)
    if kind in ("address", "addresses"):
        value = _list(value, name)
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    # Empty text clears some settings, so the tool must see it.
    if value == "" or value in schema.get("enum", ()):
        return str(value)
    if is_unset(value) or value is False:
        return None
    if isinstance(value, list) and kind == "address":
        return routing.normalise(value)
    if isinstance(value, list) and kind == "addresses":
        return ",".join(validation.content(address, name) for address in value)
    return validation.text(value, name) if value is True else validation.content(value, name)


def _number(type_: str, value: Any, name: str) -> float:
    if type_ == "integer":
        # Whatever takes a count caps it, so none is too large.
        return validation.integer(min(value, MAX_INTEGER) if isinstance(value, int) else value, name)
    return validation.number(times.in_unit_of(value, name), name)


def _list(value: Any, name: str) -> Any:
    """Parses a list that was written as JSON text. Any other value is returned as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith("[")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise InvalidInput(f'{name} must be a list, such as ["a", "b"].') from None
