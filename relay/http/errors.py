"""The one handler that turns an error into a response, for every route but those that other nodes call."""

import logging

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agent_comm.node import advice, counters
from agent_comm.node.errors import AgentCommError, as_json
from agent_comm.relay.http.requests import NO_STORE
from agent_comm.transports.http.api_client import PREFIX

log = logging.getLogger(__name__)

# Any other code is 400, unless it begins like one of _STORAGE_CODES.
_STATUSES = {
    "unauthorized": 401,
    **dict.fromkeys(("replayed", "stale", "forbidden", "not_your_message", "wrong_agent", "not_allowed"), 403),
    **dict.fromkeys(("unknown_message", "no_attachments", "file_damaged", "unknown_task", "a2a_not_served"), 404),
    **dict.fromkeys(("conflict", "undelivered", "already_answered", "question_closed"), 409),
    **dict.fromkeys(("too_large", "limit_exceeded"), 413),
    "rate_limited": 429,
    **dict.fromkeys(("stopping", "a2a_missing"), 503),
}
_STORAGE_CODES = ("spool_", "secrets_unusable", "disk_full", "bad_config", "closed")
# Their callers have no terminal on this device.
_FOR_PROGRAMS = (PREFIX, "/signal", "/mcp", "/a2a")


def for_caller(error: AgentCommError) -> AgentCommError:
    """An error as a caller may read it. The cause of a storage error names this device's files."""
    if not error.code.startswith(_STORAGE_CODES):
        return error
    return AgentCommError("The relay cannot store or read mail now. Try again later.", code=error.code)


async def handle(request: Request, error: AgentCommError) -> Response:
    """Returns the error's response, with any headers that the route has put in `request.state.headers`."""
    counters.refusals["request", error.code] += 1
    status = _STATUSES.get(error.code, 400)
    if error.code.startswith(_STORAGE_CODES):
        log.warning("Refused a request: %s", error)
        error, status = for_caller(error), 503
    else:
        # The message may quote what was sent, so the log does not get it.
        log.debug("Refused a request: %s", error.code)
    if request.scope["path"].startswith(_FOR_PROGRAMS):
        error = AgentCommError(advice.for_outsider(error.message), code=error.code)
    if request.scope["path"].startswith(PREFIX):
        return JSONResponse({"detail": error.message, "error": error.code}, status, NO_STORE)
    challenge = {"www-authenticate": 'Bearer realm="agent-comm"'} if status == 401 else {}
    return JSONResponse(as_json(error), status, getattr(request.state, "headers", NO_STORE) | challenge)
