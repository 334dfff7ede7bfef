"""The peers' presence in a file, where the relay keeps it current for as long as it cannot write to the spool."""

import contextlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from agent_comm.node import files
from agent_comm.node.home import Home
from agent_comm.node.liveness import PRESENCE_FILE


class Entry(NamedTuple):
    """It stands in for the same columns of a peer's row, so `online_until` lapses as it does there."""

    online_until: float
    last_heard: float | None
    """None if the row's own is still the latest."""
    via: str | None
    last_error: str | None


def read(home: Home) -> dict[str, Entry]:
    """The entries by node. There are none while the spool is up to date."""
    try:
        return {node: Entry(*entry) for node, entry in json.loads(files.read_bytes(home.path / PRESENCE_FILE)).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def write(home: Home, entries: Mapping[str, Entry]) -> None:
    # If the disk is full, the peers' marks lapse, as they do when the relay hangs.
    with contextlib.suppress(OSError):
        files.replace(home.path / PRESENCE_FILE, json.dumps(entries).encode())


def remove(home: Home) -> None:
    with contextlib.suppress(OSError):
        files.remove(home.path / PRESENCE_FILE)
