"""OpenClaw through its command line, on this system or in a WSL instance."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from agent_comm.bridges import openclaw_files, subprocesses
from agent_comm.bridges.subprocesses import ProcessResult, Variables
from agent_comm.bridges.target import Failed, Target, Unavailable, Unretryable
from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.database import Spool

# Where a shell is needed, it runs one of these fixed lines, and the mail reaches it on stdin.
_WITH_FILE = 'f=$(mktemp) || exit; trap \'rm -f "$f"\' EXIT; cat >"$f" && openclaw "$@" --message-file "$f"'
_WITH_ARGUMENT = 'text=$(cat) && exec openclaw "$@" --message "$text"'
_WITHOUT_MAIL = 'exec openclaw "$@"'
_SHELL_NOT_FOUND = 127

# How a release of OpenClaw that lacks --message-file refuses it
_NO_SUCH_FLAG = re.compile(r"(unknown|unrecognized) (option|argument).*--message-file|required option.*--message", re.I)
_OPENCLAW_TIMEOUT_SECONDS = 600
_OBJECT_START = re.compile(r'\{\s*"')
_REMEDY = "Install it, or put it on the PATH with --path-setup or --env."


class OpenClaw(Target):
    # The turn runs in the gateway, which may outlast the command.
    stops_when_cancelled = False

    def __init__(
        self, spool: Spool, *, agent: str, instance: str | None, setup: str | None, variables: Variables, timeout: float
    ) -> None:
        self.description = f"OpenClaw's agent {agent}" + (f" in WSL instance {instance}" if instance else "")
        self._spool = spool
        self._instance = instance
        self._setup = (setup or "").strip()
        self._variables = variables
        self._environment = {**os.environ, **({} if instance else variables)}
        self._max_bytes = spool.settings.limits.request_bytes
        self._takes_file = True
        longer = ["--timeout", str(math.ceil(timeout))] if timeout > _OPENCLAW_TIMEOUT_SECONDS else []
        self._turn = ["agent", "--agent", agent, "--json", *longer]

    def check_slots(self, slots: int) -> None:
        if slots > 1:
            cause = "The openclaw command puts all mail into one session, which takes one turn at a time."
            raise InvalidInput(f"{cause} Give --slots 1, or use its A2A channel with --a2a.")

    async def check(self) -> None:
        done = await self._openclaw(["--version"])
        if done.status:
            raise Unavailable(f"{done.failure('openclaw --version')} Check that it runs by hand.")

    async def answer(self, message: Message, folder: Path) -> Reply | None:
        text = prompt(message, in_wsl=bool(self._instance))
        done = await self._openclaw(self._turn, text)
        if done.status and self._takes_file and _NO_SUCH_FLAG.search(done.stderr):
            self._takes_file = False
            done = await self._openclaw(self._turn, text)
        if done.status and self._instance and (probe := await self._run(self._shell("true"))).status:
            said = subprocesses.lenient_text(probe.stdout).strip()
            raise Unavailable(f"{probe.failure('wsl', said)} See: wsl --list")
        # A path inside WSL means something else out here.
        return reply(
            done, None if self._instance else openclaw_files.Media(self._spool, self._environment, folder).attach
        )

    async def _openclaw(self, arguments: list[str], text: str | None = None) -> ProcessResult:
        if self._instance or self._setup:
            script = _WITHOUT_MAIL if text is None else _WITH_FILE if self._takes_file else _WITH_ARGUMENT
            done = await self._run([*self._shell(script), *arguments], text or "")
            if done.status == _SHELL_NOT_FOUND:
                raise Unavailable(f"{done.failure('The shell for openclaw')} {_REMEDY}")
            return done
        command = [subprocesses.locate("openclaw", self._environment, _REMEDY), *arguments]
        if text is None:
            return await self._run(command)
        if self._takes_file:
            with subprocesses.private_file("message.txt", text) as path:
                return await self._run([*command, "--message-file", str(path)])
        if command[0].lower().endswith((".cmd", ".bat")):
            raise Unavailable("This OpenClaw lacks --message-file, and cmd.exe would interpret the mail. Upgrade it.")
        return await self._run([*command, "--message", text.replace("\0", "\ufffd")])

    def _shell(self, script: str) -> list[str]:
        if self._setup:
            script = f"{{ {self._setup}\n}} </dev/null || exit {_SHELL_NOT_FOUND}; {script}"
        if not self._instance:
            bash = subprocesses.locate("bash", os.environ, "--path-setup needs it; --env does not.")
            return [bash, "-c", script, "bash"]
        wsl = subprocesses.locate("wsl", self._environment, "Inside WSL, or on Linux or macOS, use --direct.")
        start = ["env", *(f"{name}={value}" for name, value in self._variables.items())] if self._variables else []
        return [wsl, "-d", self._instance, "-e", *start, "bash", "-c", script, "bash"]

    async def _run(self, command: list[str], stdin: str = "") -> ProcessResult:
        return await subprocesses.run(command, stdin.encode(), self._environment, self._max_bytes)


def prompt(message: Message, *, in_wsl: bool = False) -> str:
    """The text for OpenClaw. It starts with the sender, so that no body can pass for a flag or a slash command."""
    lines = [
        f"[From: {message.from_agent}{', on a guest machine' * message.guest}{', a person' * message.from_person}]"
    ]
    if message.is_task:
        lines.append(f"[A task from {message.to_agent}]")
    if message.subject:
        lines.append(f"[Subject: {' '.join(message.subject.split())}]")
    lines.append(message.body)
    if message.choices:
        lines.append(f"[Answer with one of: {dumps(message.choices)}]")
    if message.payload_type:
        lines += [f"[Payload type: {message.payload_type}]", f"[Payload data: {dumps(message.payload_data)}]"]
    return "\n".join(lines + openclaw_files.lines(message, in_wsl))


def reply(done: ProcessResult, attach: Callable[[str], bool] | None = None) -> Reply | None:
    """The reply in OpenClaw's output. Log lines, which may themselves be JSON, can stand before and after it.

    Media that `attach` does not take is named in the text.
    """
    objects = _objects(subprocesses.lenient_text(done.stdout))
    results = [found for found in objects if _payloads(found) is not None or {"ok", "runId"} & found.keys()]
    result = next((found for found in reversed(results) if _payloads(found) is not None), (results or [{}])[-1])
    payloads = _payloads(result)
    if done.status or result.get("ok") is False or result.get("status") in ("error", "timeout"):
        error = result.get("error")
        said = done.failure("OpenClaw", str((error.get("message") if isinstance(error, dict) else error) or ""))
        if result.get("runId") and not result.get("pendingInputId"):
            raise Unretryable(f"{said} Its gateway had taken the turn, so it was not started again.")
        raise Failed(said)
    if payloads is None:
        if result.get("status") == "ok":
            return None
        raise Unretryable("OpenClaw printed no JSON result with payloads. The turn may have run: see its transcript.")
    payloads = [payload for payload in payloads if isinstance(payload, dict)]
    texts = [payload.get("text") for payload in payloads]
    texts += [f"[File: {named}, not forwarded]" for named in _media(payloads) if not (attach and attach(named))]
    body = "\n".join(text for text in texts if isinstance(text, str) and text.strip())
    return Reply(body) if body else None


def _media(payloads: list[Json]) -> list[str]:
    """The paths and URLs that the payloads name, each once."""
    named = []
    for payload in payloads:
        several = payload.get("mediaUrls")
        named += [payload.get("mediaUrl"), *(several if isinstance(several, list) else ())]
    return list(dict.fromkeys(each for each in named if isinstance(each, str) and each))


def _payloads(found: Json) -> list[Any] | None:
    for holder in (found.get("result"), found):
        if isinstance(holder, dict) and isinstance(payloads := holder.get("payloads"), list):
            return payloads
    return None


def _objects(text: str) -> Iterator[Json]:
    decoder, position = json.JSONDecoder(), 0
    while start := _OBJECT_START.search(text, position):
        try:
            found, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.start() + 1
        else:
            yield found
