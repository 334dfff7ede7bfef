"""User units of systemd."""

import getpass
import re
import shlex
from pathlib import Path

from agent_comm.install import config_files
from agent_comm.node.home import Home, shell_line
from agent_comm.service.jobs import ServiceJob
from agent_comm.service.manager import LOG_LINES, Manager, call, fill, try_call

_SYSTEMCTL = ("systemctl", "--user")
_LINGER_FOLDER = Path("/var/lib/systemd/linger")
# systemd refuses quotes and backslashes in a program's path, and reads `$` there in two different ways.
_ODD_PROGRAM = re.compile(r"""["'\\$]""")
_THROUGH_SH = ["/bin/sh", "-c", 'exec "$@"', "sh"]


def _escape_percent(text: str) -> str:
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w/.,:=@+-]+", word, re.ASCII):
        return word
    return '"' + _escape_percent(word).replace("\\", "\\\\").replace('"', '\\"') + '"'


class Systemd(Manager):
    name = "systemd"
    suffix = ".service"
    probe = (*_SYSTEMCTL, "show-environment")
    waits_until_ready = True

    def folder(self) -> Path:
        return config_files.folder("XDG_CONFIG_HOME", ".config") / "systemd" / "user"

    def folders(self) -> list[Path]:
        return [self.folder() / "default.target.wants"]

    def render(self, job: ServiceJob) -> str:
        command = [*_THROUGH_SH, *job.command] if _ODD_PROGRAM.search(job.python) else job.command
        # A path takes no quotes here, so the slash and the bracket keep a final space or backslash in their line.
        lines = [f"WorkingDirectory={_escape_percent(job.folder.rstrip('/'))}/\n"] if job.folder else []
        lines += [f"Environment={_quoted(f'{key}={value}')}\n" for key, value in job.variables.items()]
        return fill(
            "relay.service" if job.agent is None else "bridge.service",
            name=job.name,
            description=_escape_percent(job.description),
            command=" ".join(_quoted(word.replace("$", "$$")) for word in command),
            environment="".join(lines),
        )

    def parse(self, home: Home, text: str) -> ServiceJob:
        def settings(key: str) -> list[str]:
            return re.findall(rf"^{key}=(.*)$", text.replace("\\\n", " ").replace("%%", "%"), re.MULTILINE)

        command = [word.replace("$$", "$") for line in settings("ExecStart")[-1:] for word in shlex.split(line)]
        if command[: len(_THROUGH_SH)] == _THROUGH_SH:
            del command[: len(_THROUGH_SH)]
        variables = dict(word.split("=", 1) for line in settings("Environment") for word in shlex.split(line))
        folder = "".join(str(Path(line)) for line in settings("WorkingDirectory")[-1:])
        return ServiceJob.from_command(home, command, folder, variables)

    def start(self, name: str) -> None:
        call(*_SYSTEMCTL, "daemon-reload")
        call(*_SYSTEMCTL, "enable", name + self.suffix)
        call(*_SYSTEMCTL, "restart", name + self.suffix)

    def remove(self, name: str) -> None:
        call(*_SYSTEMCTL, "disable", "--now", name + self.suffix)
        self.path(name).unlink()
        call(*_SYSTEMCTL, "daemon-reload")
        try_call(*_SYSTEMCTL, "reset-failed", name + self.suffix)

    def how_to_stop(self, name: str) -> str:
        return shell_line(*_SYSTEMCTL, "disable", "--now", name + self.suffix)

    def pid(self, name: str) -> int | None:
        shown = (try_call(*_SYSTEMCTL, "show", "--property=MainPID", "--value", name + self.suffix) or "").strip()
        return int(shown) or None if shown.isdecimal() else None

    def starts_by_itself(self, name: str) -> bool:
        return try_call(*_SYSTEMCTL, "is-enabled", name + self.suffix) is not None

    def caveat(self) -> str | None:
        try:
            if (_LINGER_FOLDER / getpass.getuser()).exists():
                return None
        except (OSError, KeyError):
            return None
        return "A service runs only while you are logged in. To have it run from boot on: loginctl enable-linger"

    def log(self, job: ServiceJob) -> str:
        return shell_line("journalctl", "--user-unit", job.name)

    def log_tail(self, job: ServiceJob) -> str:
        options = f"--lines={LOG_LINES}", "--output=cat", "--quiet"
        return try_call("journalctl", "--user-unit", job.name, *options) or ""
