"""A few numbers that all the processes of a run share, in a file that each maps into its memory."""

import mmap
from pathlib import Path

from faults.topology import NODES

# The phases of a run
SENDING, SETTLING, FINISHING, COMPARING = range(4)

_OF_A_NODE = ("clock", "restores", "sent", "attached", "open", "mail", "jobs", "teams", "asks")
_NAMES = (
    "phase",
    "rate",
    "allowed messages",
    "allowed bytes",
    *(f"{what} {node}" for what in _OF_A_NODE for node in NODES),
)
_PLACES = {name: place for place, name in enumerate(_NAMES)}


class Board:
    """`allowed messages` and `allowed bytes` are what the senders may have sent and attached by now.

    `rate` is the share of its turns in which an agent of another workload may begin something.

    Each node has these, as `clock desk` and so on:

    | `clock` | The error of its clock |
    | `restores` | How often it has been restored |
    | `sent`, `attached` | Its messages, and the bytes of their files |
    | `open` | Its messages that have not ended, once the faults are over |
    | A workload's name | The serial numbers that this workload has used there |
    """

    def __init__(self, folder: Path) -> None:
        path = folder / "board"
        if not path.exists():
            path.write_bytes(bytes(8 * len(_NAMES)))
        with path.open("r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def __getitem__(self, name: str) -> float:
        return self._cells[_PLACES[name]]

    def __setitem__(self, name: str, value: float) -> None:
        self._cells[_PLACES[name]] = value

    def total(self, what: str) -> int:
        return int(sum(self[f"{what} {node}"] for node in NODES))
