"""Which files a model may attach, and where it may save.

An MCP server runs outside its client's sandbox. Without these rules, its tools would be a way around that sandbox.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from agent_comm.node.attachments import folders, names
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import FileSettings, Settings

_SECRET_FOLDERS = {".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".agent-comm"}
_SECRET_FILE = re.compile(
    r"\.env(rc|\.(?!(example|sample|template|dist)$).*)?|.*\.(env|key|p12|pfx|ppk|jks|keystore|kdbx|creds)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|[._]netrc|\.(npmrc|pypirc|pgpass|git-credentials)|\.?credentials\.json"
)
# A private key in PEM, under any name; also inside JSON, where its line break is escaped
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\r?\n|\\n)")
_KEY_WITHIN_BYTES = 16 * 1024

_REMEDY = "Use a path inside the working folder, or ask your user to add the folder to [files] roots in config.toml."


class Sandbox:
    """It allows the window's folder, `[files] roots` and, for attaching, the files that came with mail."""

    def __init__(self, home: Home, settings: Settings, folder: str | None) -> None:
        self.folder = Path(os.path.realpath(folder)) if folder else None
        """Where a relative path starts."""
        self._home = Path(os.path.realpath(home.path))
        self._spool = str(home.beside_spool(""))
        self._received = Path(os.path.realpath(folders.root(home)))
        listed = settings.table("files", FileSettings()).roots
        self._roots = [Path(os.path.realpath(home.path / os.path.expanduser(root))) for root in listed]
        # A client that belongs to no project starts its servers in one of these, and that must not open them up.
        if self.folder and not Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(self.folder):
            self._roots.append(self.folder)

    def check_source(self, path: Path) -> None:
        """Raises unless the file or folder at this resolved path may be attached."""
        if path.parent.is_relative_to(self._received):
            return
        below = self._below_root(path, "attach")
        if self._is_private(path, below) or (path.is_file() and _SECRET_FILE.fullmatch(names.fold(path.name))):
            raise _refusal("attach", path, "it may hold secrets. If it must go, ask your user to send it.")

    def check_content(self, path: Path, start: bytes) -> None:
        """Raises if a file that begins so is a private key."""
        if _PRIVATE_KEY.search(start, 0, _KEY_WITHIN_BYTES):
            raise _refusal("attach", path, "it holds a private key. If it must go, ask your user to send it.")

    def check_target(self, path: Path) -> None:
        """Raises unless something may be saved at this resolved path."""
        if self._is_private(path, self._below_root(path, "save to")):
            raise _refusal("save to", path, "that place holds keys or settings. Choose another folder.")

    def _below_root(self, path: Path, verb: str) -> Sequence[str]:
        """The parts of a path below the innermost root that holds it."""
        found = [path.parts[len(root.parts) :] for root in self._roots if path.is_relative_to(root)]
        if not found:
            raise _refusal(verb, path, f"it is outside the folders that tools may use. {_REMEDY}")
        return min(found, key=len)

    def _is_private(self, path: Path, below: Sequence[str]) -> bool:
        # Folded, since a path that is typed in another case may still open the home.
        text = names.fold(str(path))
        if f"{text}{os.sep}".startswith(names.fold(f"{self._home}{os.sep}")) or text.startswith(
            names.fold(self._spool)
        ):
            return True
        return any(names.is_git(part) or names.fold(part) in _SECRET_FOLDERS for part in below)


def _refusal(verb: str, path: Path, why: str) -> AgentCommError:
    return AgentCommError(f"A tool cannot {verb} {quote(str(path))}: {why}", code="not_allowed")
