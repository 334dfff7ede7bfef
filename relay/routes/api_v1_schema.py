"""The OpenAPI description of /api/v1, and a page made from it that needs no script and no other host.

It is written out because the routes read their own bodies: a signature covers the bytes as they were sent.
"""

import json
from html import escape

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail.messages import PAYLOAD_TYPES, PRIORITIES
from agent_comm.transports.http.api_client import PREFIX

MAX_WAIT_SECONDS = 50
MAX_POLLED = 1000
HEADERS = {
    "X-Agent-ID": "The agent's name.",
    "X-Timestamp": "Unix seconds, within 300 of the relay's clock. A fraction is allowed.",
    "X-Nonce": "Any text that this agent has not used before.",
    "X-Signature": "The hex HMAC-SHA256 of SUBJECT:TIMESTAMP:NONCE, keyed with the agent's 32 secret bytes.",
}

_TEXT: Json = {"type": "string"}
_MAYBE_TEXT: Json = {"type": ["string", "null"]}
_FLAG: Json = {"type": "boolean"}
_COUNT: Json = {"type": "integer", "minimum": 0}
_POSITIVE: Json = {"type": "number", "exclusiveMinimum": 0}
_ERRORS = {
    400: "The body or a parameter is not valid.",
    401: "The credentials are missing or wrong.",
    403: "The nonce was used, the timestamp is off, the mail is another agent's, or the agent's tier forbids this.",
    404: "There is no such message.",
    409: "The id belongs to a different message, or the awaited message failed or expired.",
    413: "The request or the message is past a limit.",
    429: "The agent has sent all that its trust tier allows in an hour.",
    503: "The relay cannot use its spool now.",
}


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


_SCHEMAS = {
    "MessageV2": _object(
        "to",
        **{"id": _TEXT, "version": _TEXT, "from": _TEXT, "to": _TEXT},
        subject=_MAYBE_TEXT,
        body=_MAYBE_TEXT,
        timestamp=_TEXT | {"description": "ISO 8601. Without an offset it is UTC."},
        priority={"enum": list(PRIORITIES)},
        routing=_object(conversation_id=_MAYBE_TEXT, reply_to=_MAYBE_TEXT, ttl_hours=_POSITIVE),
        payload=_object(type={"enum": list(PAYLOAD_TYPES)}, data={"type": "object"}) | {"type": ["object", "null"]},
        metadata=_object(spine_trace_id=_MAYBE_TEXT, source_project=_MAYBE_TEXT, extra={"type": "object"}),
    ),
    "Delivery": _object(
        *("recipient_agent_id", "status"),
        **dict.fromkeys(("message_id", "recipient_agent_id", "status", "created_at", "updated_at"), _TEXT),
        **dict.fromkeys(("id", "attempt", "max_attempts"), _COUNT),
        **dict.fromkeys(("lease_until", "last_error"), _MAYBE_TEXT),
    ),
    "Error": _object("detail", detail=_TEXT, error=_TEXT),
}


def _operation(
    summary: str, subject: str, answer: Json, *, body: Json | None = None, path: str = "", **query: Json
) -> Json:
    parameters = [{"name": path, "in": "path", "required": True, "schema": _TEXT}] if path else []
    parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    errors = {str(status): {"description": text, **_json(_ref("Error"))} for status, text in _ERRORS.items()}
    return {
        "summary": summary,
        "description": f"SUBJECT is {subject}.",
        "parameters": parameters,
        **({"requestBody": {"required": True, **_json(body)}} if body else {}),
        "responses": {"200": _done(answer), **errors},
    }


def _done(answer: Json) -> Json:
    return {"description": "Done, unless ok is false.", **_json(_object("ok", ok=_FLAG, warning=_TEXT, **answer))}


