"""The root of every error. It lives in the lowest layer so that all the others can derive from it."""


class AgentCommError(Exception):
    """A refusal or failure with a stable `code`. Its text gives the cause, then what to do."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class Refused(AgentCommError):
    """Something from another node did not pass a check."""

    code = "malformed"
