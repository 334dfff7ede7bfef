"""A home's record of what installing left outside it, for `uninstall`: which files it edited, and what it made.

Nothing else could tell a folder that we made from an empty one of the user's, or find a config that a variable had
moved. Each line is one JSON pair, so two installs at once lose nothing and a torn line spoils no other.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home

_MADE = "made"


@dataclass
class Ledger:
    made: set[Path] = field(default_factory=set)
    """The real paths of the files and folders that were not there before."""
    installs: list[tuple[str, list[Path]]] = field(default_factory=list)
    """A client with its config files, once for each place in which it was installed."""


def path(home: Home) -> Path:
    return home.path / "installed.jsonl"


def missing(paths: Iterable[Path]) -> list[Path]:
    """What writing these files would make, with the folders above them."""
    real = [Path(os.path.realpath(each)) for each in paths]
    return sorted({part for each in real for part in (each, *each.parents) if not os.path.lexists(part)})


def note_made(home: Home, paths: list[Path]) -> None:
    _append(home, _MADE, [each for each in paths if os.path.lexists(each)])


def note_install(home: Home, client: str, paths: list[Path]) -> None:
    _append(home, client, paths)


def _append(home: Home, kind: str, paths: list[Path]) -> None:
    line = json.dumps([kind, [str(each) for each in paths]])
    # The install has succeeded, and without its record `uninstall` only leaves a little more behind.
    with contextlib.suppress(OSError, AgentCommError):
        if paths and line not in _lines(home):
            home.create()
            with path(home).open("a", encoding="ascii") as file:
                file.write(f"\n{line}\n")


def _lines(home: Home) -> list[str]:
    try:
        return path(home).read_text("ascii", "replace").splitlines()
    except OSError:
        return []


def read(home: Home) -> Ledger:
    ledger = Ledger()
    for line in _lines(home):
        with contextlib.suppress(ValueError, TypeError):
            kind, names = json.loads(line)
            paths = [Path(name) for name in names if os.path.isabs(name)]
            if kind == _MADE:
                ledger.made.update(paths)
            else:
                ledger.installs.append((kind, paths))
    return ledger
