"""A throw-away node, with the processes that run on it."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_comm.client import Client
from agent_comm.node.errors import AgentCommError
from agent_comm.service.manager import wait_for

STEP_SECONDS = 30.0


def failed(what: str) -> AgentCommError:
    return AgentCommError(f"The demo failed: {what}", code="demo_failed")


def expect(what: str, condition: Callable[[], object]) -> None:
    if not wait_for(condition, STEP_SECONDS):
        raise failed(f"waited {STEP_SECONDS:g} s for {what}.")


class Device(contextlib.ExitStack):
    """Leaving it ends its processes and closes its clients."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__()
        self.name = name
        self.home = folder / name
        self._log = folder / f"{name}.log"
        self._command = [sys.executable, "-m", "agent_comm", "--home", str(self.home)]
        self._running = self.enter_context(contextlib.ExitStack())
        self._port = 0

    def client(self, agent: str, *capabilities: str) -> Client:
        return self.enter_context(Client(agent, self.home, capabilities=capabilities))

    def run(self, *arguments: str) -> Any:
        done = subprocess.run([*self._command, *arguments, "--json"], stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise failed(f"{arguments[0]} on {self.name} said: {done.stderr.decode(errors='replace').strip()}")
        return json.loads(done.stdout)

    def _launch(self, *arguments: str) -> tuple[subprocess.Popen[bytes], Any]:
        """Starts a command that keeps running, and returns once it has said that it is ready."""
        with self._log.open("ab") as log:
            command = [*self._command, *arguments, "--json"]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
        self._running.enter_context(process)
        # A bridge is asked to stop, so that its agent has ended before the folders are deleted.
        self._running.callback(process.terminate if arguments[0] == "bridge" else process.kill)
        if not (first_line := process.stdout and process.stdout.readline()):
            raise failed(
                f"{arguments[0]} on {self.name} did not start: {self._log.read_text(errors='replace').strip()}"
            )
        return process, json.loads(first_line)

    def start(self, *flags: str) -> str:
        relay, facts = self._launch("serve", "--host", "127.0.0.1", "--port", str(self._port), *flags)
        self._port = facts["port"]
        return f"http://127.0.0.1:{self._port} (pid {relay.pid})"

    def start_bridge(self, *arguments: str) -> None:
        self._launch("bridge", *arguments)

    def stop(self) -> None:
        self._running.close()
