"""Where a node keeps its files, and how a command line names that home.

Hooks load this module and must start quickly, so pathlib, shlex and subprocess are imported only where they are used.
"""

from __future__ import annotations

import os
from functools import cached_property

from agent_comm.node.errors import AgentCommError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

StrPath = str | os.PathLike[str]
_DEFAULT = "~/.agent-comm"


class Home:
    """A node's folder and its spool. `spool_file` is `spool` as text, which needs no pathlib."""

    def __init__(self, path: StrPath, spool: StrPath | None = None) -> None:
        self._folder = _absolute(path)
        self.spool_file = _absolute(spool) if spool else os.path.join(self._folder, "coordination.db")

    @cached_property
    def path(self) -> Path:
        return _path(self._folder)

    @cached_property
    def spool(self) -> Path:
        return _path(self.spool_file)

    @cached_property
    def keys(self) -> Path:
        return self.path / "keys"

    @cached_property
    def config(self) -> Path:
        return self.path / "config.toml"

    @classmethod
    def locate(cls, home: StrPath | None = None, project_root: StrPath | None = None) -> Home:
        """The home to use. An argument beats a variable, and of two of a kind a home beats a project root."""
        spool = None
        if not (home or project_root):
            home, project_root = variable("AGENT_COMM_HOME"), variable("AGENT_COMM_PROJECT_ROOT")
            spool = variable("AGENT_COMM_DB_PATH")
        return cls(home or (os.path.join(_absolute(project_root), "data") if project_root else _DEFAULT), spool)

    def beside_spool(self, suffix: str) -> Path:
        """A path beside the spool, which is the same for all its users, whichever home or link they reach it by."""
        return _path(os.path.realpath(self.spool) + suffix)

    def create(self) -> None:
        try:
            for folder in (self.path, self.spool.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that already holds other things is not ours to close; keys/ inside it is closed in any case.
            if not any(self.path.iterdir()):
                self.path.chmod(0o700)
        except OSError as error:
            cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
            remedy = "Choose another home with --home or AGENT_COMM_HOME."
            message = f"Cannot use {error.filename} as a folder: {cause}. {remedy}"
            raise AgentCommError(message, code="home_unusable") from None


def is_default(home: Home) -> bool:
    return os.path.realpath(home.path) == os.path.realpath(os.path.expanduser(_DEFAULT))


def typed(home: Home, *words: str) -> str:
    """The command that a person would type for this home."""
    return shell_line("agent-comm", *([] if is_default(home) else ["--home", str(home.path)]), *words)


def shell_line(*words: str) -> str:
    """The words as one command, quoted for this system's shell."""
    if os.name != "nt":
        import shlex

        return shlex.join(words)
    import subprocess

    return subprocess.list2cmdline(words)


def variable(name: str) -> str:
    """An environment variable, without the spaces and quotes that Windows' `set` and JSON configs leave in it."""
    return os.environ.get(name, "").strip().strip('"')


def _path(text: str) -> Path:
    from pathlib import Path

    return Path(text)


def _absolute(path: StrPath) -> str:
    text = os.fspath(path)
    expanded = os.path.expanduser(text)
    if text.startswith(("~/", "~\\")) and (expanded == text or os.environ.get("HOME") == ""):
        cause = "Cannot tell where your home folder is, because HOME is not set."
        raise AgentCommError(f"{cause} Set it, or name a folder with --home or AGENT_COMM_HOME.", code="home_unusable")
    return os.path.abspath(expanded)
