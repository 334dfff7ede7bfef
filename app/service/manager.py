"""What each system's service manager must be able to do, and what they have in common."""

import re
import string
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from xml.parsers.expat import ExpatError
from xml.sax import saxutils

from agent_comm.node import files, programs
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, shell_line
from agent_comm.service import jobs
from agent_comm.service.jobs import ServiceJob

# systemctl waits until the service is ready, for as long as the unit allows.
_CALL_SECONDS = 330
_STOP_SECONDS = 30.0
LOG_LINES = 8
# What plistlib, ElementTree (a SyntaxError) and our own parsers raise for a file that we did not write
_PARSE_ERRORS = (ValueError, LookupError, AttributeError, SyntaxError, ExpatError)


class Manager(ABC):
    name: str
    suffix: str
    probe: tuple[str, ...]
    """A command that fails if this manager cannot be used here."""
    encoding = "utf-8"
    waits_until_ready = False

    @abstractmethod
    def folder(self) -> Path:
        """The folder of the services' files."""

    @abstractmethod
    def render(self, job: ServiceJob) -> str: ...

    @abstractmethod
    def parse(self, home: Home, text: str) -> ServiceJob:
        """The reverse of `render`. For other text it raises one of `_PARSE_ERRORS`."""

    @abstractmethod
    def start(self, name: str) -> None:
        """Starts or restarts the service from its current file, and has it start at every log-in."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Stops the service, and deletes its file."""

    @abstractmethod
    def how_to_stop(self, name: str) -> str:
        """What a person types to stop the service until the next `start`."""

    @abstractmethod
    def pid(self, name: str) -> int | None: ...

    def folders(self) -> list[Path]:
        """The folders that installing a service may make."""
        return [self.folder()]

    def starts_by_itself(self, name: str) -> bool:
        return True

    def caveat(self) -> str | None:
        """What may keep a service from running when its owner expects it to."""
        return None

    def log(self, job: ServiceJob) -> str:
        """The service's log file, or the command that shows its log."""
        return str(job.log)

    def log_tail(self, job: ServiceJob) -> str:
        try:
            with job.log.open("rb") as file:
                file.seek(max(job.log.stat().st_size - 4096, 0))
                return "\n".join(file.read().decode(errors="replace").splitlines()[-LOG_LINES:])
        except OSError:
            return ""

    def unavailable(self) -> str | None:
        """Why this manager cannot be used here, or None if it can."""
        try:
            call(*self.probe)
        except AgentCommError as error:
            return error.message
        return None

    def path(self, name: str) -> Path:
        return self.folder() / (name + self.suffix)

    def installed(self, home: Home) -> list[str]:
        """The names of this home's services, the relay's first."""
        relay = jobs.name(home)
        paths = [self.path(relay), *sorted(self.folder().glob(f"{relay}-bridge-*{self.suffix}"))]
        return [path.name.removesuffix(self.suffix) for path in paths if path.is_file()]

    def read_all(self, home: Home) -> list[ServiceJob]:
        return [job for name in self.installed(home) if (job := self.read(home, name))]

    def read(self, home: Home, name: str) -> ServiceJob | None:
        try:
            return self.parse(home, files.decode(self.path(name).read_bytes()).replace("\r\n", "\n"))
        except FileNotFoundError:
            return None
        except (OSError, *_PARSE_ERRORS) as error:
            message = f"Cannot make sense of {self.path(name)} ({error}). Delete it, and install the service again."
            raise AgentCommError(message, code="service_unreadable") from None

    def await_stop(self, name: str, stopped: Callable[[], bool]) -> None:
        if not wait_for(stopped, _STOP_SECONDS):
            raise AgentCommError(f"{self.name} has not stopped {name} yet. Try again.", code="service_failed")


def fill(template: str, **fields: str) -> str:
    """Fills in a template from deploy/templates. The caller quotes the fields."""
    text = (resources.files("agent_comm.deploy") / "templates" / template).read_text(encoding="utf-8")
    return string.Template(text).substitute(fields)


def xml(text: object) -> str:
    """Escapes text for XML, in ASCII, so that it survives whatever encoding a shell saves `--print` in."""
    return saxutils.escape(str(text)).encode("ascii", "xmlcharrefreplace").decode()


def call(*words: str) -> str:
    """Runs a manager's program, and returns its output. A failure raises, with what the program said."""
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CALL_SECONDS,
            creationflags=programs.NO_WINDOW,
        )
    except FileNotFoundError:
        raise AgentCommError(f"{words[0]} is not installed.", code="service_failed") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentCommError(f"Cannot run {words[0]}: {error}.", code="service_failed") from None
    if done.returncode:
        said = re.sub(r"\s+", " ", done.stderr or done.stdout).strip(" .") or f"exit status {done.returncode}"
        raise AgentCommError(f"`{shell_line(*words)}` failed: {said}.", code="service_failed")
    return done.stdout


def try_call(*words: str) -> str | None:
    """As `call`, but a failure gives None."""
    try:
        return call(*words)
    except AgentCommError:
        return None


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
