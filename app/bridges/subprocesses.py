"""Running another program without a shell, with bounded output, and leaving nothing behind when cancelled."""

import asyncio
import contextlib
import errno
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from agent_comm.bridges.target import Unavailable, Unretryable
from agent_comm.node import files, programs
from agent_comm.node.errors import quote

if TYPE_CHECKING:
    import psutil

if sys.platform == "win32":
    from agent_comm.bridges import windows_jobs

    _CREATION_FLAGS = programs.NO_WINDOW | windows_jobs.SUSPENDED
else:
    _CREATION_FLAGS = 0

Variables = Mapping[str, str]

_STDERR_BYTES = 16 * 1024
_REASON_CHARACTERS = 400
_GRACE_SECONDS = 5.0
# A shell's exit statuses, which the supervisor uses too
_CANNOT_START, _SIGNALLED = 126, 128
_SCRIPT_REMEDY = "If it is a script, check its #! line, and that its lines do not end in CRLF."


@dataclass(frozen=True, slots=True)
class ProcessResult:
    status: int
    stdout: bytes
    stderr: str

    def failure(self, who: str, reason: str = "") -> str:
        """Says how the program failed. The sender reads this, so it has only the last line of stderr."""
        how = f"was ended by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"
        reason = (reason or self.stderr.strip().rpartition("\n")[2]).strip()[:_REASON_CHARACTERS]
        return f"{who} {how}{f': {reason}' if reason else '.'}"


def locate(program: str, environment: Variables, remedy: str) -> str:
    found = shutil.which(os.path.expanduser(program), path=environment.get("PATH"))
    if found is None:
        cause = "is not executable" if os.path.dirname(program) and os.path.exists(program) else "was not found"
        raise Unavailable(f"The program {quote(program)} {cause}. {remedy}")
    return found


def lenient_text(data: bytes) -> str:
    """Decodes output that is only searched or shown, and never fails. wsl.exe writes its own errors in UTF-16."""
    encoding, mark = files.encoding_of(data[:4])
    return data[mark:].decode(encoding, errors="replace")


