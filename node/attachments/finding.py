"""Finding the files that a list of paths means. Nothing is read yet, so too much is refused at once."""

import os
import stat
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agent_comm.node import programs
from agent_comm.node.attachments import manifest, names, opening
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import Limits

_GIT_SECONDS = 60
_NAMES_SHOWN = 3
_AROUND_A_PATH = " \t\r\n\"'`\u00a0\u2018\u2019\u201c\u201d\u200b\u202a\u202c\ufeff"
# A git hook has these set, for a repository that may be another.
_GIT_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


@dataclass(frozen=True, slots=True)
class Upload:
    """A file that is given by its content."""

    name: str
    data: bytes
    executable: bool = False


@dataclass(frozen=True, slots=True)
class Contents:
    """A folder's files, named without the folder itself, whatever a repository around it ignores."""

    folder: Path
    """A path with no link in it."""


@dataclass(frozen=True, slots=True)
class Renamed:
    """A file that travels under another name than its own."""

    name: str
    path: Path
    """A path with no link in it."""


Given = str | os.PathLike[str] | Upload | Contents | Renamed


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    size: int
    content: Path | Upload
    """A path with no link in it, or the bytes themselves."""


class Finder:
    """Collects `sources`, and notes what it left out or renamed."""

    def __init__(self, home: Home | None, limits: Limits, sandbox: Sandbox | None) -> None:
        self.sources: list[Source] = []
        self.size = 0
        self._limits, self._sandbox = limits, sandbox
        places = (home.path, home.keys, home.spool) if home else ()
        self._own = [names.fold(os.path.realpath(path)) for path in places]
        self._namer = names.Namer()
        self._seen: set[Path] = set()
        self._notes: dict[str, list[str]] = defaultdict(list)

    def note(self, what: str, name: str) -> None:
        self._notes[what].append(name)

    def warnings(self) -> list[str]:
        return [f"{what}: {_some(found)}." for what, found in self._notes.items()]

    def find(self, given: Iterable[Given]) -> None:
        if isinstance(given, str | bytes | os.PathLike | dict) or not isinstance(given, Iterable):
            raise InvalidInput('The attachments must be a list of paths, such as ["fix.diff"].')
        for each in given:
            if isinstance(each, Upload):
                self._add(tuple(each.name.split("/")), len(each.data), each)
                continue
            try:
                if isinstance(each, Contents):
                    self._walk(each.folder, (), set())
                elif isinstance(each, Renamed):
                    self._add((each.name,), each.path.stat().st_size, each.path)
                else:
                    self._find(typed_path(each, self._sandbox))
            except OSError as error:
                raise unreadable(error.filename or each, error) from None
        if not self.sources:
            raise InvalidInput(
                " ".join(["There is no file to attach.", *self.warnings(), "Name the files one by one."])
            )

    def _find(self, typed: Path) -> None:
        path = Path(os.path.realpath(typed))
        if self._sandbox:
            self._sandbox.check_source(path)
        if self._is_nodes_own(path):
            raise InvalidInput(f"{quote(str(typed))} holds this node's keys or mail. To copy those: agent-comm backup")
        if (named := Path(os.path.abspath(typed))) in self._seen:
            return
        self._seen.add(named)
        found, name = path.stat(), named.name or "files"
        if stat.S_ISREG(found.st_mode):
            self._add((name,), found.st_size, path)
        elif not stat.S_ISDIR(found.st_mode):
            raise InvalidInput(f"{quote(str(typed))} is a pipe, socket or device. Save its content to a file first.")
        elif names.is_git(name):
            raise InvalidInput(f"{quote(str(typed))} is git's own folder. Attach what `git bundle create` makes of it.")
        else:
            self._walk(path, (name,), _ignored_by_git(path))

    def _is_nodes_own(self, path: Path) -> bool:
        """Whether it is the home, a key or the spool. Merely reading the spool would end this process's locks on it."""
        if not self._own:
            return False
        text, (home, keys, spool) = names.fold(str(path)), self._own
        return text in (home, keys) or text.startswith((keys + os.sep, spool))

    def _walk(self, top: Path, prefix: tuple[str, ...], ignored: set[Path]) -> None:
        waiting = [(top, prefix)]
        while waiting:
            folder, parts = waiting.pop()
            with os.scandir(folder) as listed:
                entries = sorted(listed, key=lambda entry: entry.name)
            if (parts != prefix or not prefix) and any(entry.name == ".git" for entry in entries):
                ignored |= _ignored_by_git(folder)
            inner = []
            for entry in entries:
                path, below = folder / entry.name, (*parts, entry.name)
                if names.is_git(entry.name):
                    continue
                if reason := "git ignores them" if path in ignored else self._reason_to_leave_out(entry, path, top):
                    self.note(f"Left out, as {reason}", "/".join(below))
                elif entry.is_dir():
                    inner.append((path, below))
                else:
                    self._add(below, entry.stat().st_size, path.resolve() if entry.is_symlink() else path)
            waiting += reversed(inner)

    def _reason_to_leave_out(self, entry: os.DirEntry[str], path: Path, top: Path) -> str | None:
        # Windows has links to folders that do not count as symbolic.
        if (entry.is_symlink() or entry.is_dir()) and (target := Path(os.path.realpath(path))) != path:
            if not (target.is_relative_to(top) and target.is_file()) or any(map(names.is_git, target.parts)):
                return "they link to no file of the folder"
            path = target
        elif not (entry.is_file() or entry.is_dir()):
            return "they are pipes, sockets or devices, or link to nothing"
        if self._is_nodes_own(path):
            return "they hold this node's keys or mail"
        if self._sandbox:
            try:
                self._sandbox.check_source(path)
            except AgentCommError:
                return "they may hold secrets"
        return None

    def _add(self, parts: tuple[str, ...], size: int, content: Path | Upload) -> None:
        self.size += size
        manifest.check_limits(len(self.sources) + 1, self.size, self._limits)
        if (name := self._namer.name(parts)) != "/".join(parts):
            self.note("Given a name that is safe on every system", name)
        self.sources.append(Source(name, size, content))


