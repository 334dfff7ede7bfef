"""The last 20 ticks of a 1 GB log against those of a 1 MB log: memory, the first call, and repeated calls."""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import _rig

SMALL, LARGE = 10**6, 10**9
REPEATS = 200
MIB = 1024 * 1024


def write_log(folder: Path, size: int) -> int:
    """Returns how many ticks it wrote."""
    rest = {"action": "ship", "score": 0.75, "held": False, "hour_utc": 14, "streak": {"type": "ship", "count": 2}}
    line = json.dumps({"ts": "2026-03-01T14:15:00.000Z", "tick": 0, **rest, "learning": "A small step. " * 8})
    template = line.replace('"tick": 0', '"tick": %d').encode() + b"\n"
    path, count = folder / "data" / "tick-log.jsonl", 0
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(b"".join(template % number for number in range(count, count + 100)))
            count += 100
    os.utime(path, (time.time() - 60,) * 2)
    return count


def peak_bytes() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


async def measure(folder: Path, counts: dict[str, int]) -> None:
    """In a process of its own, whose peak memory owes nothing to writing the logs."""
    from agent_comm.node.agent_state import queries, share_admin
    from agent_comm.node.bootstrap import open_spool
    from agent_comm.node.home import Home
    from agent_comm.transports import agent_state

    spool = open_spool(Home(folder / "home"))
    for name in counts:
        share_admin.share(spool, name, str(folder / name))

    async def call(name: str) -> float:
        started = time.perf_counter()
        found = await agent_state.ask(spool, queries.Query.of(queries.TICKS, 20), name)
        seconds = time.perf_counter() - started
        numbers = [tick["tick"] for tick in found["ticks"]]
        if (numbers, found.get("total_in_log")) != (list(range(counts[name] - 20, counts[name])), counts[name]):
            raise SystemExit(f"Wrong answer for the {name} log: {found}")
        return seconds

    before = peak_bytes()
    first = {name: await call(name) for name in counts}
    rounds = [[await call(name) for name in counts] for _ in range(REPEATS)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    extra = (peak_bytes() - before) / MIB
    _rig.report("Last 20 ticks, 1 MB log: first call", f"{first['small'] * 1000:.1f} ms")
    _rig.report(f"Last 20 ticks, 1 GB log: first call, counting {counts['large']:,}", f"{first['large']:.1f} s")
    _rig.report("Last 20 ticks, 1 MB log: repeated call, median", f"{small * 1000:.2f} ms")
    _rig.report("Last 20 ticks, 1 GB log: repeated call, median", f"{large * 1000:.2f} ms")
    _rig.report("Repeated call, 1 GB against 1 MB (at most 2)", f"{large / small:.2f} times")
    _rig.report("Extra peak memory over all these calls (under 20 MiB)", f"{extra:.1f} MiB")
    spool.close()
    if large > 2 * small or extra >= 20:
        raise SystemExit("A target was missed.")


def main() -> None:
    _rig.answer_help(__doc__)
    with _rig.scratch() as folder:
        if shutil.disk_usage(folder).free < 2 * LARGE:
            raise SystemExit(f"This needs 2 GB free in {folder.parent}. Name another disk with TMPDIR.")
        counts = {"small": write_log(folder / "small", SMALL), "large": write_log(folder / "large", LARGE)}
        status = subprocess.run([sys.executable, __file__, str(folder), json.dumps(counts)]).returncode
    raise SystemExit(status)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(measure(Path(sys.argv[1]), json.loads(sys.argv[2])))
    else:
        main()
