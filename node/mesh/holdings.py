"""Saying which records a node has without listing them all: as a difference from a list that the other side gave."""

import hashlib
from functools import lru_cache

from agent_comm.node.mesh.sync import Sync

# Up to this many, the whole list costs less than a request's headers.
_SHORT_LIST = 64
_REMEMBERED = 32


@lru_cache(maxsize=256)
def _digest(ids: frozenset[str]) -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()[:32]


class Holdings:
    def __init__(self) -> None:
        self._said: dict[str, frozenset[str]] = {}

    def say(self, sync: Sync, mine: frozenset[str], theirs: frozenset[str] | None) -> None:
        """`theirs` is what the other side last said that it has, if it can read a difference."""
        sync.have = list(mine)
        if len(mine) <= _SHORT_LIST:
            return
        self._said[_digest(mine)] = mine
        if len(self._said) > _REMEMBERED:
            del self._said[next(iter(self._said))]
        sync.base = ""
        if theirs is not None and len(theirs) > _SHORT_LIST:
            sync.base, sync.have, sync.lack = _digest(theirs), list(mine - theirs), list(theirs - mine)

    def hear(self, sync: Sync, mine: frozenset[str]) -> frozenset[str] | None:
        """None if it speaks of a list that is forgotten here. The next whole list from this side mends that."""
        if not sync.base:
            return frozenset(sync.have)
        base = mine if sync.base == _digest(mine) else self._said.get(sync.base)
        if base is None or not (sync.have or sync.lack):
            return base
        return base.difference(sync.lack).union(sync.have)
