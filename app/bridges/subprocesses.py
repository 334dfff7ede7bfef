"""Running another program without a shell, with bounded output, and leaving nothing behind when cancelled."""

import asyncio
import contextlib
import errno
import os
import re
import shutil
import signal
import sys
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agent_comm.bridges.target import Hopeless, Unavailable
from agent_comm.node import files
from agent_comm.node.errors import InvalidInput, quote

_STDERR_BYTES = 16 * 1024
_REASON_CHARACTERS = 400
_GRACE_SECONDS = 5.0
_ASSIGNMENT = re.compile(
    r"""(export\s+)?(?P<name>[^\W\d]\w*)\s*=\s*(?P<mark>["']?)(?P<value>[^\0]*?)(?P=mark)(\s*(?<=\s)#.*)?"""
)


@dataclass(frozen=True, slots=True)
class Finished:
    status: int
    stdout: bytes
    stderr: str

    def failure(self, who: str, reason: str = "") -> str:
        """The sender reads this, so it carries only the last line of what the program said."""
        how = f"was ended by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"
        reason = (reason or self.stderr.strip().rpartition("\n")[2]).strip()[:_REASON_CHARACTERS]
        return f"{who} {how}{f': {reason}' if reason else '.'}"


def variables(assignments: Iterable[str]) -> dict[str, str]:
    """From --env KEY=VALUE."""
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not (equals and name.strip().isidentifier()):
            raise InvalidInput(f"--env takes KEY=VALUE, such as --env LANG=C.UTF-8, not {quote(name)}.")
        found[name.strip()] = value
    return found


def variables_in(file: str | None) -> dict[str, str]:
    """From --env-file. It may hold secrets, so an error repeats none of it."""
    try:
        text = files.read_text(Path(file).expanduser()) if file else ""
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InvalidInput(f"Cannot read {file}: {cause}. Give --env-file a text file of KEY=VALUE lines.") from None
    found = {}
    for number, line in enumerate(map(str.strip, re.split("\r\n?|\n", text)), 1):
        if assignment := _ASSIGNMENT.fullmatch(line):
            found[assignment["name"]] = assignment["value"]
        elif line and not line.startswith("#"):
            raise InvalidInput(f"{file}, line {number}: write KEY=VALUE, or start a comment with #.")
    return found


def locate(program: str, environment: Mapping[str, str], remedy: str) -> str:
    found = shutil.which(os.path.expanduser(program), path=environment.get("PATH"))
    if found is None:
        cause = "is not executable" if os.path.dirname(program) and os.path.exists(program) else "was not found"
        raise Unavailable(f"The program {quote(program)} {cause}. {remedy}")
    return found


def lenient_text(data: bytes) -> str:
    """For what is only searched or shown. wsl.exe writes its own errors in UTF-16."""
    encoding, mark = files.encoding_of(data[:4])
    return data[mark:].decode(encoding, errors="replace")


@contextlib.contextmanager
def private_file(name: str, text: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix="agent-comm-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, name)
        path.write_bytes(text.encode())
        yield path


async def run(arguments: Sequence[str], stdin: bytes, environment: Mapping[str, str], most_bytes: int) -> Finished:
    # Cancelled while it starts a program, asyncio would kill that alone, and wait for ever for what it has started.
    starting = asyncio.create_task(_start(arguments, environment))
    try:
        return await _converse(await asyncio.shield(starting), stdin, most_bytes)
    except BaseException:
        await _despite_cancelling(_end(starting))
        raise


async def _start(arguments: Sequence[str], environment: Mapping[str, str]) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    try:
        return await asyncio.create_subprocess_exec(
            *arguments, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise Hopeless("The message is too long for this system to pass to a program. Send less.") from None
        raise Unavailable(
            f"Cannot start {quote(arguments[0])}: {error.strerror}. If it is a script, check its #! line, and that "
            "its lines do not end in CRLF."
        ) from None


async def _converse(process: asyncio.subprocess.Process, stdin: bytes, most_bytes: int) -> Finished:
    assert process.stdin and process.stdout and process.stderr
    # The transport writes on in the background, and drops the rest if the program never reads it.
    process.stdin.write(stdin)
    process.stdin.close()
    stderr = asyncio.create_task(_tail(process.stderr))
    try:
        stdout = bytearray()
        while chunk := await process.stdout.read(65536):
            stdout += chunk
            if len(stdout) > most_bytes:
                raise Hopeless(f"The program printed more than {most_bytes:,} bytes (limits.request_bytes).")
        return Finished(await process.wait(), bytes(stdout), lenient_text(await asyncio.shield(stderr)))
    finally:
        stderr.cancel()
        await asyncio.wait([stderr])


async def _tail(stream: asyncio.StreamReader) -> bytes:
    kept = b""
    while chunk := await stream.read(65536):
        kept = (kept + chunk)[-_STDERR_BYTES:]
    return kept


async def _despite_cancelling(work: Coroutine[Any, Any, None]) -> None:
    """A stop may follow a timeout, and is then passed on once the work is done."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        await task


async def _end(starting: asyncio.Task[asyncio.subprocess.Process]) -> None:
    """Asks first, so that a client can call off what it started elsewhere."""
    await asyncio.wait([starting])
    if starting.cancelled() or starting.exception():
        return
    process = starting.result()
    assert process.stdout and process.stderr
    for force in (False, True):
        _signal_all(process.pid, force)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                await asyncio.gather(_tail(process.stdout), _tail(process.stderr))
                await process.wait()


def _signal_all(pid: int, force: bool) -> None:
    """The program and whatever it started."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL if force else signal.SIGTERM)
    else:
        import psutil

        with contextlib.suppress(psutil.Error):
            for process in (*psutil.Process(pid).children(recursive=True), psutil.Process(pid)):
                with contextlib.suppress(psutil.Error):
                    process.kill()
