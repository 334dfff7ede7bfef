"""Commands as a remedy names them, ready to paste."""

import os
import shlex

from agent_comm.node.home import Home


def is_default(home: Home) -> bool:
    return os.path.realpath(home.path) == os.path.realpath(os.path.expanduser("~/.agent-comm"))


def typed(home: Home, *words: str) -> str:
    """The command that a person would type for this home."""
    return shell_line("agent-comm", *([] if is_default(home) else ["--home", str(home.path)]), *words)


def shell_line(*words: str) -> str:
    if os.name != "nt":
        return shlex.join(words)
    # Imported here, since it would slow the start of every command.
    import subprocess

    return subprocess.list2cmdline(words)
