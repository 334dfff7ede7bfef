"""Which files a model may attach, and where it may save.

An MCP server runs outside its client's sandbox. Without these rules, its tools would be a way around that sandbox.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from agent_comm.node.attachments import folders, names, opening
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import FileSettings, Settings

# The folder of the home in which a worker's sessions work
WORKTREES = "worktrees"

_SECRET_FOLDERS = {".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".agent-comm"}
_SECRET_FILE = re.compile(
    r"\.env(rc|\.(?!(example|sample|template|dist)$).*)?|.*\.(env|key|p12|pfx|ppk|jks|keystore|kdbx|creds)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|[._]netrc|\.(npmrc|pypirc|pgpass|git-credentials)|\.?credentials\.json"
    r"|(auth|oauth_creds|\.claude)\.json|\.(bash|zsh)_history"
)
# A coding agent gets its permissions, hooks, servers or environment from these.
_AGENT_SETTINGS = re.compile(
    r"\.(claude|codex|gemini|opencode|cursor|copilot|agents|qwen|kiro|goose|augment|factory|vibe)"
    r"|\.(mcp|claude|opencode|crush)\.json|opencode\.jsonc?"
    r"|\.env(rc|\.(?!(example|sample|template|dist)$).*)?"
    # Windows' short names for them
    r"|(claude|codex|gemini|openco|cursor|copilo|agents|mcp|env|envrc)~\d+(\.\w*)?"
)
# Editors, git and CI run what these say, outside any sandbox.
_OTHER_SETTINGS = {".github", ".vscode", ".husky"}
# A private key in PEM, under any name; also inside JSON, where its line break is escaped
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\r?\n|\\n)")
KEY_WITHIN_BYTES = 16 * 1024

_REMEDY = "Use a path inside the working folder, or ask your user to add the folder to [files] roots in config.toml."


def is_secret(parts: Sequence[str]) -> bool:
    """Whether the file with this relative path is one of the usual secrets."""
    folded = [names.fold(part) for part in parts]
    return bool(_SECRET_FOLDERS.intersection(folded) or _SECRET_FILE.fullmatch(folded[-1]))


def is_private_key(start: bytes) -> bool:
    return bool(_PRIVATE_KEY.search(start, 0, KEY_WITHIN_BYTES))


class Sandbox:
    """It allows the window's folder, `[files] roots` and, for attaching, the files of mail.

    `may_read` says whether the model may have the files of the message with a `seq`.
    """

    def __init__(
        self, home: Home, settings: Settings, folder: str | None, may_read: Callable[[int], bool] = lambda seq: True
    ) -> None:
        self._may_read = cache(may_read)
        self.folder = Path(os.path.realpath(folder)) if folder else None
        """Where a relative path starts."""
        self._own = names.fold(os.path.realpath(home.path) + os.sep), names.fold(str(home.beside_spool("")))
        self._received = Path(os.path.realpath(folders.root(home)))
        worktrees = Path(os.path.realpath(home.path), WORKTREES)
        self._worktree = self.folder if self.folder and worktrees in self.folder.parents else None
        listed = settings.table("files", FileSettings()).roots
        self._roots = [_root(root) for root in listed]
        # A client that belongs to no project starts its servers in one of these, and that must not open them up.
        if self.folder and not Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(self.folder):
            self._roots.append(self.folder)

    def check_share(self, path: Path) -> None:
        """Raises if a path, as written, is on a share that holds no root. To resolve it, Windows would log in there."""
        drives = {root.drive.lower() for root in (*self._roots, self._received)}
        if path.drive.lower() not in drives and not re.fullmatch(r"(\\\\\?\\)?[A-Za-z]:|", path.drive):
            raise _refusal("use", path, f"it is outside the folders that tools may use. {_REMEDY}")

    def check_source(self, path: Path) -> None:
        """Raises unless the file or folder at this resolved path may be attached."""
        if path.parent.is_relative_to(self._received):
            if (seq := folders.seq_of(path.relative_to(self._received).parts[0])) is None or not self._may_read(seq):
                raise _refusal("attach", path, "it is not a file of your mail. Use a path that a message of yours has.")
            return
        below = self._below_root(path, "attach")
        if self._is_private(path, below) or (path.is_file() and _SECRET_FILE.fullmatch(names.fold(path.name))):
            raise _refusal("attach", path, "it may hold secrets. If it must go, ask your user to send it.")

    def check_content(self, path: Path, start: bytes) -> None:
        """Raises if a file that begins so is a private key."""
        if is_private_key(start):
            raise _refusal("attach", path, "it holds a private key. If it must go, ask your user to send it.")

    def check_target(self, path: Path) -> None:
        """Raises unless something may be saved at this resolved path."""
        below = self._below_root(path, "save to")
        if self._is_private(path, below) or any(map(is_setting, below)):
            remedy = "Read the files where they are, choose another folder, or ask your user to run: agent-comm save"
            raise _refusal("save to", path, f"that place holds keys or settings. {remedy}")

    def check_repository(self, path: Path) -> None:
        """Raises unless branches may be sent from, and fetched into, the repository at this resolved path."""
        if self._is_private(path, self._below_root(path, "use the repository")):
            raise _refusal("use the repository", path, "that place may hold secrets. Ask your user to do it.")

    def _below_root(self, path: Path, verb: str) -> Sequence[str]:
        """The parts of a path below the innermost root that holds it."""
        found = [path.parts[len(root.parts) :] for root in self._roots if path.is_relative_to(root)]
        if not found:
            raise _refusal(verb, path, f"it is outside the folders that tools may use. {_REMEDY}")
        return min(found, key=len)

    def _is_private(self, path: Path, below: Sequence[str]) -> bool:
        in_worktree = self._worktree and path.is_relative_to(self._worktree)
        # Folded, since a path that is typed in another case may still open the home.
        if not in_worktree and names.fold(f"{path}{os.sep}").startswith(self._own):
            return True
        return any(names.is_git(part) or names.fold(part) in _SECRET_FOLDERS for part in below)


def is_setting(part: str) -> bool:
    """Whether a file or folder of this name tells a client, an editor or a shell what to run."""
    return is_agent_setting(part) or names.fold(part).rstrip(". ") in _OTHER_SETTINGS


def is_agent_setting(part: str) -> bool:
    """Whether a file or folder of this name gives a coding agent its permissions, hooks, servers or environment."""
    # Windows ends a name at a colon or backslash, and drops its last dots and spaces.
    return any(_AGENT_SETTINGS.fullmatch(piece.rstrip(". ")) for piece in re.split(r"[:\\]", names.fold(part)))


def _root(text: str) -> Path:
    """A folder of `[files] roots`. A relative one could mean the home's, the window's or the user's."""
    cause = f"[files] roots in config.toml has {quote(text)}, which is not a full path."
    if not opening.is_path(text):
        raise AgentCommError(f"{cause} It has a character that this system or its locale forbids.", code="bad_config")
    if not os.path.isabs(path := os.path.expanduser(text)):
        raise AgentCommError(f'{cause} Write it as in: roots = ["~/Screenshots", "/var/log"]', code="bad_config")
    return Path(os.path.realpath(path))


def _refusal(verb: str, path: Path, why: str) -> AgentCommError:
    return AgentCommError(f"A tool cannot {verb} {quote(str(path))}: {why}", code="not_allowed")
