"""Six real nodes on loopback go through faults while agents use them. Then checkers read the agents' logs.

python bench/faults --seconds 60 --seed 1
python bench/faults --messages 2000000 --gib 10 --faults 1000 --power-cuts 100

It goes on until it has reached every size that is given. It runs on Linux, and ends with 1 if a guarantee was broken.
docs/internals/reliability.md has the rest.
"""

import argparse
import random
import signal
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from _rig import scratch

from faults import broker, disks, first_release, mishaps, sabotage, verdict
from faults.judge import tally
from faults.mesh import Mesh, Setup
from faults.run import GIB, Run


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, workloads = parser.add_argument, list(verdict.JUDGES)
    add("--seconds", type=float, default=0, help="how long the faults go on (60, if no other size is given)")
    add("--messages", type=int, default=0, help="how many messages are sent")
    add("--gib", type=float, default=0, help="how many GiB of files go with them (4 MiB a second)")
    add("--faults", type=int, default=0, help="how many faults there are")
    add("--power-cuts", type=int, default=0, help="how many of them are power cuts (one in nine)")
    add("--interval", type=float, default=1.3, help="the mean seconds from one fault to the next (1.3)")
    add("--kinds", choices=mishaps.KINDS, nargs="+", help="only these kinds of fault")
    add("--workloads", choices=workloads, nargs="+", help="only these workloads")
    add("--sabotage", choices=sabotage.WAYS, nargs="+", default=[], help="break guarantees on purpose")
    add("--seed", type=int, default=random.randrange(10**6), help="for the faults (a random one)")
    add("--patience", type=float, default=180, help="seconds without progress after the faults (180)")
    add("--keep", type=Path, metavar="FOLDER", help="make this folder and leave the logs and homes in it")
    given = parser.parse_args()
    # Whatever the checkers find after sabotage is then the sabotage's doing.
    ways = [sabotage.WAYS[name] for name in given.sabotage]
    given.kinds = given.kinds or ([way.fault for way in ways if way.fault] if ways else mishaps.KINDS)
    given.workloads = sorted({*(given.workloads or [way.workload for way in ways] or workloads)}, key=workloads.index)
    if not any((given.seconds, given.messages, given.gib, given.faults, given.power_cuts)):
        given.seconds = 60
    if sys.platform != "linux":
        parser.error("It runs only on Linux.")
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists. Name a new folder.")
    if (given.faults and not given.kinds) or (given.power_cuts and "power" not in given.kinds):
        parser.error("This run has no such faults. Name their kinds with --kinds.")
    if (given.messages or given.gib) and "mail" not in given.workloads:
        parser.error("--messages and --gib need the workload mail.")
    return given


def _set_up(given: argparse.Namespace, folder: Path) -> Setup:
    """Says what this machine lacks. Call it before any thread starts."""
    no_disks, no_nats = disks.why_unavailable(folder), broker.why_unavailable()
    no_release = first_release.lay_out(site := folder / "first-release")
    if no_disks and (given.power_cuts or set(given.kinds) == {"power"}):
        raise SystemExit(f"There can be no power cuts: {no_disks}.")
    if no_nats and set(given.kinds) == {"nats"}:
        raise SystemExit(f"There can be no faults of NATS: {no_nats}.")
    print(f"Seed {given.seed}.")
    for what, why in {"power cuts and full disks": no_disks, "NATS": no_nats, "the first release": no_release}.items():
        if why:
            print(f"LEFT OUT: {what}, since {why}.")
    chosen = tuple(given.workloads), tuple(given.sabotage)
    return Setup(folder, given.seed, *chosen, not no_disks, not no_nats, None if no_release else site)


def main() -> int:
    given, started = _arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    with scratch() as temporary:
        folder = given.keep.resolve() if given.keep else temporary
        folder.mkdir(parents=True, exist_ok=True)
        mesh = Mesh(_set_up(given, folder))
        try:
            with mesh:
                mesh.form()
                run = Run(mesh, given)
                run.strike()
                run.settle()
            print(f"{run.schedule.counts.total():,} faults: {tally(run.schedule.counts.elements())}")
            code = verdict.main(folder)
        finally:
            for disk in (node.disk for node in mesh.nodes if node.disk):
                disk.close(keep=bool(given.keep))
    relays = sum(node.relay.processor_seconds for node in mesh.nodes)
    agents = sum(p.processor_seconds for node in mesh.nodes for p in (node.auditor, *node.processes)) - relays
    print(
        f"It took {time.monotonic() - started:.0f} s and {run.disk_bytes / GIB:.1f} GiB of disk. Processor time: "
        f"{relays:.0f} s in relays, {agents:.0f} s in agents, {time.process_time():.0f} s in links and the checkers."
    )
    return code


sys.exit(main())
