"""An agent's process as a transport for the SDK, whose own has no bounds. The first fault ends the connection."""

import asyncio
import json
import logging
import re
import time

from agent_comm.bridges import subprocesses
from agent_comm.bridges.acp.excerpts import Excerpts
from agent_comm.bridges.acp.program import Program
from agent_comm.bridges.subprocesses import ProcessResult, Supervised
from agent_comm.bridges.target import Failed
from agent_comm.crypto.encoding import Json

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 16 * 1024 * 1024
MAX_OPEN_REQUESTS = 64
WRITE_SECONDS = 30.0
EXIT_SECONDS = 3.0

# What counts as a flood. Output spends an allowance that grows back, far faster than a model writes.
ALLOWANCE = 200_000
_REGAINED_A_SECOND = 500
_MESSAGE_COST, _REQUEST_COST, _JUNK_COST = 1, 100, 100
_BYTES_A_UNIT = 4096


class Pipes:
    _process: Supervised

    def __init__(self, program: Program) -> None:
        self.excerpts = Excerpts(program.environment)
        self.fault: Failed | None = None
        self.junk = ""
        """The first line on stdout that was not ACP."""
        self.asks_for_login = False
        self._name, self._login_prompt = program.name, program.login_prompt
        self._buffer = bytearray()
        self._open_requests = 0
        self._allowance, self._counted_at = float(ALLOWANCE), time.monotonic()
        self._reading = asyncio.Lock()
        self._read_deadline: asyncio.Timeout | None = None
        self._ending: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, program: Program) -> "Pipes":
        """Starts it in this process's folder. ACP names the session's folder, whose files a sender may have chosen.

        Started there, `npx AGENT` or `python agent.py` would run the sender's program.
        """
        path = subprocesses.locate(program.words[0], program.environment, program.install_hint)
        pipes = cls(program)
        pipes._process = await Supervised.start([path, *program.words[1:]], program.environment, pipes._spend)
        return pipes

    @property
    def is_open(self) -> bool:
        return self._ending is None

    def fail(self, fault: Failed) -> None:
        """Ends the connection and the process, unless they are ending already."""
        if self.is_open:
            self.fault = fault
            self._begin_to_end(0)

    async def send(self, message: Json) -> None:
        if not self.is_open:
            raise ConnectionError
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                self._process.stdin.write(json.dumps(message).encode() + b"\n")
                await self._process.stdin.drain()
        except TimeoutError:
            self.fail(Failed(f"{self._name} stopped reading its input."))
            raise ConnectionError from None
        except ConnectionError:
            self._begin_to_end(EXIT_SECONDS, "closed its input")
            raise
        if "method" not in message:
            self._open_requests -= 1

    async def receive(self) -> Json | None:
        while True:
            # Even with lines waiting: the last message is handled before the next, and leases are renewed in a flood.
            await asyncio.sleep(0)
            if (line := await self._read_line()) is None:
                return None
            if line.strip() and (message := self._decode(line)) and self.is_open:
                return message
            self._spend(0, _JUNK_COST if line.strip() else _MESSAGE_COST)

    async def close(self) -> None:
        """Returns once the process and all that it started are gone."""
        await subprocesses.to_the_end(self._begin_to_end(EXIT_SECONDS))

    async def _read_line(self) -> bytes | None:
        searched = 0
        while self.is_open:
            end = self._buffer.find(b"\n", searched)
            searched = len(self._buffer)
            if (searched if end < 0 else end) > MAX_LINE_BYTES:
                self.fail(Failed(f"{self._name} wrote a line of more than {MAX_LINE_BYTES:,} bytes."))
            elif end >= 0:
                line = bytes(self._buffer[:end])
                del self._buffer[: end + 1]
                self._spend(end)
                return line
            elif chunk := await self._read():
                self._buffer += chunk
            else:
                self._begin_to_end(EXIT_SECONDS, "closed its output")
        return None

    async def _read(self) -> bytes:
        """The next piece of stdout. It is empty at the end, and as soon as the connection is ending."""
        try:
            async with self._reading, asyncio.timeout(None) as self._read_deadline:
                return await self._process.stdout.read(65536)
        except TimeoutError:
            return b""
        finally:
            self._read_deadline = None

    def _decode(self, line: bytes) -> Json | None:
        """The line's message. A banner or a log line is passed over, but a damaged message may have been the reply."""
        text = line.decode(errors="replace").lstrip("\ufeff \t")
        try:
            message = json.loads(text)
        except (ValueError, RecursionError):
            message = None
        if isinstance(message, dict) and _is_well_formed(message):
            is_request = "method" in message and "id" in message
            self._open_requests += is_request
            if self._open_requests > MAX_OPEN_REQUESTS:
                self.fail(Failed(f"{self._name} made more than {MAX_OPEN_REQUESTS} requests at once."))
            self._spend(0, _REQUEST_COST if is_request else _MESSAGE_COST)
            return message
        if ("jsonrpc" in message) if isinstance(message, dict) else (text.startswith("{") and '"jsonrpc"' in text):
            self.fail(Failed(f"{self._name} wrote a message that is not valid ACP: {self.excerpts.line(text, 120)}"))
        elif self._login_prompt and self._login_prompt in text:
            self.asks_for_login = True
            self.fail(Failed(f"{self._name} waited for someone to log in, and was stopped."))
        elif not self.junk:
            self.junk = self.excerpts.line(text, 120)
            log.info("%s printed a line that is not ACP. It and any more are ignored: %s", self._name, self.junk)
        return None

    def _spend(self, size: int, cost: int = 0) -> None:
        now = time.monotonic()
        regained = (now - self._counted_at) * _REGAINED_A_SECOND
        self._allowance = min(self._allowance + regained, ALLOWANCE) - cost - size / _BYTES_A_UNIT
        self._counted_at = now
        if self._allowance < 0:
            junk = f" It printed lines that are not ACP, such as: {self.junk}" if cost and self.junk else ""
            self.fail(Failed(f"{self._name} flooded its output, and was stopped.{junk}"))

    def _begin_to_end(self, seconds: float, surprise: str = "") -> asyncio.Task[None]:
        """`surprise` is what the agent did unasked, which is the fault unless it also exits within `seconds`."""
        if self._ending is None:
            self._ending = asyncio.create_task(self._end(seconds, surprise))
            if self._read_deadline:
                self._read_deadline.reschedule(0)
        return self._ending

    async def _end(self, seconds: float, surprise: str) -> None:
        async with self._reading:
            self._buffer.clear()
            result = await self._process.end(seconds)
        if surprise:
            self.fault = Failed(self._exit(result) if result else f"{self._name} {surprise}, and was stopped.")
        if self.fault and (stderr := self._process.stderr.strip()):
            lines = (self.excerpts.line(line) for line in stderr.splitlines()[-10:])
            log.info("The last lines on the stderr of %s: %s", self._name, " | ".join(lines))

    def _exit(self, result: ProcessResult) -> str:
        last = result.stderr.strip().rpartition("\n")[2]
        if last.startswith("Node.js v"):
            # Node ends the report of a crash with its version. The cause is above the stack.
            last = [last, *re.findall(r"^\w*Error\b.*", result.stderr, re.MULTILINE)][-1]
        return ProcessResult(result.status, b"", self.excerpts.line(last)).failure(self._name)


def _is_well_formed(message: Json) -> bool:
    if message.get("jsonrpc") != "2.0":
        return False
    if "method" in message:
        return isinstance(message["method"], str)
    # The SDK numbers its requests. A reply with any other id would leave one of them waiting.
    if not isinstance(message.get("id"), int):
        return False
    match message:
        case {"error": {"code": int()}}:
            return "result" not in message
        case {"result": dict() | None}:
            return True
    return False
