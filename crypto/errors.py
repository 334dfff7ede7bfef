"""The root of every error. It lives in the lowest layer so that all the others can derive from it."""


class AgentCommError(Exception):
    """A refusal or failure with a stable `code`. Its text gives the cause, then what to do."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles the message and attributes, so that a subclass with other arguments crosses processes too."""
        return _rebuild, (type(self), self.args), self.__dict__


def _rebuild(kind: type[AgentCommError], args: tuple[object, ...]) -> AgentCommError:
    return kind.__new__(kind, *args)


class Refused(AgentCommError):
    """Something from another node did not pass a check."""

    code = "malformed"
