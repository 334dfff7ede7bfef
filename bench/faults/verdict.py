"""Judges a whole run: each workload by its logs, the spools by SQLite's own checks, and the processes by their ends.

To judge a kept run again: PYTHONPATH=bench python -m faults.verdict FOLDER
"""

import contextlib
import gc
import itertools
import re
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults.asks.checker import Asks
from faults.jobs.checker import Jobs
from faults.judge import Judge, Timeline
from faults.mail.checker import Mails
from faults.teams.checker import Teams
from faults.topology import FIRST_RELEASE

JUDGES: dict[str, type[Judge]] = {"mail": Mails, "jobs": Jobs, "teams": Teams, "asks": Asks}
DAMAGED, CRASHED = "damaged spools", "crashes"

_SHOWN = 5
# The first release logs this when a connection to NATS breaks with bytes still to write. It then connects again.
_KNOWN_IN_FIRST_RELEASE = re.compile(r"Traceback: RuntimeError at uvloop.* < nats\.aio\.transport:.*")


def damage(spool: Path) -> list[str]:
    try:
        with contextlib.closing(sqlite3.connect(f"{spool.as_uri()}?mode=rw", uri=True)) as connection:
            connection.execute("PRAGMA cache_size = -200000")
            faults = [text for (text,) in connection.execute("PRAGMA integrity_check") if text != "ok"]
            faults += [
                f"a row of {row[0]} lacks its {row[2]}" for row in connection.execute("PRAGMA foreign_key_check")
            ]
    except sqlite3.DatabaseError as error:
        faults = [str(error)]
    return [f"{spool}: {fault}" for fault in faults]


def crashes(logs: Path) -> Iterator[str]:
    yield from Timeline.read(logs).crashes
    for path in sorted(logs.glob("*.err")):
        text = path.read_text(errors="replace")
        if path.name == f"{FIRST_RELEASE}-relay.err":
            text = _KNOWN_IN_FIRST_RELEASE.sub("", text)
        _, found, rest = text.partition("Traceback")
        if found:
            yield f"{path.name}: {found}{rest[:3000]}"


def main(folder: Path) -> int:
    logs, found = folder / "logs", defaultdict(list)
    # Millions of small objects, and no cycle among them
    gc.disable()
    with ThreadPoolExecutor(2) as pool:
        spools = [disk / "home" / "coordination.db" for disk in sorted((folder.resolve() / "disks").iterdir())]
        damaged = pool.map(damage, spools)
        judges = [judge.read(logs) for judge in JUDGES.values() if any(logs.glob(f"*-{judge.roles[0]}.log"))]
        for kind, text in itertools.chain.from_iterable(judge.findings() for judge in judges):
            found[kind].append(text)
        found[DAMAGED] += itertools.chain(*damaged)
    found[CRASHED] += crashes(logs)
    gc.enable()
    for judge in judges:
        print(
            judge.summary(), *(f"    Allowed: {n:,} {what}" for what, n in sorted(judge.allowances.items())), sep="\n"
        )
    for kind in (*(kind for judge in judges for kind in judge.kinds), DAMAGED, CRASHED):
        print(f"{kind}: {len(found[kind]):,}", *found[kind][:_SHOWN], sep="\n    ")
    passed = bool(judges) and all(judge.was_tried for judge in judges) and not any(found.values())
    print("Every guarantee held." if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
