"""Errors that more than one module raises, and the JSON shape that every interface gives them."""

from agent_comm.crypto.errors import AgentCommError

__all__ = ["LEASE_RAN_OUT", "AgentCommError", "InvalidInput", "LimitExceeded", "as_json", "quote"]

# A delivery's `last_error` when its reader neither acknowledged it nor gave it back. Stored mail is matched against it.
LEASE_RAN_OUT = "The lease ran out before an ack."


class InvalidInput(AgentCommError):
    code = "invalid_input"


class LimitExceeded(AgentCommError):
    code = "limit_exceeded"

    def __init__(self, cause: str, limit: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}, or raise limits.{limit} in config.toml.")


def as_json(error: AgentCommError) -> dict[str, object]:
    return {"success": False, "error": error.code, "message": error.message}


def quote(value: object) -> str:
    """Someone else's value, short and harmless enough to stand in a message."""
    text = value if isinstance(value, str) else repr(value)
    if len(text) > 80:
        text = text[:77] + "..."
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) + '"'
