"""Real nodes, each with a relay and agents in processes of their own, and a link from each to each."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _rig import wait

from faults import broker, topology
from faults.agent import command_line
from faults.board import Board
from faults.disks import Disk
from faults.links import RESET, Link
from faults.processes import Process

_HERE = Path(__file__).parent
_CODING_AGENT = _HERE.parents[1] / "tests" / "support" / "acp_agent.py"


@dataclass(frozen=True)
class Setup:
    folder: Path
    seed: int
    workloads: tuple[str, ...]
    sabotage: tuple[str, ...]
    has_disks: bool
    has_nats: bool
    first_release: Path | None
    """Its folder for PYTHONPATH. Without one, that node runs this code too."""


class Node:
    def __init__(self, setup: Setup, name: str, nats: Link | None) -> None:
        self.name, self.nats, self._setup = name, nats, setup
        self.home = setup.folder / "disks" / name / "home"
        self.logs = setup.folder / "logs"
        self.home.parent.mkdir(parents=True)
        self.disk = Disk(self.home.parent) if setup.has_disks else None
        self.limited = self.is_down = False
        self.full_until = -1.0
        self._site = setup.first_release if name == topology.FIRST_RELEASE else None
        paths = _HERE / "inject", self._site, os.environ.get("PYTHONPATH")
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "FAULTS_FOLDER": str(setup.folder),
            "FAULTS_NODE": name,
            "FAULTS_SABOTAGE": " ".join(setup.sabotage) * (name in topology.CURRENT),
        }
        # The address on its card. It is shut once each peer has a link of its own.
        self.door = Link(lambda: self.relay.port)
        self.commands: list[Process] = []
        self.relay = self._program("relay", "serve", "--json", *self._relay_flags())
        self.auditor = self._agent("mail", "auditor")
        self.agents = {workload: list(self._agents(workload)) for workload in setup.workloads}

    def _relay_flags(self) -> Iterator[str]:
        listening = "--host=127.0.0.1", "--port=0", f"--advertise={self.door.url}"
        yield from ["--no-listen"] if self.name == topology.NO_PORT else listening
        yield from ["--hub"] * (self.name == topology.HUB)
        yield from [f"--nats=nats://127.0.0.1:{self.nats.port}"] if self.nats else ()

    def _agents(self, workload: str) -> Iterator[Process]:
        name = self.name
        roles = {
            "mail": {"sender": True, "reader0": True, "reader1": name == topology.CROWDED},
            "jobs": dict.fromkeys(("planner", "taker"), name in topology.CURRENT),
            "teams": {"member": True},
            "asks": {"asker": name in topology.ASKERS, "person": name == topology.PERSON},
        }
        yield from (self._agent(workload, role) for role, is_here in roles[workload].items() if is_here)
        if workload == "asks" and name in topology.WORKERS:
            coding_agent = sys.executable, "-I", "-S", str(_CODING_AGENT), str(self._setup.folder / "coders" / name)
            flags = f"--acp={shlex.join(coding_agent)}", f"--cwd={self.logs}", "--max-turns=1000000"
            yield self._program("bridge", "bridge", "coder", "--json", "--poll-interval=1", "--idle-timeout=5", *flags)

    def _agent(self, workload: str, role: str) -> Process:
        words = "-m", f"faults.{workload}.agents", str(self._setup.folder), self.name, role, str(self._setup.seed)
        return Process(self, role, *words, at_terminal=role == "person")

    def _program(self, role: str, *arguments: str) -> Process:
        return Process(self, role, "-m", "agent_comm", "--home", str(self.home), *arguments)

    @property
    def processes(self) -> list[Process]:
        """Those that run for as long as the faults go on."""
        return [self.relay, *(agent for agents in self.agents.values() for agent in agents)]

    def begin(self, *arguments: str) -> Process:
        """Starts a command, which ends if the node goes down."""
        command = self._program("cli", *arguments, "--json")
        self.commands = [*(other for other in self.commands if other.running), command]
        command.start()
        return command

    def ask(self, *arguments: str) -> Any:
        """A command that must succeed. It runs in this process, which saves the start-up, if that has the release."""
        if self._site is None:
            return command_line(self.home, *arguments)
        command = sys.executable, "-m", "agent_comm", "--home", self.home, *arguments, "--json"
        return json.loads(subprocess.run(command, env=self.environment, check=True, stdout=subprocess.PIPE).stdout)

    def go_down(self) -> None:
        """Kills all its processes at one instant."""
        self.is_down = True
        for process in (*self.processes, *self.commands):
            process.signal(signal.SIGKILL)
        for command in self.commands:
            command.kill()
        for process in self.processes:
            process.hold()

    def come_up(self) -> None:
        self.is_down = False
        for process in self.processes:
            process.release()


class Mesh(contextlib.ExitStack):
    """Leaving it ends the processes. The disks stay, to be checked."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup, self.logs = setup, setup.folder / "logs"
        self.logs.mkdir()
        self.board = Board(setup.folder)
        self._log = self.enter_context((self.logs / "run.log").open("a", buffering=1))
        self.nats = broker.start(setup.folder) if setup.has_nats else None
        if self.nats:
            self.callback(self.nats.kill)
        self.nodes = [Node(setup, name, self._link_to_nats(name)) for name in topology.NODES]
        self.links = {
            (caller, called): Link(lambda called=called: called.relay.port)
            for caller in self.nodes
            for called in self.nodes
            if called is not caller and called.name != topology.NO_PORT
        }
        self.callback(self._end)

    def _link_to_nats(self, node: str) -> Link | None:
        nats = self.nats
        return Link(lambda: nats.port) if nats and node in topology.ON_NATS else None

    def links_of(self, *ends: Node) -> list[Link]:
        """Between two nodes, or all around one."""
        to_nats = [node.nats for node in ends if node.nats and len(ends) == 1]
        return [link for pair, link in self.links.items() if set(ends) <= set(pair)] + to_nats

    def note(self, event: str, **facts: object) -> None:
        print(json.dumps({"event": event, "at": time.monotonic(), **facts}), file=self._log)

    def form(self) -> None:
        hub = self.nodes[0]
        for node in self.nodes:
            node.ask("init", "--name", node.name)
            if node is not hub:
                wait(lambda: hub.relay.port or not hub.relay.running)
                node.ask("join", hub.ask("invite")["token"])
            if node.name == topology.PERSON:
                node.ask("person", "add", "ada")
            node.relay.start()
        for node in self.nodes:
            wait(lambda node=node: sum(peer["online"] for peer in node.ask("peers")["peers"]) == len(self.nodes) - 1)
        for (caller, called), link in self.links.items():
            caller.ask("peers", "set-url", called.name, link.url)
            if self.nats and {caller.name, called.name} in topology.ONLY_BY_NATS:
                link.cut(RESET)
        for node in self.nodes:
            node.door.cut(RESET)

    def _end(self) -> None:
        for node in self.nodes:
            for process in (*node.processes, *node.commands, node.auditor):
                process.kill()
            for link in (node.door, *self.links_of(node)):
                link.close()
