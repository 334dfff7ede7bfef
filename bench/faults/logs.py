"""Reading the logs of a run. Times are seconds on the machine's monotonic clock, which no clock jump touches."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


def entries(log: Path, *events: str) -> Iterator[Entry]:
    """All of a log's, or only those events. A line that is still being written is left out."""
    starts = tuple(f'{{"event":"{event}"'.encode() for event in events) or b"{"
    with log.open("rb") as lines:
        yield from (json.loads(line) for line in lines if line.startswith(starts) and line.endswith(b"\n"))


def last_entry(log: Path) -> Entry:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 65536, 0))
        return json.loads((file.read().splitlines() or ["{}"])[-1])


def of_roles(logs: Path, *roles: str, events: tuple[str, ...] = ()) -> Iterator[tuple[str, Iterator[Entry]]]:
    """The node and the log of each agent that has one of these roles."""
    for role in roles:
        for path in sorted(logs.glob(f"*-{role}*.log")):
            yield path.stem.partition("-")[0], entries(path, *events)
