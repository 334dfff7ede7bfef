"""How an error is told to a program that is not a node."""

import logging

from starlette.responses import JSONResponse

from agent_comm.node import counters
from agent_comm.node.errors import AgentCommError, as_json

log = logging.getLogger(__name__)

_STATUSES = {
    401: ("unauthorized",),
    403: ("replayed", "stale", "forbidden", "not_your_message", "not_allowed"),
    404: ("unknown_message",),
    409: ("conflict", "undelivered"),
    413: ("too_large", "limit_exceeded"),
    429: ("rate_limited",),
}
_OUR_TROUBLE = ("spool_", "secrets_unusable", "disk_full", "bad_config", "closed")


def for_outsider(error: AgentCommError) -> tuple[int, AgentCommError]:
    """The HTTP status, and what to say."""
    counters.refusals["request", error.code] += 1
    if error.code.startswith(_OUR_TROUBLE):
        # The cause names this device's files, which are no business of the caller's.
        log.warning("Refused a request: %s", error)
        return 503, AgentCommError("The relay cannot store or read mail now. Try again later.", code=error.code)
    # The text may quote what was sent.
    log.debug("Refused a request: %s", error.code)
    return next((status for status, codes in _STATUSES.items() if error.code in codes), 400), error


def response(error: AgentCommError) -> JSONResponse:
    """For the routes that take a bearer token."""
    status, shown = for_outsider(error)
    return JSONResponse(as_json(shown), status, {"www-authenticate": "Bearer"} if status == 401 else None)
