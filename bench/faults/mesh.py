"""Five real nodes, each with a relay and agents in processes of their own, and a link from each to each."""

import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from _rig import wait

from agent_comm.cli.main import run as run_cli
from faults.board import NODES, Board
from faults.disks import Disk
from faults.links import RESET, Link

_HERE = Path(__file__).parent
_ON_SMALL_DISKS = ("hub", "desk")
# Two readers compete for this node's inbox.
_CROWDED = "server"
# Less than a write-ahead log comes to, and more than any file of byte code
_FILE_BYTES = 1024 * 1024


class Process:
    """What it prints is its log. That goes through a pipe, which a limit on its files does not touch."""

    def __init__(self, node: "Node", role: str, *command: str) -> None:
        self.node = node
        self.role = role
        self.name = f"{node.name}-{role}"
        self.port: int | None = None
        self.started_at = 0.0
        self.is_ready = False
        self.processor_seconds = 0.0
        self._command = [sys.executable, *command]
        self._child: subprocess.Popen[bytes] | None = None
        self._copiers: list[threading.Thread] = []

    def start(self) -> None:
        self.started_at, self.is_ready, pipe = time.monotonic(), False, subprocess.PIPE
        (self.node.logs / f"{self.name}.log").touch()
        self._child = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=self.node.environment
        )
        self.limit_files()
        streams = {"log": self._child.stdout, "err": self._child.stderr}
        self._copiers = [threading.Thread(target=self._copy, args=pair, daemon=True) for pair in streams.items()]
        for copier in self._copiers:
            copier.start()

    def _copy(self, suffix: str, stream: IO[bytes]) -> None:
        with stream, (self.node.logs / f"{self.name}.{suffix}").open("ab", 0) as log:
            for line in stream:
                # A kill can cut the last line short.
                if line.endswith(b"\n"):
                    log.write(line)
                    # A relay that refuses to start prints a line too: its error.
                    if (self.role, suffix) == ("relay", "log") and "error" not in (facts := json.loads(line)):
                        self.port, self.is_ready = facts["port"], True

    @property
    def running(self) -> bool:
        return self._child is not None and self.exit_code is None

    @property
    def exit_code(self) -> int | None:
        """Of a process that has ended by itself."""
        return self._child and self._reap(self._child.poll)

    def _reap(self, call: Callable[[], int | None]) -> int | None:
        """The system adds a child's time to its parent's count when the parent learns of its end."""
        before, code = os.times(), call()
        self.processor_seconds += sum(os.times()[2:4]) - sum(before[2:4])
        return code

    def signal(self, number: int) -> None:
        if self._child is not None:
            self._child.send_signal(number)

    def kill(self) -> None:
        self.port = None
        if self._child is not None:
            self._child.kill()
            self._reap(self._child.wait)
            for copier in self._copiers:
                copier.join()
        self._child = self.port = None

    def limit_files(self) -> None:
        if self._child is not None and self.running:
            usual, maximum = resource.getrlimit(resource.RLIMIT_FSIZE)
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(
                    self._child.pid, resource.RLIMIT_FSIZE, (_FILE_BYTES if self.node.limited else usual, maximum)
                )


class Node:
    def __init__(self, folder: Path, name: str, seed: int, sabotage: list[str]) -> None:
        self.name = name
        self.home = folder / "homes" / name
        self.logs = folder / "logs"
        self.disk: Disk | None = None
        self.limited = False
        self.full_until = -1.0
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, (str(_HERE / "inject"), os.environ.get("PYTHONPATH")))),
            "FAULTS_FOLDER": str(folder),
            "FAULTS_NODE": name,
            "FAULTS_SABOTAGE": " ".join(sabotage),
        }
        # The address on its card. It is shut once each peer has a link of its own.
        self.door = Link(lambda: self.relay.port)
        where = (
            ["--no-listen"] if name == "roamer" else ["--host=127.0.0.1", "--port=0", f"--advertise={self.door.url}"]
        )
        self.relay = self.command("relay", "serve", "--json", *where, *["--hub"] * (name == "hub"))

        def agent(role: str, module: str = "agents") -> Process:
            return Process(self, role, "-m", f"faults.{module}", str(folder), name, role, str(seed))

        self.sender, self.auditor = agent("sender"), agent("auditor")
        self.planner, self.taker = agent("planner", "job_agents"), agent("taker", "job_agents")
        self.readers = [agent(f"reader{number}") for number in range(1 + (name == _CROWDED))]

    def command(self, role: str, *arguments: str) -> Process:
        return Process(self, role, "-m", "agent_comm", "--home", str(self.home), *arguments)

    @property
    def processes(self) -> list[Process]:
        return [self.relay, self.sender, *self.readers, self.planner, self.taker]

    def ask(self, *arguments: str) -> Any:
        """A command that must succeed, run in this process to save the start-up."""
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as out:
            code = run_cli(["--home", str(self.home), *arguments, "--json"])
        if code:
            raise SystemExit(f"On {self.name}, this failed: agent-comm {' '.join(arguments)}")
        return json.loads(out.detach().getvalue())


class Mesh:
    def __init__(self, folder: Path, seed: int, sabotage: list[str]) -> None:
        (folder / "logs").mkdir()
        self.board = Board(folder)
        self.nodes = [Node(folder, name, seed, sabotage) for name in NODES]
        self.links = {
            (caller, called): Link(lambda called=called: called.relay.port)
            for caller in self.nodes
            for called in self.nodes
            if called is not caller and called.name != "roamer"
        }
        self._log = (folder / "logs" / "run.log").open("a", buffering=1)

    def note(self, event: str, **facts: object) -> None:
        print(json.dumps({"event": event, "at": time.monotonic(), **facts}), file=self._log)

    def form(self, *, small_disks: bool) -> None:
        hub = self.nodes[0]
        for node in self.nodes:
            if small_disks and node.name in _ON_SMALL_DISKS:
                node.disk = Disk(node.home)
            node.ask("init", "--name", node.name)
            if node is not hub:
                wait(lambda: hub.relay.port or not hub.relay.running)
                node.ask("join", hub.ask("invite")["token"])
            node.relay.start()
        for node in self.nodes:
            wait(lambda node=node: sum(peer["online"] for peer in node.ask("peers")["peers"]) == len(NODES) - 1)
        for (caller, called), link in self.links.items():
            caller.ask("peers", "set-url", called.name, link.url)
        for node in self.nodes:
            node.door.cut(RESET)

    def close(self) -> None:
        for node in self.nodes:
            for process in (*node.processes, node.auditor):
                process.kill()
        for link in (*self.links.values(), *(node.door for node in self.nodes)):
            link.close()
        self._log.close()
