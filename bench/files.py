"""Files between real relays, beside scp; and urgent mail behind a backlog.

A time runs from the start of `agent-comm send` until a waiting `agent-comm poll` prints the message. It needs Linux,
sshd and scp, nats-server for that part, and five times the largest file in TMPDIR. The memory of `send` and `poll`
is an upper bound, since Linux counts what this script had when it started them.
"""

import argparse
import contextlib
import hashlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import _nats
import _rig
import _scp
from _shaper import MBIT, Link, Shaper

MIB = 2**20
MAX_MEMORY_MIB = 200
SMALL_FILES = 10_000
DIRECT = ("receiver dialled", "receiver dialling")


@dataclass
class Route:
    """The way from ana@laptop to the agents on desk."""

    nodes: dict[str, _rig.Node]
    peaks: dict[str, float] = field(default_factory=dict)
    """The most memory that each process has had, in MiB."""

    def send(self, to: str, *flags: str) -> float:
        """Returns the seconds until the message was polled, and checks its files."""
        pipe, laptop, desk = subprocess.PIPE, self.nodes["laptop"], self.nodes["desk"]
        with subprocess.Popen([*desk.command, "poll", to, "--wait", "900", "--json"], stdout=pipe) as poll:
            try:
                time.sleep(1)
                started = time.monotonic()
                send = [*laptop.command, "send", "ana", f"{to}@desk", "Here it is.", *flags]
                self._await("send", subprocess.Popen(send, stdout=subprocess.DEVNULL))
                first = poll.stdout.read(1)
                seconds = time.monotonic() - started
                (message,) = json.loads(first + poll.stdout.read())["messages"]
                self._await("poll", poll)
            finally:
                poll.kill()
        for name, node in self.nodes.items():
            status = Path(f"/proc/{node.relay.pid}/status").read_text()
            self.peaks[f"{name}'s relay"] = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        if "--attach" in flags:
            check_files(Path(flags[flags.index("--attach") + 1]), message.get("attachments", []))
        return seconds

    def _await(self, name: str, process: subprocess.Popen[bytes]) -> None:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, self.peaks[name] = os.waitstatus_to_exitcode(status), usage.ru_maxrss / 1024
        if process.returncode:
            raise SystemExit(f"{name} failed.")

    def judge_memory(self, what: str) -> None:
        _rig.judge(f"{what}, most MiB in a process", max(self.peaks.values()), maximum=MAX_MEMORY_MIB)
        print("  " + ", ".join(f"{name} {peak:.0f}" for name, peak in self.peaks.items()), flush=True)


def check_files(source: Path, attachments: list[dict[str, str]]) -> None:
    def digest(path: Path | str) -> bytes:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    sent = {str(p.relative_to(source.parent)): digest(p) for p in (source, *source.rglob("*")) if p.is_file()}
    if sent != {attachment["name"]: digest(attachment["path"]) for attachment in attachments}:
        raise SystemExit(f"What arrived is not {source}.")


@contextlib.contextmanager
def route(way: str, link: Callable[[], Link] | None = None) -> Iterator[Route]:
    """`link` makes one direction of the link between a node that dials and the node that listens."""
    with _rig.scratch() as folder, contextlib.ExitStack() as stack:
        names = ("hub", "laptop", "desk") if way == "through a hub" else ("desk", "laptop")
        nodes = {name: _rig.Node(folder / name) for name in names[:: -1 if way == "receiver dialling" else 1]}
        first, *others = nodes.values()
        dialling, listening = ["--no-listen"], ["--hub"] * ("hub" in nodes)
        if way == "through NATS":
            listening = dialling = [*dialling, "--nats", stack.enter_context(nats_server(folder))]
        for name, node in nodes.items():
            node.run("init", "--name", name)
            stack.callback(node.stop)
        for agent in ("bob", "cy"):
            nodes["desk"].run("register", agent)

        def proxy() -> str:
            return stack.enter_context(contextlib.closing(Shaper(first, link(), link()))).url

        first.serve(*listening, *(("--advertise", proxy()) if link else ()))
        for node in others:
            node.run("join", first.run("invite")["token"])
            if link:
                node.run("peers", "set-url", first.home.name, proxy())
            node.serve(*dialling)
        for node in nodes.values():
            _rig.wait(lambda node=node: sum(peer["online"] for peer in node.run("peers")["peers"]) == len(others))
        _rig.wait(lambda: len(nodes["laptop"].run("agents")["agents"]) == 2)
        (made := Route(nodes)).send("bob")
        yield made


