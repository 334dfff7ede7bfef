"""What the device's owner fixes for a worker. Nothing in a message can change it."""

import os
from dataclasses import dataclass
from pathlib import Path

from agent_comm.bridges.acp import presets
from agent_comm.bridges.acp.program import Program
from agent_comm.bridges.subprocesses import Variables
from agent_comm.bridges.worker.permissions import MODES, Policy
from agent_comm.install import launch
from agent_comm.node import validation
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.spool.database import Spool


@dataclass(frozen=True, slots=True)
class Options:
    program: Program
    folder: Path
    policy: Policy
    uses_worktrees: bool
    max_sessions: int
    idle_seconds: float
    turn_seconds: float
    turns_an_hour: int
    pause_seconds: float
    """The first pause after a failure."""

    @property
    def place(self) -> str:
        """The flags that decide where a conversation's files are."""
        return f"{'worktrees of' if self.uses_worktrees else 'in'} {self.folder.as_uri()}"


def checked(
    spool: Spool,
    agent: str,
    command: str,
    variables: Variables,
    turn_seconds: float,
    pause_seconds: float,
    *,
    cwd: str = ".",
    worktree: bool = False,
    permissions: str = "ask",
    person: str | None = None,
    permission_timeout: float = 1800,
    slots: int = 1,
    max_sessions: int | None = None,
    max_turns: int = 60,
    idle_timeout: float = 600,
) -> Options:
    """The options that the flags of `bridge --acp` give."""
    launch.check_home(spool.home)
    mode = validation.choice(permissions, "--permissions", MODES)
    folder = Path(os.path.realpath(os.path.expanduser(cwd)))
    if not (cwd and folder.is_dir()):
        cause = "is not a folder" if cwd and folder.exists() else "does not exist"
        raise InvalidInput(f"{quote(cwd)} {cause}. Give --cwd the folder in which the agent is to work.")
    return Options(
        presets.program(command, mode, {**variables, launch.SESSION_VARIABLE: agent}),
        folder,
        Policy(mode, person, validation.positive(permission_timeout, "--permission-timeout")),
        worktree,
        max(slots, 2) if max_sessions is None else validation.integer(max_sessions, "--max-sessions", minimum=1),
        validation.number(idle_timeout, "--idle-timeout"),
        turn_seconds,
        validation.integer(max_turns, "--max-turns", minimum=1),
        pause_seconds,
    )
