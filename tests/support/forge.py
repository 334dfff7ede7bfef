"""An autonomous agent's folder, as its own program would leave it."""

import json
import os
import time

from agent_comm.node.agent_state import queries, readers
from agent_comm.node.agent_state.folder import Folder

FILES = {tool: source.file for tool, source in queries.SOURCES.items()}
HASH = "0" * 20 + "1f" * 22


def tick(number, **changes):
    return {
        "ts": f"2026-03-01T{number % 24:02}:15:00.000Z",
        "tick": number,
        "action": "ship",
        "score": 0.75,
        "held": False,
        "hour_utc": number % 24,
        "streak": {"type": "ship", "count": 2},
        # In UTF-16, the bytes of the last three characters include those of a line feed, in either order.
        "learning": f"Café no. {number} 🚀 \u0100\u0a0a\u0100",
        **changes,
    }


def log(*entries):
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)


SAMPLES = {
    queries.FORGE: json.dumps(
        {
            "tick_count": 412,
            "last_action": "ship",
            "last_score": 0.8,
            "streak": {"type": "ship", "count": 3},
            "action_scores": {"ship": {"avg_score": 0.71249, "count": 40, "adjustment": -0.05}, "résumé": {}},
        },
        indent=2,
        ensure_ascii=False,
    ),
    queries.LEARNINGS: json.dumps(
        [
            {"time": "2026-03-01T12:00:00Z", "emoji": "🚀", "description": "Shipped the café page"},
            {"time": "2026-03-01T11:00:00Z", "emoji": "⚡", "description": "Paid. Balance: 20489 sats"},
            {"time": "2026-03-01T10:00:00Z", "emoji": "⚡", "description": "Balance: 5 sats"},
        ],
        indent=2,
        ensure_ascii=False,
    ),
    queries.TICKS: log(*map(tick, range(1, 31))),
    queries.HYPOTHESES: (
        "## H-DOI-1: Depth costs more\n"
        "- **Test**: Compare two cohorts\n"
        "- **Prediction**: Deep ones stay — always\n"
        "- **Status (Day 3)**: inconclusive\n"
        "- **Status (Day 13)**: STRONG CONFIRM\n"
    ),
    queries.PULSE: json.dumps(
        {
            "tip": {"height": 900_001, "hash": HASH},
            "fees_sat_vb": {"fastest": 4, "halfHour": 3, "hour": 2, "economy": 0.5, "minimum": 0.1},
            "mempool_tx_count": 1234,
        },
        indent=2,
    ),
}


class Forge:
    def __init__(self, path):
        self.path = path
        for tool, text in SAMPLES.items():
            self.write(FILES[tool], text)

    def write(self, name, content, mode="wb"):
        """As if a minute ago, so that no reader waits for the writer to finish."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(file, mode) as opened:
            opened.write(content if isinstance(content, bytes) else content.encode())
        os.utime(file, ns=(time.time_ns() - 60 * 10**9,) * 2)
        return file

    def read(self, spool, tool, content=None, **arguments):
        if content is not None:
            self.write(FILES[tool], content)
        return readers.read(spool, Folder(self.path, spool.home), queries.Query.of(tool, **arguments))

    def snapshot(self):
        paths = [self.path, *self.path.rglob("*")]
        return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}