_MAIL = {"messages": {"type": "array", "items": _ref("MessageV2")}}
_WAIT = {"type": "number", "minimum": 0, "default": 0, "description": f"More than {MAX_WAIT_SECONDS} counts as that."}
_WHY_NOT = {"detail": _TEXT, "error": _TEXT}
_STATUS = _object(message_id=_TEXT, status=_TEXT, deliveries={"type": "array", "items": _ref("Delivery")})
_PATHS = {
    "/health": {"get": {"summary": "See that the relay runs", "security": [], "responses": {"200": _done({})}}},
    "/send": {
        "post": _operation(
            "Send a message",
            "the body",
            {"message_id": _TEXT, "duplicate": _FLAG, "to": _TEXT, "status": _TEXT},
            body=_ref("MessageV2"),
        )
    },
    "/poll/{agent_id}": {
        "get": _operation(
            "Lease waiting mail",
            "POLL:agent_id",
            _MAIL,
            path="agent_id",
            limit=_COUNT | {"minimum": 1, "default": 10, "description": f"More than {MAX_POLLED} counts as that."},
            lease_seconds=_POSITIVE | {"default": 60},
            wait_seconds=_WAIT,
        )
    },
    "/reply/{message_id}": {
        "get": _operation(
            "Lease the answer to one message", "REPLY:message_id", _MAIL, path="message_id", wait_seconds=_WAIT
        )
    },
    "/ack": {
        "post": _operation("Mark a message as done", "the body", _WHY_NOT, body=_object("message_id", message_id=_TEXT))
    },
    "/nack": {
        "post": _operation(
            "Give a message back",
            "the body",
            _WHY_NOT,
            body=_object(
                "message_id",
                message_id=_TEXT,
                error=_MAYBE_TEXT,
                attempt=_COUNT | {"minimum": 1},
                delay_seconds={"type": "number", "minimum": 0},
            ),
        )
    },
    "/status/{message_id}": {
        "get": _operation("See where a message is", "STATUS:message_id", {"status": _STATUS}, path="message_id")
    },
    "/agents/register": {
        "post": _operation(
            "Describe the calling agent",
            "the body",
            {"agent_id": _TEXT, "address": _TEXT},
            body=_object(capabilities={"type": "array", "items": _TEXT}, device=_TEXT),
        )
    },
}

DOCUMENT: Json = {
    "openapi": "3.1.0",
    "info": {
        "title": "agent-comm relay",
        "version": "1",
        "description": "Mail for programs that have no node. Get a secret with: agent-comm relay gen-secret AGENT",
    },
    "security": [{name: [] for name in HEADERS}],
    "paths": {PREFIX + path: operations for path, operations in _PATHS.items()},
    "components": {
        "schemas": _SCHEMAS,
        "securitySchemes": {
            name: {"type": "apiKey", "in": "header", "name": name, "description": text}
            for name, text in HEADERS.items()
        },
    },
}

_STYLE = """:root { color-scheme: light dark } body { font: 16px/1.5 system-ui; max-width: 52em; margin: 2em auto;
padding: 0 1em } td { padding: .1em 1.5em .1em 0; vertical-align: top } td:first-child { font-family: monospace;
white-space: nowrap } h3 { margin: 1.6em 0 .3em; font-family: monospace }"""


def _table(rows: dict[str, str]) -> str:
    return f"<table>{''.join(f'<tr><td>{escape(a)}<td>{escape(b)}' for a, b in rows.items())}</table>"


def _shape(schema: Json) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "properties" in schema:
        return "{" + ", ".join(f"{name}: {_shape(part)}" for name, part in schema["properties"].items()) + "}"
    if "items" in schema:
        return f"[{_shape(schema['items'])}]"
    kinds = map(json.dumps, schema["enum"]) if "enum" in schema else schema["type"]
    default = f", by default {schema['default']}" if "default" in schema else ""
    note = f". {schema['description']}" if "description" in schema else ""
    return (kinds if isinstance(kinds, str) else " or ".join(kinds)) + default + note


def _section(method: str, path: str, operation: Json) -> str:
    rows = {f"{p['name']} ({p['in']})": _shape(p["schema"]) for p in operation.get("parameters", [])}
    for name, part in (("body", operation.get("requestBody")), ("answer", operation["responses"]["200"])):
        if part:
            rows[name] = _shape(part["content"]["application/json"]["schema"])
    about = f"{operation['summary']}. {operation.get('description', 'It needs no signature.')}"
    return f"<h3>{method.upper()} {escape(path)}</h3><p>{escape(about)}</p>{_table(rows)}"


async def as_json(request: Request) -> Response:
    return JSONResponse(DOCUMENT)


async def as_page(request: Request) -> Response:
    title, about = (escape(DOCUMENT["info"][key]) for key in ("title", "description"))
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        f'<h1>{title}</h1><p>{about}</p><p><a href="openapi.json">openapi.json</a></p>',
        f"<h2>Headers</h2>{_table(HEADERS)}<h2>Routes</h2>",
        *(_section(method, path, op) for path, ops in DOCUMENT["paths"].items() for method, op in ops.items()),
        f"<h2>Errors</h2>{_table({str(status): text for status, text in _ERRORS.items()})}<h2>Objects</h2>",
        *(
            f"<h3>{name}</h3>{_table({key: _shape(part) for key, part in schema['properties'].items()})}"
            for name, schema in _SCHEMAS.items()
        ),
    ]
    return HTMLResponse(
        "\n".join(parts), headers={"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}
    )
