"""A few numbers that all the processes of a run share, in a file that each maps into its memory."""

import mmap
from pathlib import Path

NODES = ("hub", "laptop", "desk", "server", "roamer")
AGENT = "worker"

# The phases of a run
SENDING, SETTLING, FINISHING, COMPARING = range(4)

_OF_A_NODE = ("clock", "serial", "sent", "open", "planned", "jobs")
_NAMES = ("phase", "allowance", *(f"{what} {node}" for what in _OF_A_NODE for node in NODES))
_PLACES = {name: place for place, name in enumerate(_NAMES)}


class Board:
    """`allowance` is how many messages the senders may have sent by now, and `clock NODE` that node's error.

    `open NODE` and `jobs NODE` count the messages and the jobs from that node that have not ended.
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
