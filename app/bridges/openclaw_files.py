"""Files for OpenClaw: the lines that tell it where a message's files are, and the media that its answer names."""

import os
import re
import shutil
from pathlib import Path

from agent_comm.bridges.subprocesses import Variables
from agent_comm.bridges.target import received_folder
from agent_comm.node.attachments import names, opening
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail.messages import Message
from agent_comm.node.spool.database import Spool

_MAX_LISTED = 20
_START_BYTES = 64 * 1024


def lines(message: Message, in_wsl: bool) -> list[str]:
    """The folder of a message's files, then a line for each of the first few."""
    if (folder := received_folder(message)) is None:
        return []
    files, place = message.attachments, wsl_path(str(folder)) if in_wsl else folder
    listed = [f"[File: {file.name}, {file.size:,} bytes]" for file in files[:_MAX_LISTED]]
    more = [f"[And {len(files) - _MAX_LISTED:,} more files]"] * (len(files) > _MAX_LISTED)
    return [f"[Files, read-only, in: {place}]", *listed, *more]


def wsl_path(path: str) -> str:
    """A Windows path as WSL mounts it by default."""
    drive = re.match(r"([A-Za-z]):\\", path)
    return f"/mnt/{drive[1].lower()}/" + path[3:].replace("\\", "/") if drive else path


class Media:
    """Copies the media that an answer names into the reply's folder.

    A model chose those paths, so they are held to a tool's rules, with OpenClaw's media and workspace as its folders.
    """

    def __init__(self, spool: Spool, environment: Variables, folder: Path) -> None:
        state = Path(os.path.expanduser(environment.get("OPENCLAW_STATE_DIR") or "~/.openclaw"))
        roots = [state / "media", *state.glob("workspace*")]
        self._sandboxes = [Sandbox(spool.home, spool.settings, str(root)) for root in roots]
        self._home = Path(os.path.realpath(spool.home.path))
        self._folder, self._namer = folder, names.Namer()

    def attach(self, named: str) -> bool:
        """Returns whether the file was copied. A URL never is."""
        if "\0" in named or not os.path.isabs(named):
            return False
        return any(self._copy(named, sandbox) for sandbox in self._sandboxes)

    def _copy(self, named: str, sandbox: Sandbox) -> bool:
        target = None
        try:
            path = Path(os.path.realpath(named))
            sandbox.check_source(path)
            # A tool may pass on the files of any mail, but those may be from someone else.
            if path.is_relative_to(self._home) or not path.is_file():
                return False
            with open(opening.open_resolved(path, os.O_RDONLY), "rb") as source:
                sandbox.check_content(path, source.read(_START_BYTES))
                source.seek(0)
                with (target := self._folder / self._namer.name((path.name,))).open("xb") as copy:
                    shutil.copyfileobj(source, copy)
        except (AgentCommError, OSError, UnicodeError):
            if target:
                target.unlink(missing_ok=True)
            return False
        return True
