"""What the benchmarks share: throw-away nodes with real relays on loopback, and a way to report."""

import argparse
import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import _nats
from _shaper import Cable

# The SDK warns at each send to an agent that is offline, which several benchmarks make on purpose.
logging.getLogger("agent_comm").setLevel(logging.ERROR)


class Node:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.command = [sys.executable, "-m", "agent_comm", "--home", str(home)]
        self.port = 0
        self.relay: subprocess.Popen[bytes] | None = None

    def run(self, *arguments: str) -> Any:
        return json.loads(
            subprocess.run([*self.command, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout
        )

    def serve(self, *flags: str) -> None:
        command = [*self.command, "serve", "--host", "127.0.0.1", "--port", str(self.port), "--json", *flags]
        self.relay = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        if not (started := self.relay.stdout and self.relay.stdout.readline()):
            raise SystemExit(f"The relay of {self.home} did not start.")
        self.port = json.loads(started)["port"]

    def stop(self) -> None:
        if self.relay is not None:
            self.relay.terminate()
            self.relay.communicate()
            self.relay = None


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the disk that TMPDIR names, with none of the user's settings in force."""
    for name in [name for name in os.environ if name.startswith("AGENT_COMM_") or name == "PYTHONDONTWRITEBYTECODE"]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="agent-comm-bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def mesh(*names: str, cable: Cable | None = None, closed: Collection[str] = ()) -> Iterator[list[Node]]:
    """Nodes that have joined the first, and all see each other online. The `closed` ones have no open port."""
    with scratch() as folder, contextlib.ExitStack() as stack:
        nodes = [Node(folder / name) for name in names]
        for node in nodes:
            node.run("init", "--name", node.home.name)
            if node is not nodes[0]:
                node.run("join", nodes[0].run("invite")["token"])
            stack.callback(node.stop)
            if node.home.name in closed:
                node.serve("--no-listen")
            elif cable:
                (node.port,) = _nats.free_ports(1)
                node.serve("--advertise", f"http://127.0.0.1:{cable.to(node.port)}")
            else:
                node.serve()
        for node in nodes:
            wait(lambda node=node: sum(peer["online"] for peer in node.run("peers")["peers"]) == len(nodes) - 1)
        yield nodes


def wait(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting after {seconds:g} s.")
        time.sleep(0.02)


def answer_help(description: str | None) -> None:
    """Reads the command line of a script that takes no arguments."""
    argparse.ArgumentParser(description=description).parse_args()


def message_count(description: str | None) -> int:
    """Reads the command line of a script that fills a spool."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("count", nargs="?", type=int, default=1_000_000, help="messages (default: %(default)s)")
    count: int = parser.parse_args().count
    return count


def bodies(count: int) -> list[str]:
    """1 KiB each, and all different."""
    return [os.urandom(512).hex() for _ in range(count)]


def label(body: str) -> str:
    return body[:16] + body[-16:]


def report(what: str, figure: str) -> None:
    print(f"{what:<62} {figure}", flush=True)


def judge(what: str, figure: float, *, minimum: float = 0, maximum: float = 0) -> None:
    target, met = (
        (f"at least {minimum:g}", figure >= minimum) if minimum else (f"at most {maximum:g}", figure <= maximum)
    )
    report(what, f"{figure:,.2f} (target {target}: {'met' if met else 'MISSED'})")
