"""The short code that a person reads out in place of a token, such as `7-maple-otter`."""

import difflib
import re
import secrets
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_comm.crypto import invitations
from agent_comm.crypto.code_words import FIRST, SECOND
from agent_comm.crypto.errors import Refused

NUMBERS = range(1, 1000)
EXAMPLE = "7-maple-otter"

_PART = re.compile(r"\d+|[^\W\d_]+")
# What is copied along with a code from the line that `setup` or `invite` printed
_LEAD_IN = ("agent", "comm", "setup", "join", "code")
_MAX_CHARACTERS = 100


@dataclass(frozen=True)
class Code:
    number: int
    """Public: it picks the inviter."""
    words: tuple[str, str] = field(repr=False)
    """The secret."""

    @property
    def text(self) -> str:
        return "-".join((str(self.number), *self.words))

    @classmethod
    def draw(cls, taken: Sequence[int] = ()) -> "Code":
        number = secrets.choice([number for number in NUMBERS if number not in taken])
        return cls(number, (secrets.choice(FIRST), secrets.choice(SECOND)))

    @classmethod
    def parse(cls, text: str) -> "Code":
        """Reads a code as people type it. Whatever cannot be one is refused here, where it costs no guess."""
        parts = _parts(text)
        if not (parts and parts[0].isdecimal() and int(parts[0]) in NUMBERS):
            raise _mistyped(f"A code begins with a number from 1 to {NUMBERS[-1]}, in digits, as in {EXAMPLE}.")
        words = _separate(parts[1]) if len(parts) == 2 else parts[1:]
        if len(words) != 2:
            raise _mistyped(f"A code is a number and two words, as in {EXAMPLE}.")
        if words[0] in SECOND or words[1] in FIRST:
            words.reverse()
        for word, listed in zip(words, (FIRST, SECOND), strict=True):
            if word not in FIRST + SECOND:
                nearest = " or ".join(difflib.get_close_matches(word, listed, 3, 0.65))
                raise _mistyped(f'No code has the word "{word}".' + f" Did you mean {nearest}?" * bool(nearest))
        if words[0] not in FIRST or words[1] not in SECOND:
            raise _mistyped(f'No code has both "{words[0]}" and "{words[1]}".')
        return cls(int(parts[0]), (words[0], words[1]))


def read(text: str) -> Code | invitations.Invitation:
    """Reads what the inviter gave, which is a code or a token."""
    if invitations.is_token(text):
        return invitations.Invitation.parse(text)
    parts = _parts(text) if len(text) <= _MAX_CHARACTERS else []
    if (parts and parts[0].isdecimal()) or any(part in FIRST + SECOND for part in parts):
        return Code.parse(text)
    raise Refused(
        f'That is not an invitation: a code is like {EXAMPLE}, and a token starts with "{invitations.PREFIX}". Get one '
        "on a device that is in the mesh: agent-comm invite --code",
        code=invitations.MISTYPED,
    )


def _parts(text: str) -> list[str]:
    """The numbers and words, without case, accents, invisible characters or punctuation."""
    letters = unicodedata.normalize("NFKD", text[:_MAX_CHARACTERS].casefold())
    parts = _PART.findall("".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf")))
    while parts and parts[0] in _LEAD_IN:
        del parts[0]
    return parts


def _separate(joined: str) -> list[str]:
    """Splits two words that were typed with nothing between them."""
    first = next((word for word in FIRST if joined.startswith(word) and joined != word), None)
    return [first, joined.removeprefix(first)] if first else [joined]


def _mistyped(cause: str) -> Refused:
    return Refused(f"{cause} Nothing was sent, so check the code and give it again.", code=invitations.MISTYPED)
