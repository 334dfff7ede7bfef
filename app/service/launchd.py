"""Launch agents of macOS."""

import os
import plistlib
import re
from pathlib import Path

from agent_comm.install import config_files
from agent_comm.node.home import Home
from agent_comm.service.jobs import ServiceJob
from agent_comm.service.manager import Manager, call, fill, try_call, xml

# launchd's default PATH lacks the folders in which tailscale is installed.
_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_DOMAIN = f"gui/{os.getuid()}" if hasattr(os, "getuid") else ""


class Launchd(Manager):
    name = "launchd"
    suffix = ".plist"
    probe = ("launchctl", "print", _DOMAIN)

    def folder(self) -> Path:
        return config_files.user_folder() / "Library" / "LaunchAgents"

    def render(self, job: ServiceJob) -> str:
        variables = ({"PATH": _PATH} | job.variables).items()
        return fill(
            "launchd.plist",
            name=job.name,
            command="\n".join(f"    <string>{xml(word)}</string>" for word in job.command),
            folder=xml(job.folder or "/"),
            variables="\n".join(f"    <key>{xml(k)}</key>\n    <string>{xml(v)}</string>" for k, v in variables),
            log=xml(job.log),
        )

    def parse(self, home: Home, text: str) -> ServiceJob:
        plist = plistlib.loads(text.encode())
        folder, variables = plist.get("WorkingDirectory", ""), plist.get("EnvironmentVariables", {})
        return ServiceJob.from_command(home, plist["ProgramArguments"], folder, variables)

    def _describe(self, name: str) -> str | None:
        return try_call("launchctl", "print", f"{_DOMAIN}/{name}")

    def _unload(self, name: str) -> None:
        # bootout returns before the job is gone, and until then bootstrap fails.
        try_call("launchctl", "bootout", f"{_DOMAIN}/{name}")
        self.await_stop(name, lambda: self._describe(name) is None)

    def start(self, name: str) -> None:
        self._unload(name)
        call("launchctl", "enable", f"{_DOMAIN}/{name}")
        call("launchctl", "bootstrap", _DOMAIN, str(self.path(name)))

    def remove(self, name: str) -> None:
        self._unload(name)
        self.path(name).unlink()

    def how_to_stop(self, name: str) -> str:
        return f"launchctl bootout {_DOMAIN}/{name}"

    def pid(self, name: str) -> int | None:
        found = re.search(r"^\s*pid = (\d+)$", self._describe(name) or "", re.MULTILINE)
        return int(found[1]) if found else None

    def caveat(self) -> str | None:
        return (
            "A service runs only while you are logged in, and from macOS 15 on it may be denied the LAN (No route to "
            "host). If so, use Tailscale addresses, or run it in a terminal."
        )
