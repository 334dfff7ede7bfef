"""Running git in one repository: without a shell, a prompt or a hook, and for a bounded time."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

from agent_comm.node import programs
from agent_comm.node.attachments import finding
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.errors import AgentCommError, InvalidInput, quote

HEADS = "refs/heads/"
TIMEOUT_SECONDS = 600

# Of git's own variables, only those that say where git and its settings are and how to log in. The rest could name
# another repository, index or object store, as they do inside a git hook.
_INHERITED = re.compile(r"GIT_(EXEC_PATH|CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|SSH.*|SSL_.*|PROXY_.*|ALLOW_PROTOCOL)")
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
_SETTINGS = {
    # core.hooksPath may name a folder of the working tree, which a received branch fills.
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "lfs.skipDownloadErrors": "true",
}
_FOLDERS = re.compile(r"(?<![^\s'\"])(?:[A-Za-z]:|\w+:/)?/[^'\"\n]*/")


class GitFailed(AgentCommError):
    code = "git_failed"

    def __init__(self, command: str, stderr: str) -> None:
        lines = stderr.splitlines()
        first = next((line for line in lines if line.startswith(("fatal:", "error:"))), "".join(lines[-1:]))
        first = first or "it gave no reason"
        # Another node may read this, so it names no folder or server.
        self.reason = printable(_FOLDERS.sub(".../", first.removeprefix("fatal: ").removeprefix("error: ")), 200)
        super().__init__(f"git {command} failed: {self.reason.rstrip('.')}. Mend that, and try again.")


def printable(text: str, limit: int = 100) -> str:
    """Text from a repository as one short line without control codes."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."


