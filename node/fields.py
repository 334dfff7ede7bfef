"""The keys of a JSON request as clients really send them: with keys of their own, and with fillers for unset values."""

from collections.abc import Sequence
from typing import Any

from agent_comm.node.errors import quote

# What JSON, Python and JavaScript make of a missing value when it is turned into text
_UNSET_TEXTS = ("null", "None", "undefined")
_MIN_SIMILARITY = 0.75
_MAX_NAMED = 5


def is_blank(value: object) -> bool:
    """Whether a value holds nothing that could be lost."""
    return value in (None, "", [], {}) or value in _UNSET_TEXTS


def unless_filler(value: Any, *meaningful: object) -> Any:
    """None in place of a blank, 0 or false, unless that is one of the field's `meaningful` values."""
    return None if (is_blank(value) or value == 0) and value not in meaningful else value


def as_id(value: Any) -> Any:
    """An id, or None in place of a filler. Many systems number their ids, so a whole number stands for its digits."""
    return str(value) if type(value) is int and value else unless_filler(value)


def squeezed(key: str) -> str:
    """A key in lower case and without separators, so that `replyTo` equals `reply_to`."""
    return "".join(filter(str.isalnum, key.lower()))


def mistyped(key: str, names: Sequence[str]) -> list[str]:
    """The name of which a key is another spelling or a typo, as a list of one or none."""
    import difflib

    word, spellings = squeezed(key), {squeezed(name): name for name in names}
    # A typo keeps a word's first letter or about its length. A client's `toolAction` is no typo of `action`.
    alike = [spelling for spelling in spellings if spelling[0] == word[:1] or abs(len(spelling) - len(word)) <= 1]
    return [spellings[near] for near in difflib.get_close_matches(word, alike, 1, _MIN_SIMILARITY)]


def ignored_warning(taker: str, keys: Sequence[str]) -> str | None:
    if not keys:
        return None
    more = f" and {len(keys) - _MAX_NAMED} more" if len(keys) > _MAX_NAMED else ""
    return f"Ignored what {taker} does not take: {', '.join(map(quote, keys[:_MAX_NAMED]))}{more}."
