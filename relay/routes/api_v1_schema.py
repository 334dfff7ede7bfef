"""The OpenAPI document of /api/v1, which FastAPI makes from the models and declarations here.

They only describe: api_v1.py serves the routes. This module loads when the document is first asked for.
"""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, Field

from agent_comm.crypto.encoding import Json
from agent_comm.node.mail.delivery import CANCELS
from agent_comm.node.mail.messages import PAYLOAD_TYPES, PRIORITIES
from agent_comm.relay.routes.api_v1 import HEADERS, MAX_POLLED, MAX_WAIT_SECONDS
from agent_comm.transports.http.api_client import PREFIX

ERRORS = {
    400: "The body or a parameter is not valid.",
    401: "The credentials are missing or wrong.",
    403: "The nonce was used, the timestamp is off, the link has expired, the mail is another's, or a tier forbids it.",
    404: "There is no such message or file.",
    409: "The id belongs to a different message, the question is closed, or the awaited message ended undelivered.",
    413: "The request or the message is past a limit.",
    429: "The agent has sent all that its trust tier allows in an hour.",
    503: "The relay cannot use its spool now.",
}
# Marks a field that may be left out, and has no default to show
_OPTIONAL: Any = Field(default_factory=lambda: None)
_DueAt = Annotated[str, Field(description="When mail for later is due, in ISO 8601.")]


class Routing(BaseModel):
    conversation_id: str | None = None
    reply_to: str | None = None
    ttl_hours: Annotated[float, Field(gt=0)] = _OPTIONAL


class Payload(BaseModel):
    type: Annotated[str, Field(json_schema_extra={"enum": [*PAYLOAD_TYPES]})] = _OPTIONAL
    data: Json = _OPTIONAL


class Metadata(BaseModel):
    spine_trace_id: str | None = None
    source_project: str | None = None
    extra: Json = _OPTIONAL


class MessageV2(BaseModel):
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


class Upload(BaseModel):
    name: Annotated[str, Field(description="A relative name, such as logs/a.txt.")]
    data: Annotated[str, Field(description="The content, in base64.")]
    executable: bool = _OPTIONAL


class Attachment(BaseModel):
    name: str
    size: Annotated[int, Field(ge=0)]
    sha256: str
    media_type: str
    executable: bool = _OPTIONAL
    url: Annotated[str, Field(description="Downloads the file for a day, with no signature.")]


class SendRequest(MessageV2):
    attachments: list[Upload] = _OPTIONAL
    choices: Annotated[list[str], Field(description="Makes it a question, which takes one answer.")] = _OPTIONAL
    delay_seconds: Annotated[float, Field(ge=0, description="It is offered only after this long.")] = _OPTIONAL


class PolledMessage(MessageV2):
    attachments: list[Attachment] = _OPTIONAL
    choices: list[str] = _OPTIONAL
    from_person: Annotated[bool, Field(description="A person wrote it. No request can set this.")] = _OPTIONAL


class AckRequest(BaseModel):
    message_id: str


class NackRequest(AckRequest):
    error: str | None = None
    attempt: Annotated[int, Field(ge=1)] = _OPTIONAL
    delay_seconds: Annotated[float, Field(ge=0)] = _OPTIONAL


class RegisterRequest(BaseModel):
    capabilities: list[str] = _OPTIONAL
    device: str = _OPTIONAL


class Transfer(BaseModel):
    done: Annotated[int, Field(ge=0)]
    total: Annotated[int, Field(ge=0)]


class Delivery(BaseModel):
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
    transfer: Transfer = _OPTIONAL
    holder: Annotated[str, Field(description="The worker that has, or has finished, a pool's task.")] = _OPTIONAL
    cancel: Annotated[str, Field(json_schema_extra={"enum": [*CANCELS]})] = _OPTIONAL
    due_at: _DueAt = _OPTIONAL


class MessageStatus(BaseModel):
    message_id: str
    status: str
    deliveries: list[Delivery]
    attachments: list[Attachment] = _OPTIONAL


class Result(BaseModel):
    ok: bool
    warning: str = _OPTIONAL


class SendResult(Result):
    message_id: str
    duplicate: bool
    to: str
    status: str
    due_at: _DueAt = _OPTIONAL


class PollResult(Result):
    messages: list[PolledMessage]


