"""The git repository and branch that a folder is in."""

import subprocess
from pathlib import Path

from agent_comm.hooks.processes import printable

_TIMEOUT_SECONDS = 2.0


def describe(folder: str) -> tuple[str | None, str | None]:
    """The repository's name, which is that of its main working tree, and the branch. Either may be None."""
    # Without this check, macOS would offer to install git to someone who has no use for it.
    if not any((place / ".git").exists() for place in (Path(folder), *Path(folder).parents)):
        return None, None
    if (shared := _git(folder, "rev-parse", "--git-common-dir")) is None:
        return None, None
    path = Path(folder, shared).resolve()
    name = path.parent.name if path.name.startswith(".") else path.name.removesuffix(".git")
    return printable(name), _git(folder, "branch", "--show-current")


def _git(folder: str, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace").strip() or None
