"""The coding agent that a worker runs, as the device's owner fixed it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import Json


@dataclass(frozen=True, slots=True)
class Program:
    words: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)
    """The whole environment of the agent's process. It may hold keys."""
    name: str
    """What messages call it, such as `claude`."""
    install_hint: str
    """A sentence that says how to get the program."""
    login_hint: str
    """A sentence that says how to log in to it."""
    modes: tuple[str, ...] = ()
    """The first of these that the agent offers is set on each session. One that offers none is not used."""
    meta: Json = field(default_factory=dict)
    """Sent as `_meta` when a session is opened."""
    takes_links: bool = True
    """Whether a prompt has links to its files, as well as their paths in its text."""
    resumes_lost_sessions: bool = False
    """Whether it claims to resume a session whose files are gone, so that only its list of sessions can tell."""
    login_prompt: str = ""
    """What it prints if it waits for someone to log in, instead of saying through ACP that it needs a log-in."""
