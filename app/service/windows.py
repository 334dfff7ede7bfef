"""Log-on tasks of Windows' Task Scheduler. What schtasks prints is in the system's language, so none of it is read."""

import re
from pathlib import Path
from xml.etree import ElementTree

import psutil

from agent_comm.install import config_files
from agent_comm.node.errors import InvalidInput
from agent_comm.node.home import Home
from agent_comm.service import windowless
from agent_comm.service.jobs import ServiceJob
from agent_comm.service.manager import Manager, call, fill, try_call, xml


class TaskScheduler(Manager):
    name = "windows"
    suffix = ".xml"
    probe = ("schtasks", "/Query", "/?")
    encoding = "utf-16"

    def folder(self) -> Path:
        return config_files.folder("LOCALAPPDATA", "AppData", "Local") / "agent-comm" / "tasks"

    def render(self, job: ServiceJob) -> str:
        if job.python.count("%") > 1:
            raise InvalidInput(f"Task Scheduler would read a variable in {job.python}. Install agent-comm elsewhere.")
        words = [str(job.log), job.folder, "--home", str(job.home.path), *job.words]
        return fill(
            "task.xml",
            description=xml(job.description),
            # As DOMAIN\name from the system. USERDOMAIN may be WORKGROUP, which is no account's domain.
            user=xml(psutil.Process().username()),
            program=xml('"' + re.sub(r"(?i)python\.exe$", "pythonw.exe", job.python) + '"'),
            arguments=xml(" ".join(["-P", "-m", windowless.__name__, *(f'"{windowless.pack(w)}"' for w in words)])),
        )

    def parse(self, home: Home, text: str) -> ServiceJob:
        task = ElementTree.fromstring(text)
        _, folder, *words = map(windowless.unpack, re.findall('"([^"]*)"', task.findtext(".//{*}Arguments", "")))
        return ServiceJob.from_command(home, [task.findtext(".//{*}Command", "").strip('"'), *words], folder, {})

    def _end(self, name: str) -> None:
        if (before := self.pid(name)) is not None:
            call("schtasks", "/End", "/TN", name)
            self.await_stop(name, lambda: self.pid(name) != before)

    def start(self, name: str) -> None:
        # In this order, the trigger that restarts a task can only start the new command.
        call("schtasks", "/Create", "/TN", name, "/XML", str(self.path(name)), "/F")
        self._end(name)
        call("schtasks", "/Run", "/TN", name)

    def remove(self, name: str) -> None:
        if self.starts_by_itself(name):
            call("schtasks", "/Change", "/TN", name, "/DISABLE")
            self._end(name)
            call("schtasks", "/Delete", "/TN", name, "/F")
        self.path(name).unlink()

    def how_to_stop(self, name: str) -> str:
        return f"schtasks /Change /TN {name} /DISABLE, then schtasks /End /TN {name}"

    def pid(self, name: str) -> int | None:
        parents = {}
        for process in psutil.process_iter(["cmdline", "username", "ppid"]):
            words = process.info["cmdline"] or []
            ours = words[3:4] == [windowless.__name__] and Path("".join(words[4:5])).name == f"{name}.log"
            if ours and process.info["username"] == psutil.Process().username():
                parents[process.pid] = process.info["ppid"]
        # In a virtual environment, the task's process is a launcher, whose child has the same command line.
        return next((pid for pid, parent in parents.items() if parent not in parents), None)

    def starts_by_itself(self, name: str) -> bool:
        return try_call("schtasks", "/Query", "/TN", name) is not None