class AckResult(Result):
    detail: Annotated[str, Field(description="Why nothing was done, if ok is false.")] = _OPTIONAL
    error: str = _OPTIONAL


class StatusResult(Result):
    status: MessageStatus


class Limits(BaseModel):
    request_bytes: int
    attachments: int
    attachment_bytes: int
    choices: Annotated[int, Field(description="The most that a question may have.")] = _OPTIONAL
    delay_seconds: Annotated[int, Field(description="The longest delay.")] = _OPTIONAL
    pools: Annotated[int, Field(description="The most pools in which tasks may wait.")] = _OPTIONAL


class RegisterResult(Result):
    agent_id: str
    address: str
    limits: Limits


class Error(BaseModel):
    detail: str
    error: str = _OPTIONAL


_Wait = Annotated[float, Query(ge=0, description=f"More than {MAX_WAIT_SECONDS} counts as that.")]
_Limit = Annotated[int, Query(ge=1, description=f"More than {MAX_POLLED} counts as that.")]
_Lease = Annotated[float, Query(gt=0)]
_Decorator = Callable[[Callable[..., None]], object]
_Responses = dict[int | str, Json]
_router = APIRouter(prefix=PREFIX)
_ERRORS: _Responses = {code: {"description": text, "model": Error} for code, text in ERRORS.items()}
_BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_DOWNLOADS: _Responses = {
    200: {"description": "The file.", **_BYTES},
    206: {"description": "The bytes that a Range header asks for.", **_BYTES},
    400: {"description": "The Range header is malformed."},
    416: {"description": "The range is outside the file."},
    **{code: _ERRORS[code] for code in (401, 403, 404, 503)},
}


def _route(method: str, path: str, result: type[Result], summary: str, signs: str | None = "the body") -> _Decorator:
    """The decorator that declares a route. `signs` is what its signature covers, or None if it needs none."""
    return _router.api_route(
        path,
        methods=[method],
        summary=summary,
        description=f"SUBJECT is {signs}." if signs else "It needs no signature.",
        response_model=result,
        response_description="Done, unless ok is false.",
        responses=_ERRORS if signs else None,
        openapi_extra=None if signs else {"security": []},
    )


@_route("GET", "/health", Result, "See that the relay runs", None)
def health() -> None: ...
@_route("POST", "/send", SendResult, "Send a message")
def send(body: SendRequest) -> None: ...
@_route("GET", "/poll/{agent_id}", PollResult, "Lease waiting mail", "POLL:agent_id")
def poll(agent_id: str, limit: _Limit = 10, lease_seconds: _Lease = 60, wait_seconds: _Wait = 0) -> None: ...
@_route("GET", "/reply/{message_id}", PollResult, "Lease the answer to one message", "REPLY:message_id")
def reply(message_id: str, wait_seconds: _Wait = 0) -> None: ...
@_route("POST", "/ack", AckResult, "Mark a message as done")
def ack(body: AckRequest) -> None: ...
@_route("POST", "/nack", AckResult, "Give a message back")
def nack(body: NackRequest) -> None: ...
@_route("GET", "/status/{message_id}", StatusResult, "See where a message is", "STATUS:message_id")
def status(message_id: str) -> None: ...
@_route("POST", "/agents/register", RegisterResult, "Describe the calling agent")
def register(body: RegisterRequest) -> None: ...
@_router.get(
    "/files/{ticket}",
    summary="Download a file",
    description="This is an attachment's url. It needs no signature.",
    response_class=Response,
    responses=_DOWNLOADS,
    openapi_extra={"security": []},
)
def file(ticket: str) -> None: ...


def _document() -> Json:
    about = "Mail for programs that have no node. Get a secret with: agent-comm relay gen-secret AGENT"
    made = get_openapi(title="agent-comm relay", version="1", description=about, routes=_router.routes)
    # FastAPI adds its own 422, which the relay never gives.
    del made["components"]["schemas"]["HTTPValidationError"], made["components"]["schemas"]["ValidationError"]
    for operations in made["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
    # Its security dependencies would describe the four headers as alternatives.
    made["security"] = [{name: [] for name in HEADERS}]
    made["components"]["securitySchemes"] = {
        name: {"type": "apiKey", "in": "header", "name": name, "description": text} for name, text in HEADERS.items()
    }
    return made


DOCUMENT = _document()