def typed_path(given: object, sandbox: Sandbox | None) -> Path:
    """A path as a person or a model gave it. If only that exists, it is taken as pasted: quoted, or as a URI."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(f"{quote(given)} is not a path. Name a file or a folder.")
    if not opening.is_path(text):
        raise InvalidInput(f"{quote(text)} is not a path: it has a character that this system or its locale forbids.")
    start = (sandbox and sandbox.folder) or Path()
    exact, pasted = start / os.path.expanduser(text), start / os.path.expanduser(_as_pasted(text))
    if sandbox:
        sandbox.check_share(exact)
        sandbox.check_share(pasted)
    return exact if os.path.lexists(exact) else pasted


def _as_pasted(text: str) -> str:
    path = text.strip(_AROUND_A_PATH) or text
    if path.startswith("file:///"):
        from urllib.request import url2pathname

        path = url2pathname(path.removeprefix("file://"))
    return path if opening.is_path(path) else text


def unreadable(path: object, error: OSError) -> InvalidInput:
    return InvalidInput(
        f"Cannot attach {quote(str(path))}: {error.strerror}. Check the path, and that you may read it."
    )


def _some(found: list[str]) -> str:
    more = f" and {len(found) - _NAMES_SHOWN:,} more" * (len(found) > _NAMES_SHOWN)
    return ", ".join(map(quote, found[:_NAMES_SHOWN])) + more


def _ignored_by_git(folder: Path) -> set[Path]:
    """What git ignores below a folder. A folder that is itself ignored was named on purpose, so all of it counts."""
    if not any((outer / ".git").exists() for outer in (folder, *folder.parents)):
        return set()
    # A repository's own settings could otherwise name a program for git to run, to watch files or to fetch one.
    options = ["-c", "core.fsmonitor=false", "-C", str(folder)]
    environment = {name: value for name, value in os.environ.items() if name not in _GIT_PLACES}
    environment["GIT_ALLOW_PROTOCOL"] = "none"

    def run(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [programs.git(), *options, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=_GIT_SECONDS,
            creationflags=programs.NO_WINDOW,
        )

    try:
        # It is asked from outside. Inside, a `*` in the folder's own .gitignore would match the folder too.
        if not (folder / ".git").exists() and not run("-C", "..", "check-ignore", "-q", f"./{folder.name}").returncode:
            return set()
        listed = run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        why = listed.stderr.decode(errors="replace").strip().partition("\n")[0]
        if listed.returncode == 0 or "not a git repository" in why:
            return {folder / os.fsdecode(name) for name in listed.stdout.split(b"\0") if name}
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    raise InvalidInput(
        f"{quote(str(folder))} is in a repository, and git cannot say what it ignores there: {quote(why)}. Mend that, "
        "or name the files one by one."
    )
