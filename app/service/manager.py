"""What each system's service manager must be able to do, and what they have in common."""

import re
import string
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from xml.sax import saxutils

from agent_comm.node import files
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, shell_line
from agent_comm.service import jobs
from agent_comm.service.jobs import Job

# systemctl waits until the service is ready, for as long as the unit allows.
_CALL_SECONDS = 330
_STOP_SECONDS = 30.0
LOG_LINES = 8


class Manager(ABC):
    name: str
    suffix: str
    encoding = "utf-8"
    waits_until_ready = False

    @abstractmethod
    def folder(self) -> Path:
        """Where the services' files are."""

    @abstractmethod
    def render(self, job: Job) -> str: ...

    @abstractmethod
    def parse(self, home: Home, text: str) -> Job:
        """The reverse of `render`. Raises ValueError."""

    @abstractmethod
    def probe(self) -> None:
        """Raises if this manager cannot be used here."""

    @abstractmethod
    def start(self, name: str) -> None:
        """From its file as it is now, in place of any process that it has, and at every log-in from now on."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Stops it, and deletes its file."""

    @abstractmethod
    def how_to_stop(self, name: str) -> str:
        """What a person types to stop it until the next `start`."""

    @abstractmethod
    def pid(self, name: str) -> int | None: ...

    def starts_by_itself(self, name: str) -> bool:
        return True

    def caveat(self) -> str | None:
        """What may keep a service from running when its owner expects it to."""
        return None

    def log(self, job: Job) -> str:
        """The file, or the command that shows it."""
        return str(job.log)

    def last_words(self, job: Job) -> str:
        try:
            with job.log.open("rb") as file:
                file.seek(max(job.log.stat().st_size - 4096, 0))
                return "\n".join(file.read().decode(errors="replace").splitlines()[-LOG_LINES:])
        except OSError:
            return ""

    def unavailable(self) -> str | None:
        try:
            self.probe()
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

    def read(self, home: Home, name: str) -> Job | None:
        try:
            return self.parse(home, files.decode(self.path(name).read_bytes()).replace("\r\n", "\n"))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError) as error:
            raise AgentCommError(
                f"Cannot make sense of {self.path(name)} ({error}). Delete it, and install the service again.",
                code="service_unreadable",
            ) from None

    def await_stop(self, name: str, stopped: Callable[[], bool]) -> None:
        if not wait_for(stopped, _STOP_SECONDS):
            raise AgentCommError(f"{self.name} has not stopped {name} yet. Try again.", code="service_failed")


def fill(template: str, **fields: str) -> str:
    """The fields are quoted already."""
    text = (resources.files("agent_comm.deploy") / "templates" / template).read_text(encoding="utf-8")
    return string.Template(text).substitute(fields)


def xml(text: object) -> str:
    """In ASCII, so that it survives whatever encoding a shell saves `--print` in."""
    return saxutils.escape(str(text)).encode("ascii", "xmlcharrefreplace").decode()


def call(*words: str) -> str:
    """A manager's own program. Its output, or an error with what it said."""
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_CALL_SECONDS
        )
    except FileNotFoundError:
        raise AgentCommError(f"{words[0]} is not installed.", code="service_failed") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentCommError(f"Cannot run {words[0]}: {error}.", code="service_failed") from None
    if done.returncode:
        said = re.sub(r"\s+", " ", done.stderr or done.stdout).strip(" .") or f"exit status {done.returncode}"
        raise AgentCommError(f"`{shell_line(*words)}` failed: {said}.", code="service_failed")
    return done.stdout


def ask(*words: str) -> str | None:
    """For a question to which a failure is an answer."""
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
