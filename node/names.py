"""Checking and normalising the names of agents, nodes and spaces."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from agent_comm.node.errors import InvalidInput, quote

MAX_LENGTH = 64
# The sender of notices. No agent may take the name.
POSTMASTER = "agent-comm"
# The start of a pool's address, and of the name of its queue
POOL = "pool:"
# One slip in a name of three letters stays above this. Names that only share a few letters do not.
_MIN_SIMILARITY = 0.6


def display_name(name: object, what: str = "An agent's name") -> str:
    """The name as its owner wrote it, for display."""
    if not isinstance(name, str):
        raise InvalidInput(f"{what} must be text, not {type(name).__name__}.", code="invalid_name")
    canonical(name, what)
    return unicodedata.normalize("NFKC", name.strip())


def canonical(name: object, what: str = "An agent's name") -> str:
    """The form in which names are stored and compared: letter case, Unicode form and outer spaces do not matter."""
    folded = _fold(name) if isinstance(name, str) and len(name) <= 16 * MAX_LENGTH else None
    if folded is None:
        remedy = f'Use 1 to {MAX_LENGTH} letters, digits, ".", "_" or "-", starting with a letter or digit.'
        raise InvalidInput(f"{what} cannot be {quote(name)}. {remedy}", code="invalid_name")
    return folded


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text.strip()).casefold())


def without_mention(address: str) -> str:
    """`bob` for `@bob`, as people write it in chat. Anything else comes back as it is, less its outer spaces."""
    address = address.strip()
    rest = address[1:].lstrip()
    return rest if address.startswith(("@", "\uff20")) and rest[:1].isalnum() else address


def derive(text: str, fallback: str) -> str:
    """The nearest valid name to a host or folder name."""
    kept = "".join(c if _allowed(c) else "-" for c in fold(text))
    while kept and not kept[0].isalnum():
        kept = kept[1:]
    return kept[:MAX_LENGTH].rstrip("-") or fallback


def suggest(typed: str, known: Iterable[tuple[str, str]]) -> str:
    """A "Did you mean" sentence to add to an error, or empty text. `known` pairs each name with the way to show it."""
    import difflib

    ways: dict[str, dict[str, None]] = {}
    for name, shown in known:
        ways.setdefault(fold(name), {})[shown] = None
    near = difflib.get_close_matches(fold(typed), ways, 3, _MIN_SIMILARITY)
    nearest = [shown for name in near for shown in ways[name]]
    return f" Did you mean {' or '.join(nearest[:5])}?" if nearest else ""


def _allowed(character: str) -> bool:
    # Many scripts write their vowels as marks.
    return character.isalnum() or character in "._-" or unicodedata.category(character) in ("Mn", "Mc")


@lru_cache(maxsize=4096)
def _fold(name: str) -> str | None:
    folded = fold(name)
    valid = 0 < len(folded) <= MAX_LENGTH and folded[0].isalnum() and all(map(_allowed, folded))
    return folded if valid else None
