"""Telling a headless run of a client, such as `claude -p`, from a window that someone has open."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from pathlib import PurePath

from agent_comm.hooks.processes import Ancestry

# A worker sets this to its agent's name, for the coding agent that it starts.
SESSION_VARIABLE = "AGENT_COMM_WORKER"

# Arguments with which a client runs one task and ends
_ARGUMENTS = {
    "claude-code": {"-p", "--print"},
    "codex": {"exec", "e", "review"},
    "gemini": {"-p", "--prompt"},
    "opencode": {"run"},
    "copilot": {"-p", "--prompt"},
}
# Options of those clients whose value could be mistaken for a subcommand
_TAKE_A_VALUE = {"-C", "--cd", "--add-dir", "-p", "--profile", "-m", "--model", "--agent", "--session", "--prompt"}


def without_values(words: list[str]) -> list[str]:
    """A client's arguments, less the values of its options."""
    pairs = itertools.pairwise(["", *words])
    return [word.partition("=")[0] for before, word in pairs if before not in _TAKE_A_VALUE]


def is_under_worker(ancestry: Ancestry) -> bool:
    """Whether a worker started the client. Codex strips its servers' environment, so the processes above count too."""
    return bool(os.environ.get(SESSION_VARIABLE)) or any(map(is_worker_command, ancestry.commands()))


def is_worker_command(words: Sequence[str]) -> bool:
    return "bridge" in words and any(word.partition("=")[0] == "--acp" for word in words[words.index("bridge") :])


def is_headless(client: str, ancestry: Ancestry) -> bool:
    # A bridge sets this for its program.
    if os.environ.get("AGENT_COMM_MESSAGE_ID") or is_under_worker(ancestry):
        return True
    if client == "claude-code" and os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk"):
        return True
    command = ancestry.client_command()
    start = next((at for at, word in enumerate(command) if _is_program(word, client)), None)
    if client not in _ARGUMENTS or start is None:
        return False
    if _ARGUMENTS[client].intersection(without_values(command[start + 1 :])):
        return True
    return client in ("gemini", "copilot") and _reads_no_terminal(ancestry.client.pid)


def _is_program(word: str, client: str) -> bool:
    """Whether a word of a command line is the client itself, or its script after an interpreter."""
    return PurePath(word).stem.lower() == client.removesuffix("-code") or f"{client}-cli" in PurePath(word).parts


def _reads_no_terminal(pid: int) -> bool:
    """Whether a process reads a pipe or file, as in `echo TASK | gemini`. Only Linux shows this."""
    with contextlib.suppress(OSError):
        return not os.readlink(f"/proc/{pid}/fd/0").startswith(("/dev/pts/", "/dev/tty"))
    return False