@contextlib.contextmanager
def private_file(name: str, text: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix="agent-comm-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, name)
        path.write_bytes(text.encode())
        yield path


async def run(arguments: Sequence[str], stdin: bytes, environment: Variables, max_bytes: int) -> ProcessResult:
    # Cancelled while it starts a program, asyncio would kill that alone, and wait for ever for what it has started.
    starting = asyncio.create_task(_start(arguments, environment))
    try:
        return await _communicate(await asyncio.shield(starting), stdin, max_bytes)
    except BaseException:
        await to_the_end(_terminate(starting))
        raise


async def to_the_end(work: Coroutine[Any, Any, None] | asyncio.Task[None]) -> None:
    """Awaits a clean-up. A cancellation, such as a stop that follows a timeout, is raised only once that is done."""
    task = asyncio.ensure_future(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
    task.result()


class Supervised:
    """A program that is talked to while it runs. All that it starts ends with it, and it ends with this process."""

    def __init__(self, starting: asyncio.Task[asyncio.subprocess.Process], on_stderr: Callable[[int], None]) -> None:
        self._starting, self._process = starting, starting.result()
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self.stdin, self.stdout = self._process.stdin, self._process.stdout
        self._stderr = b""
        self._listening = asyncio.create_task(self._listen(self._process.stderr, on_stderr))

    @classmethod
    async def start(
        cls, arguments: Sequence[str], environment: Variables, on_stderr: Callable[[int], None]
    ) -> "Supervised":
        """`on_stderr` is told the size of each piece of stderr. A failed start shows as an early exit."""
        # On stdin, so that the program's environment neither upsets the supervisor nor is changed by it
        order = json.dumps(
            {"arguments": arguments, "environment": dict(environment), "creationflags": programs.NO_WINDOW}
        ).encode()
        script = Path(__file__).with_name("supervisor.py")
        command = [sys.executable, "-P", str(script), str(os.getpid()), str(len(order))]
        starting = asyncio.create_task(_start(command, os.environ, ends_with_bridge=True))
        try:
            await asyncio.shield(starting)
        except BaseException:
            await to_the_end(_terminate(starting))
            raise
        program = cls(starting, on_stderr)
        program.stdin.write(order)
        return program

    @property
    def stderr(self) -> str:
        """The end of what the program has written there."""
        return lenient_text(self._stderr)

    async def end(self, seconds: float) -> ProcessResult | None:
        """Closes the program's input, and ends it after `seconds`. Returns its exit if that came by itself.

        Nothing else may be reading `stdout`.
        """
        self.stdin.close()
        result = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await _tail(self.stdout)
                await asyncio.shield(self._listening)
                result = self._result(await self._process.wait())
        self._listening.cancel()
        await asyncio.wait([self._listening])
        await _terminate(self._starting)
        return result

    async def _listen(self, stream: asyncio.StreamReader, on_stderr: Callable[[int], None]) -> None:
        while chunk := await stream.read(65536):
            self._stderr = (self._stderr + chunk)[-_STDERR_BYTES:]
            on_stderr(len(chunk))

    def _result(self, status: int) -> ProcessResult:
        if status == _CANNOT_START and self.stderr.startswith("Cannot start"):
            return ProcessResult(status, b"", f"{self.stderr.strip()} {_SCRIPT_REMEDY}")
        is_signal = sys.platform != "win32" and status - _SIGNALLED in signal.valid_signals()
        return ProcessResult(_SIGNALLED - status if is_signal else status, b"", self.stderr)


async def _start(
    arguments: Sequence[str], environment: Variables, *, ends_with_bridge: bool = False
) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *arguments,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            start_new_session=True,
            creationflags=_CREATION_FLAGS,
        )
        if sys.platform == "win32":
            windows_jobs.enclose(process, ends_with_bridge=ends_with_bridge)
        return process
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise Unretryable("The message is too long for this system to pass to a program. Send less.") from None
        raise Unavailable(f"Cannot start {quote(arguments[0])}: {error.strerror}. {_SCRIPT_REMEDY}") from None


async def _communicate(process: asyncio.subprocess.Process, stdin: bytes, max_bytes: int) -> ProcessResult:
    assert process.stdin and process.stdout and process.stderr
    # The transport writes on in the background, and drops the rest if the program never reads it.
    process.stdin.write(stdin)
    process.stdin.close()
    stderr = asyncio.create_task(_tail(process.stderr))
    try:
        stdout = bytearray()
        while chunk := await process.stdout.read(65536):
            stdout += chunk
            if len(stdout) > max_bytes:
                raise Unretryable(f"The program printed more than {max_bytes:,} bytes (limits.request_bytes).")
        return ProcessResult(await process.wait(), bytes(stdout), lenient_text(await asyncio.shield(stderr)))
    finally:
        stderr.cancel()
        await asyncio.wait([stderr])


async def _tail(stream: asyncio.StreamReader) -> bytes:
    kept = b""
    while chunk := await stream.read(65536):
        kept = (kept + chunk)[-_STDERR_BYTES:]
    return kept


async def _terminate(starting: asyncio.Task[asyncio.subprocess.Process]) -> None:
    """Ends the program, with SIGTERM before SIGKILL, so that it can call off work that it started elsewhere."""
    await asyncio.wait([starting])
    if starting.cancelled() or starting.exception():
        return
    process = starting.result()
    assert process.stdout and process.stderr
    # Listed first, since a child that has left the process group cannot be found once its parent has ended.
    family = [] if sys.platform == "win32" else _family(process)
    for force in (False, True):
        _signal_all(process, family, force)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                await asyncio.gather(_tail(process.stdout), _tail(process.stderr))
                await process.wait()


def _family(process: asyncio.subprocess.Process) -> "list[psutil.Process]":
    """The program and its descendants, unless it has ended."""
    import psutil

    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            return [*(program := psutil.Process(process.pid)).children(recursive=True), program]
    return []


def _signal_all(process: asyncio.subprocess.Process, family: "list[psutil.Process]", force: bool) -> None:
    """Signals the program and whatever it started, each of them once. Windows has no signal that asks."""
    import psutil

    if sys.platform == "win32":
        windows_jobs.end(process)
        return
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL if force else signal.SIGTERM)
    for member in family:
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(member.pid) != process.pid:
                member.kill() if force else member.terminate()