@contextlib.contextmanager
def nats_server(folder: Path) -> Iterator[str]:
    if _nats.PROGRAM is None:
        raise SystemExit("This needs nats-server on PATH.")
    (config := folder / "nats.conf").write_text("listen: $NATS_LISTEN\njetstream { store_dir: $NATS_STORE }\n")
    server = _nats.Server(folder / "nats", config, *_nats.free_ports(2)).start()
    try:
        yield server.url
    finally:
        server.kill()


@contextlib.contextmanager
def random_file(mib: int) -> Iterator[Path]:
    with _rig.scratch() as folder:
        with (folder / "data.bin").open("wb") as file:
            file.writelines(os.urandom(MIB) for _ in range(mib))
            os.fsync(file.fileno())
        yield folder / "data.bin"


def large(mib: int) -> None:
    with random_file(mib) as path, _scp.sshd() as sshd:
        for way in DIRECT:
            reference = sshd.copy(path)
            with route(way) as made:
                seconds = made.send("bob", "--attach", str(path))
            what = f"{mib} MiB, {way}"
            _rig.report(what, f"{seconds:.1f} s, {mib / seconds:.0f} MiB/s; scp {mib / reference:.0f} MiB/s")
            _rig.judge(f"{what}, share of scp's rate", reference / seconds, minimum=0.5)
            made.judge_memory(what)


def long_link(mib: int) -> None:
    def link() -> Link:
        return Link(100 * MBIT, delay=0.025)

    mib = min(mib, 500)
    ideal = mib * MIB * 8 / (100 * MBIT)
    with random_file(mib) as path, _scp.sshd() as sshd:
        with contextlib.closing(Shaper(sshd, link(), link())) as proxy:
            _rig.report(f"{mib} MiB at 100 Mbit/s and 50 ms, scp", f"{ideal / sshd.copy(path, proxy.port):.2f}")
        for way in DIRECT:
            with route(way, link) as made:
                share = ideal / made.send("bob", "--attach", str(path))
            _rig.judge(f"{mib} MiB at 100 Mbit/s and 50 ms, {way}", share, minimum=0.9)


def small(_: int) -> None:
    with _rig.scratch() as folder, _scp.sshd() as sshd:
        for number in range(SMALL_FILES):
            (path := folder / "logs" / str(number // 100) / f"{number}.log").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(1024))
        os.sync()
        reference = sshd.copy(folder / "logs")
        with route(DIRECT[0]) as made:
            seconds = made.send("bob", "--attach", str(folder / "logs"))
    what = f"{SMALL_FILES:,} files of 1 KiB"
    _rig.report(what, f"{seconds:.1f} s; scp -r {reference:.1f} s")
    _rig.judge(f"{what}, time over that of scp -r", seconds / reference, maximum=1)
    made.judge_memory(what)


def rate_and_memory(way: str, *sizes: int) -> None:
    for mib in dict.fromkeys(sizes):
        with random_file(mib) as path, route(way) as made:
            seconds = made.send("bob", "--attach", str(path))
        _rig.report(f"{mib} MiB, {way}", f"{seconds:.1f} s, {mib / seconds:.0f} MiB/s")
        made.judge_memory(f"{mib} MiB, {way}")


def urgent(_: int) -> None:
    # Imported here, since a process counts the memory that its parent had.
    from agent_comm import Client

    with random_file(20) as path:
        backlogs = {
            "ten 900 KiB messages": [{"body": os.urandom(450 * 1024).hex()} for _ in range(10)],
            "a 20 MiB file": [{"body": "A file.", "attachments": [path]}],
            "5,000 small messages": [{"body": body} for body in _rig.bodies(5000)],
        }
        for way in (*DIRECT, "through a hub"):
            for backlog, drafts in backlogs.items():
                with route(way, lambda: Link(MBIT, delay=0.025)) as made:
                    with Client("ana", made.nodes["laptop"].home) as ana:
                        ana.send_many([{"to": "bob@desk", **draft} for draft in drafts])
                    time.sleep(3)
                    slowest = max(made.send("cy", "--priority", "urgent") for _ in range(3))
                _rig.judge(f"urgent behind {backlog}, {way}, s", slowest, maximum=2)


PARTS: dict[str, Callable[[int], None]] = {
    "large": large,
    "link": long_link,
    "small": small,
    "memory": lambda mib: rate_and_memory(DIRECT[0], min(mib, 100), mib),
    "hub": lambda mib: rate_and_memory("through a hub", min(mib, 100), mib),
    "nats": lambda mib: rate_and_memory("through NATS", min(mib, 100), mib),
    "urgent": urgent,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--mib", type=int, default=1024, help="the size of the largest file")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    for name, part in PARTS.items():
        if name in (given.parts or PARTS):
            part(given.mib)


if __name__ == "__main__":
    main()