@dataclass(frozen=True)
class Git:
    """Git in a folder. Names and paths come back as `os.fsdecode` gives them."""

    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(
        self,
        *words: str,
        stdin: str | IO[bytes] = "",
        stdout: IO[bytes] | None = None,
        seconds: float = TIMEOUT_SECONDS,
    ) -> str:
        """Returns what git prints, less the last line break. Raises GitFailed unless it succeeds."""
        given = os.fsencode(stdin) if isinstance(stdin, str) else None
        try:
            process = subprocess.Popen(
                [programs.git(), "-C", str(self.folder), *words],
                stdin=subprocess.PIPE if isinstance(stdin, str) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._environment(),
                # Without a terminal, ssh cannot ask for a password.
                start_new_session=True,
                creationflags=programs.NO_WINDOW,
            )
        except OSError as error:
            cause = f"Cannot run git: {error.strerror}."
            raise AgentCommError(f"{cause} Install git 2.31 or later, and put it on PATH.", code="no_git") from None
        with process:
            try:
                printed, errors = process.communicate(given, seconds)
            except subprocess.TimeoutExpired:
                cause = f"git {words[0]} did not end within {seconds:g} seconds."
                raise AgentCommError(f"{cause} Try again.", code="git_timeout") from None
            finally:
                _end(process)
        if process.returncode:
            raise GitFailed(words[0], errors.decode(errors="replace"))
        return (printed or b"").decode(sys.getfilesystemencoding(), "surrogateescape").removesuffix("\n")

    def _environment(self) -> dict[str, str]:
        kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or _INHERITED.fullmatch(k)}
        settings = {**_SETTINGS, **self.settings}
        for index, (key, value) in enumerate(settings.items()):
            kept |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return {**kept, **_VARIABLES, **self.variables, "GIT_CONFIG_COUNT": str(len(settings))}

    def attempt(self, *words: str) -> str | None:
        """As `run`, but None if git fails."""
        try:
            return self.run(*words)
        except GitFailed:
            return None

    def commit(self, revision: str) -> str | None:
        """The id of the commit that a revision names, if there is one."""
        found = self.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return found if found and found.isalnum() else None

    def present(self, ids: Iterable[str]) -> list[str]:
        """Those of these commits that the repository has."""
        asked = "".join(f"{id}\n" for id in ids)
        found = self.run("cat-file", "--batch-check", stdin=asked).splitlines() if asked else []
        return [id for id, kind, *_ in map(str.split, found) if kind == "commit"]

    def refs(self, *prefixes: str) -> dict[str, str]:
        """The refs that are or lie below these full names, with their ids."""
        listed = self.run("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        return dict(line.split(" ") for line in listed.split("\n") if line)

    def walk(self, tip: str, without: Iterable[str], *options: str) -> list[str]:
        """The lines of `git rev-list` for the commits that `tip` has and none of `without` has."""
        listed = self.run("rev-list", *options, "--stdin", stdin=revisions(tip, without))
        return listed.split("\n") if listed else []

    def contains(self, tip: str, commit: str) -> bool:
        return tip == commit or not self.walk(commit, [tip], "-1")

    def checked_out(self) -> set[str]:
        """The full names of the branches that some working tree is on."""
        lines = self.run("worktree", "list", "--porcelain").split("\n")
        return {line.removeprefix("branch ") for line in lines if line.startswith("branch ")}

    def without_programs(self) -> Self:
        """Git that runs no filter and calls no server, for a repository whose settings a model may have written."""
        filters = (self.attempt("config", "-z", "--name-only", "--get-regexp", r"^filter\.") or "").split("\0")
        off = {key: "" for key in filters if key}
        return replace(self, settings={**self.settings, **off}, variables={"GIT_ALLOW_PROTOCOL": "none"})


def revisions(tip: str, without: Iterable[str]) -> str:
    return "".join([f"{tip}\n", *(f"^{id}\n" for id in without)])


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Ends a git that still runs, and its helpers. It is asked first, so that it removes its lock files."""
    if process.returncode is not None:
        return
    if sys.platform != "win32":
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(5)
    process.kill()


@dataclass(frozen=True)
class Repository:
    git: Git
    top: Path | None
    """Its working tree, unless it is bare."""
    own: Path
    """Git's folder for this working tree."""
    common: Path
    """Git's folder for what all its working trees share."""


def find(folder: Path, called: str, remedy: str) -> Repository:
    """The repository that a folder is in. An error names the folder as `called`."""
    git = Git(Path(os.path.realpath(folder)))
    try:
        inside = git.run("rev-parse", "--is-inside-work-tree") == "true"
    except GitFailed as error:
        why = "" if error.reason.startswith("not a git repository") else f" that git can use ({error.reason})"
        raise AgentCommError(f"{called} is not in a git repository{why}. {remedy}", code="no_repository") from None

    def place(option: str) -> Path:
        return Path(os.path.realpath(git.folder / git.run("rev-parse", option)))

    top, own = place("--show-toplevel") if inside else None, place("--git-dir")
    return Repository(Git(top or own), top, own, place("--git-common-dir"))


def named(given: str | os.PathLike[str] | None, sandbox: Sandbox | None) -> Repository:
    """The repository that a person or, within a sandbox, a model names. By default it is the working folder's."""
    folder = Path(os.path.realpath(finding.typed_path("." if given is None else given, sandbox)))
    if sandbox:
        sandbox.check_repository(folder)
    found = find(folder, quote(str(folder)), "Run this in one, or name one with --repo.")
    if not sandbox:
        return found
    sandbox.check_repository(found.git.folder)
    if not is_linked(found.git.folder, found.own, found.common):
        for place in (found.own, found.common):
            sandbox.check_repository(
                Path(*place.parts[: place.parts.index(".git")]) if ".git" in place.parts else place
            )
    return replace(found, git=found.git.without_programs())


def is_linked(top: Path, own: Path, common: Path) -> bool:
    """Whether a folder is a linked worktree: it names `own`, which the repository keeps and which names it in turn."""
    try:
        forth = os.fsdecode((top / ".git").read_bytes()).removeprefix("gitdir: ").strip()
        back = os.fsdecode((own / "gitdir").read_bytes()).strip()
        return own.parent == common / "worktrees" and own.samefile(top / forth) and top.samefile((own / back).parent)
    except (OSError, ValueError):
        return False


def branch_ref(git: Git, name: str) -> str:
    """The full name of a branch that is to be made."""
    if name.startswith("-") or name in ("HEAD", "@") or git.attempt("check-ref-format", HEADS + name) is None:
        raise InvalidInput(f"{quote(name)} cannot be the name of a branch. Use one such as review/parser.")
    return HEADS + name
