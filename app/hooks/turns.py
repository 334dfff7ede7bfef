"""Reading a client's own record of a turn, as Claude Code runs no hook after Esc and Codex none after an API error.

Neither record is a documented interface, so one that is missing or has changed gives None, and the hooks' word stands.
"""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Literal

from agent_comm.hooks.payload import Payload

Turn = Literal["working", "blocked", "ended", "interrupted", "failed"]

_CLAUDE_STATUSES: dict[str, Turn] = {"busy": "working", "waiting": "blocked", "idle": "ended", "shell": "ended"}
_CODEX_EVENT = re.compile(rb'"type":"event_msg","payload":\{"type":"(task_started|task_complete|turn_aborted)"(.*)')
_TAIL_BYTES = 1 << 18


def observe(client: str, pid: int, payload: Payload) -> Turn | None:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if client == "claude-code":
            settings = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
            return _CLAUDE_STATUSES[json.loads((settings / "sessions" / f"{pid}.json").read_bytes())["status"]]
        if client == "codex":
            return _of_transcript(payload.text("transcript_path"))
    return None


def _of_transcript(path: str) -> Turn | None:
    with open(path, "rb") as file:
        skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        events = _CODEX_EVENT.findall(file.read())
    if not events:
        # A long turn has pushed its own start out of the tail.
        return "working" if skipped else None
    name, rest = events[-1]
    if name != b"task_complete":
        return "working" if name == b"task_started" else "interrupted"
    return "failed" if b'"error":{' in rest else "ended"
