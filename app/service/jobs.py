"""What a service runs, whichever manager runs it, and the name that keeps it apart from other homes' services."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from agent_comm.hooks import headless
from agent_comm.install import launch
from agent_comm.node import names, validation
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.home import Home, is_default

SERVE = "serve"
BRIDGE = "bridge"

# Paths, so no secrets. Without them a relay could not check the certificate of a hub that a private authority signed.
_INHERITED = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_NOT_INHERITED = re.compile(r"AGENT_COMM_(?!HOME$|PROJECT_ROOT$)\w+")
_PROXY = re.compile(r"(?i)(https?|all|no)_proxy")
# A task of Windows has no variables of its own. It gets those of the account.
_CAN_SET_VARIABLES = sys.platform != "win32"
_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
# XML has no way to write these.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ufffe\uffff]")


@dataclass(frozen=True)
class ServiceJob:
    home: Home
    words: tuple[str, ...]
    """What follows `agent-comm --home DIR`: `serve` and its options, or `bridge AGENT` and its options."""
    folder: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    python: str = sys.executable

    @classmethod
    def from_command(cls, home: Home, command: list[str], folder: str, variables: dict[str, str]) -> "ServiceJob":
        """The reverse of `command`. Raises ValueError for a line that is not ours."""
        words = tuple(command[command.index("--home") + 2 :])
        if not (words[:1] == (SERVE,) or (words[:1] == (BRIDGE,) and words[1:])):
            raise ValueError("it runs neither serve nor bridge")
        return cls(home, words, folder, variables, command[0])

    @property
    def command(self) -> list[str]:
        return [self.python, *launch.program(self.home)[1:], *self.words]

    @property
    def agent(self) -> str | None:
        """A bridge's agent, or None for the relay."""
        return self.words[1] if self.words[0] == BRIDGE else None

    @property
    def is_worker(self) -> bool:
        return headless.is_worker_command(self.words)

    @property
    def name(self) -> str:
        return name(self.home, self.agent)

    @property
    def title(self) -> str:
        return title(self.agent)

    @property
    def description(self) -> str:
        return f"agent-comm {self.title} ({self.home.path})"

    @property
    def log(self) -> Path:
        """The log file, under a manager that keeps no log of its own."""
        return self.home.path / f"{self.name}.log"


def title(agent: str | None) -> str:
    return "relay" if agent is None else f"bridge for {agent}"


def name(home: Home, agent: str | None = None) -> str:
    """The name of a home's relay service, or of an agent's bridge, in plain ASCII, which every manager takes."""
    path = os.path.normcase(os.path.realpath(home.path))
    base = "agent-comm" if is_default(home) else f"agent-comm-{_short_hash(path)}"
    if agent is None:
        return base
    key = names.canonical(names.without_mention(agent).partition("@")[0])
    return f"{base}-bridge-{key if key.isascii() else '_' + _short_hash(key)}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def new(home: Home, words: list[str]) -> ServiceJob:
    """Makes and checks a job. A bridge keeps the current folder and PATH, to find its program as this shell would."""
    launch.check_home(home)
    is_bridge = words[0] == BRIDGE
    variables = {key: os.path.abspath(value) for key in _INHERITED if (value := os.environ.get(key))}
    variables |= {key: value for key, value in _proxies().items() if _can_inherit(value)}
    if is_bridge:
        variables["PATH"] = os.environ.get("PATH", os.defpath)
    job = ServiceJob(home, tuple(words), os.getcwd() if is_bridge else "", variables)
    # The relay's addresses may be written without a scheme.
    if any(_LOGIN_IN_URL.search(word) if is_bridge else "@" in word for word in words):
        raise InvalidInput(
            "A URL here has a user or password in it, and other users can read a service's arguments. Keep secrets in "
            "a file of your own: config.toml for the relay, --token-file or --env-file for a bridge."
        )
    for text in (*job.command, job.folder, *variables.values()):
        if _UNWRITABLE.search(validation.text(text, "A service's path or argument")):
            raise InvalidInput(f"A service cannot hold the control character in {quote(text)}. Take it out.")
    return job


def _proxies() -> dict[str, str]:
    """This shell's proxy variables, without which a service might reach nobody."""
    return {key: value.strip() for key, value in sorted(os.environ.items()) if value.strip() and _PROXY.fullmatch(key)}


def _can_inherit(proxy: str) -> bool:
    """A password is left out, since other users can read a service's file."""
    return _CAN_SET_VARIABLES and "@" not in proxy


def environment_warning() -> str | None:
    """A warning about variables that are set in this shell, and will not be in the service."""
    found = sorted(key for key, value in os.environ.items() if value and _NOT_INHERITED.fullmatch(key))
    proxies = [key for key, value in _proxies().items() if not _can_inherit(value)]
    remedies = {
        "Use config.toml, or a bridge's --env-file.": found,
        "If it needs that proxy, give it the variable as docs/guides/proxies.md says.": proxies,
    }
    lacks = "A service does not get this shell's"
    return " ".join(f"{lacks} {', '.join(keys)}. {remedy}" for remedy, keys in remedies.items() if keys) or None
