"""What a worker answers when its coding agent asks for permission.

| `--permissions` | Our mail tools, and reading the mail's files | Edits inside the folder | Anything else |
|---|---|---|---|
| `deny` | allowed | denied | denied |
| `ask` | allowed | the person | the person |
| `edits` | allowed | allowed | the person |
| `all` | allowed | allowed | allowed |

Only the person's own `Allow` is a yes. With no person, no answer in time, or an action too large to show, it is a no.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from agent_comm.bridges.acp import tool_actions
from agent_comm.bridges.acp.turns import ToolCall
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.attachments import names, opening, sandbox
from agent_comm.node.errors import AgentCommError
from agent_comm.node.person import permissions
from agent_comm.node.person.actions import Part
from agent_comm.node.spool.database import Spool

MODES = ("ask", "deny", "edits", "all")


@dataclass(frozen=True)
class Policy:
    mode: str
    person: str | None
    """Whom to ask, by name or address. None means the mesh's only person."""
    seconds: float
    """How long the person has to answer."""


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    summary: str
    """Our words for what was asked, such as "run a command"."""
    reason: str = ""
    """Our words, for the sender, on why it was denied."""
    words: str = ""
    """What the person wrote with a denial, for the model."""


async def decide(
    spool: Spool,
    agent: str,
    policy: Policy,
    call: ToolCall,
    folder: Path,
    readable: Sequence[Path],
    waiting: Callable[[str], AbstractContextManager[None]],
    conversation: str,
    purpose: str,
) -> Verdict:
    """`readable` holds the mail's files, and `waiting(summary)` surrounds the wait for the person.

    They are asked in the work's own `conversation`, so that what they write under a request reaches the same session.
    The request shows that work's `purpose`, since several sessions may be asking.
    """
    summary = tool_actions.summary(call)
    if policy.mode == "all" or tool_actions.is_approved(call) or _reads_only(call, readable):
        return Verdict(True, summary)
    if policy.mode == "edits" and _edits_only(call, folder, spool.home.path):
        return Verdict(True, summary)
    if policy.mode == "deny":
        return Verdict(False, summary, "This worker runs with --permissions deny.")
    try:
        person = await asyncio.to_thread(_person, spool, policy.person)
        action = await asyncio.to_thread(tool_actions.action, call, str(folder))
        action = replace(action, parts=(*action.parts, Part("For", purpose, is_prose=True)))
        with waiting(summary := action.summary):
            outcome = await permissions.ask_async(
                spool, agent, person, action, policy.seconds, conversation=conversation
            )
    except AgentCommError as error:
        return Verdict(False, summary, f"Nobody could be asked. {error}")
    if outcome.decision == "deny":
        return Verdict(False, summary, "The person denied it.", outcome.words)
    return Verdict(outcome.decision == "allow", summary, outcome.reason)


def _person(spool: Spool, given: str | None) -> AgentRef:
    with spool.read() as db:
        return persons.named(Directory(db), given)


def _reads_only(call: ToolCall, readable: Sequence[Path]) -> bool:
    paths = tool_actions.paths_read(call)
    return bool(paths) and all(any(_below(path, root) is not None for root in readable) for path in paths)


def _edits_only(call: ToolCall, folder: Path, home: Path) -> bool:
    """Whether a call only changes ordinary files in the folder: none of git's, of an agent's settings, or of ours."""
    # A worktree is itself inside the home.
    holds_home = _below(os.path.realpath(home), folder) is not None

    def is_ordinary(path: str) -> bool:
        if not (parts := _below(path, folder)) or (holds_home and _below(path, home) is not None):
            return False
        # A link may lead from a protected name to an ordinary one, as well as the other way.
        as_given = Path(path).relative_to(folder).parts if Path(path).is_relative_to(folder) else ()
        return not any(names.is_git(part) or sandbox.is_setting(part) for part in (*parts, *as_given))

    paths = tool_actions.paths_changed(call)
    return bool(paths) and all(map(is_ordinary, paths))


def _below(path: str, root: Path) -> tuple[str, ...] | None:
    """The parts of a path's real place below a folder, or None if it is elsewhere."""
    # Only the agent knows what a relative path or "~" would mean to it. Some drop "link/.." before they follow links.
    if not (opening.is_path(path) and os.path.isabs(path)) or ".." in Path(path).parts:
        return None
    real, top = Path(os.path.realpath(path)), os.path.realpath(root)
    return real.relative_to(top).parts if real.is_relative_to(top) else None
