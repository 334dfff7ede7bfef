"""Naming a client's home in the commands that its errors and warnings suggest."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from agent_comm.node import advice
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed


class NamingItsHome:
    """The base of the SDK's classes. An error from a public method has `--home` in its remedy, if that needs one."""

    _home: Home | None = None

    def __init_subclass__(cls) -> None:
        # A program's own subclass is left as it was written.
        if cls.__module__.startswith("agent_comm."):
            for name, method in list(vars(cls).items()):
                if inspect.isfunction(method) and not name.startswith("_"):
                    setattr(cls, name, _advising(method))

    def _advised(self, text: str) -> str:
        return advice.for_terminal(text, typed(self._home)) if self._home else text

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            import logging

            logging.getLogger("agent_comm").warning("%s", self._advised(warning))


def _advising(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: NamingItsHome, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except AgentCommError as error:
            error.message = self._advised(error.message)
            error.args = (error.message,)
            raise

    return call
