"""A JSON value of any shape, made valid and small enough to stand in a result."""

import contextlib
import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from agent_comm.crypto.encoding import MAX_INTEGER, dumps
from agent_comm.node.agent_state import parsing

# Each is the length of a text and the members of a list or object. The first at which a value fits is taken.
_LIMITS = ((parsing.MAX_TEXT, None), (1000, None), (400, 1000), (400, 300), (200, 100), (200, 30), (100, 10), (100, 3))
_OMITTED = "…"


class Fitted(NamedTuple):
    value: Any
    is_cut: bool


class _Full(Exception):
    pass


def fitted(value: object, characters: int, depth: int) -> Fitted:
    """The value within so many characters of JSON, and nested at most `depth` deep. The work is bounded likewise."""
    for length, members in _LIMITS:
        copier = _Copier(characters, length, members)
        with contextlib.suppress(_Full):
            return Fitted(copier.copy(value, depth), copier.is_cut)
    return Fitted(_OMITTED, True)


@dataclass
class _Copier:
    room: int
    length: int
    members: int | None
    is_cut: bool = False

    def copy(self, value: object, depth: int) -> Any:
        if not isinstance(value, dict | list):
            return self._scalar(value)
        if not depth:
            self.is_cut = True
            return self._scalar(_OMITTED)
        self._take("[],")
        self.is_cut |= self.members is not None and len(value) > self.members
        if isinstance(value, list):
            return [self.copy(inner, depth - 1) for inner in value[: self.members]]
        return {self._scalar(key): self.copy(inner, depth - 1) for key, inner in islice(value.items(), self.members)}

    def _scalar(self, value: object) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            value = None
        elif isinstance(value, int) and abs(value) > MAX_INTEGER:
            # As a number, an id of this size would lose its last digits in many readers.
            value = str(value)
        if isinstance(value, str):
            self.is_cut |= len(value) > self.length
            value = parsing.text(value if len(value) <= self.length else value[: self.length - 1] + _OMITTED)
        self._take(f"{dumps(value) if isinstance(value, str) else value},")
        return value

    def _take(self, written: str) -> None:
        self.room -= len(written)
        if self.room < 0:
            raise _Full
