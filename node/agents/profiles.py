"""What kind of participant an agent is, which sets how it is reached."""

from dataclasses import dataclass

MESSAGE_TYPES = ("inform", "reply", "offer", "request")


@dataclass(frozen=True, slots=True)
class Profile:
    woken_by: tuple[str, ...]
    """The types of message that wake it."""
    in_broadcasts: bool
    reads: bool = True
    """If not, `cap:` never picks it, and mail to it gets a warning."""


DEFAULT = "desktop_agent"
BRIDGE = "bridge"
SOURCE = "status_source"
# Only `person add` gives this one, so it is not among PROFILES.
PERSON = "person"
# Nor is this one, which an agent has only while `bridge --acp` answers for it.
WORKER = "worker"
# Nor is this one, which `token create --a2a` gives. The relay reads its mail.
CALLER = "a2a_caller"

PROFILES = {
    DEFAULT: Profile(MESSAGE_TYPES, True),
    # These two wait for their mail by themselves.
    "listener": Profile((), True),
    BRIDGE: Profile((), True),
    SOURCE: Profile((), False, reads=False),
    "approval_surface": Profile(("offer", "request"), False),
}
_ALL = {**PROFILES, PERSON: Profile((), False), WORKER: Profile((), True), CALLER: Profile((), False)}


def of(name: str | None) -> Profile:
    """The profile of this name. The default stands in for a later release's, and for an unregistered agent's."""
    return _ALL.get(name or DEFAULT, PROFILES[DEFAULT])
