"""A process of a node, which faults can kill, suspend and keep down."""

import contextlib
import json
import os
import pty
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from faults.mesh import Node

# Less than a write-ahead log comes to, and more than any file of byte code
_FILE_BYTES = 1024 * 1024


class Process:
    """What it prints is its log. That goes through a pipe, which neither a full disk nor a power cut touches."""

    def __init__(self, node: "Node", role: str, *command: str, at_terminal: bool = False) -> None:
        self.node = node
        self.role = role
        self.name = f"{node.name}-{role}"
        self.port: int | None = None
        self.started_at = 0.0
        self.is_ready = False
        """Of a service: whether it has said that it runs."""
        self.error: str | None = None
        """Of a command: the code of its refusal."""
        self.processor_seconds = 0.0
        self._command = [sys.executable, *command]
        self._stdin = pty.openpty()[1] if at_terminal else subprocess.DEVNULL
        self._holds = 0
        self._child: subprocess.Popen[bytes] | None = None
        self._copiers: list[threading.Thread] = []

    def start(self) -> None:
        self.started_at, self.is_ready, pipe = time.monotonic(), False, subprocess.PIPE
        (self.node.logs / f"{self.name}.log").touch()
        self._child = subprocess.Popen(
            self._command, stdin=self._stdin, stdout=pipe, stderr=pipe, env=self.node.environment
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
                    if suffix == "log" and (self.is_service or self.role == "cli"):
                        facts = json.loads(line)
                        self.port, self.error = facts.get("port"), facts.get("error")
                        self.is_ready = self.is_ready or not self.error

    @property
    def is_service(self) -> bool:
        """Whether it is one of the product's own programs that never end by themselves."""
        return self.role in ("relay", "bridge")

    @property
    def running(self) -> bool:
        return self._child is not None and self.exit_code is None

    @property
    def exit_code(self) -> int | None:
        """Of a process that has ended by itself."""
        return self._child and self._reap(self._child.poll)

    @property
    def last_words(self) -> str:
        return (self.node.logs / f"{self.name}.err").read_text(errors="replace")[-500:]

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

    def hold(self) -> None:
        """Kills it. It starts again once each fault that holds it has called `release`."""
        self._holds += 1
        self.kill()

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self.start()

    def limit_files(self) -> None:
        # A worker's coding agent would inherit the limit, and keep it.
        if self._child is not None and self.running and self.role != "bridge":
            usual, maximum = resource.getrlimit(resource.RLIMIT_FSIZE)
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(
                    self._child.pid, resource.RLIMIT_FSIZE, (_FILE_BYTES if self.node.limited else usual, maximum)
                )
