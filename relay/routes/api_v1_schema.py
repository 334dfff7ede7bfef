"""The bodies, results and errors of /api/v1, as models for the OpenAPI document.

They only describe. FastAPI would read a declared body before its signature is checked, and would refuse much that
node/mail/message_v2.py accepts, such as UTF-16. So a route parses its own body.
"""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail.messages import PAYLOAD_TYPES, PRIORITIES

HEADERS = {
    "X-Agent-ID": "The agent's name.",
    "X-Timestamp": "Unix seconds, within 300 of the relay's clock. A fraction is allowed.",
    "X-Nonce": "Any text that this agent has not used before.",
    "X-Signature": "The hex HMAC-SHA256 of SUBJECT:TIMESTAMP:NONCE, keyed with the agent's 32 secret bytes.",
}
ERRORS = {
    400: "The body or a parameter is not valid.",
    401: "The credentials are missing or wrong.",
    403: "The nonce was used, the timestamp is off, the mail is another agent's, or the agent's tier forbids this.",
    404: "There is no such message.",
    409: "The id belongs to a different message, or the awaited message failed or expired.",
    413: "The request or the message is past a limit.",
    429: "The agent has sent all that its trust tier allows in an hour.",
    503: "The relay cannot use its spool now.",
}
# Marks a field that may be left out, and has no default to show
_OPTIONAL: Any = Field(default_factory=lambda: None)


class _Model(BaseModel, defer_build=True):
    pass


class Routing(_Model):
    conversation_id: str | None = None
    reply_to: str | None = None
    ttl_hours: Annotated[float, Field(gt=0)] = _OPTIONAL


class Payload(_Model):
    type: Annotated[str, Field(json_schema_extra={"enum": [*PAYLOAD_TYPES]})] = _OPTIONAL
    data: Json = _OPTIONAL


class Metadata(_Model):
    spine_trace_id: str | None = None
    source_project: str | None = None
    extra: Json = _OPTIONAL


class MessageV2(_Model):
    id: str = _OPTIONAL
    version: str = _OPTIONAL
    sender: Annotated[str, Field(alias="from")] = _OPTIONAL
    to: str
    subject: str | None = None
    body: str | None = None
    timestamp: Annotated[str, Field(description="ISO 8601. Without an offset it is UTC.")] = _OPTIONAL
    priority: Annotated[str, Field(json_schema_extra={"enum": [*PRIORITIES]})] = _OPTIONAL
    routing: Routing = _OPTIONAL
    payload: Payload | None = None
    metadata: Metadata = _OPTIONAL


class AckRequest(_Model):
    message_id: str


class NackRequest(AckRequest):
    error: str | None = None
    attempt: Annotated[int, Field(ge=1)] = _OPTIONAL
    delay_seconds: Annotated[float, Field(ge=0)] = _OPTIONAL


class RegisterRequest(_Model):
    capabilities: list[str] = _OPTIONAL
    device: str = _OPTIONAL


class Delivery(_Model):
    id: Annotated[int, Field(ge=0)] = _OPTIONAL
    message_id: str = _OPTIONAL
    recipient_agent_id: str
    status: str
    attempt: Annotated[int, Field(ge=0)] = _OPTIONAL
    max_attempts: Annotated[int, Field(ge=0)] = _OPTIONAL
    lease_until: str | None = None
    last_error: str | None = None
    created_at: str = _OPTIONAL
    updated_at: str = _OPTIONAL


class MessageStatus(_Model):
    message_id: str
    status: str
    deliveries: list[Delivery]


class Result(_Model):
    ok: bool
    warning: str = _OPTIONAL


class SendResult(Result):
    message_id: str
    duplicate: bool
    to: str
    status: str


class PollResult(Result):
    messages: list[MessageV2]


class AckResult(Result):
    detail: Annotated[str, Field(description="Why nothing was done, if ok is false.")] = _OPTIONAL
    error: str = _OPTIONAL


class StatusResult(Result):
    status: MessageStatus


class RegisterResult(Result):
    agent_id: str
    address: str


class Error(_Model):
    detail: str
    error: str = _OPTIONAL


def describe(summary: str, result: type[Result], *, body: type[BaseModel] | None = None, signs: str = "") -> Json:
    """The arguments that document a route. A signed one has a `body`, or else says what it `signs`."""
    described: Json = {
        "summary": summary,
        "response_model": result,
        "response_description": "Done, unless ok is false.",
    }
    if not (body or signs):
        return described | {"description": "It needs no signature.", "openapi_extra": {"security": []}}
    if body:
        described["openapi_extra"] = {"requestBody": {"required": True, **_content(body)}}
    errors = {status: {"description": text, **_content(Error)} for status, text in ERRORS.items()}
    return described | {"description": f"SUBJECT is {signs or 'the body'}.", "responses": errors}


def _content(model: type[BaseModel]) -> Json:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}
