"""A question's choices: checking those that a sender gives, and finding the one that an answer means."""

import json

from agent_comm.crypto.encoding import dumps
from agent_comm.node import names, validation
from agent_comm.node.errors import InvalidInput, quote

MAX_CHOICES = 12
MAX_CHARACTERS = 200


def stored(given: object) -> str | None:
    """The choices as they are stored, or None if there are none."""
    if given is None or given == "" or given == [] or given == ():
        return None
    if not isinstance(given, list | tuple):
        raise InvalidInput(f'The choices must be a list, such as ["yes", "no"], not {quote(given)}.')
    if len(given) > MAX_CHOICES:
        raise InvalidInput(f"A question has at most {MAX_CHOICES} choices. Offer fewer.", code="limit_exceeded")
    checked: dict[str, str] = {}
    for each in given:
        choice = validation.label(str(each) if type(each) in (int, float) else each, "A choice", MAX_CHARACTERS)
        if (key := _comparable(choice)) in checked:
            raise InvalidInput(f"The choice {quote(choice)} is given twice. Give each once.")
        checked[key] = choice
    return dumps(list(checked.values()))


def read(text: str | None) -> list[str]:
    return list(json.loads(text)) if text else []


def lines(choices: list[str]) -> list[str]:
    """A line for each choice, with its number if it can be picked by that."""
    numbered = _are_numbered(choices)
    return [f"Choice{f' {n}' * numbered}: {' '.join(text.splitlines())}" for n, text in enumerate(choices, 1)]


def _are_numbered(choices: list[str]) -> bool:
    """Whether a choice may be picked by its place. Not if one starts with a digit, since "2" could then mean either."""
    return not any(choice[0].isdigit() for choice in choices)


def meant(choices: list[str], answer: str, *, by_number: bool = True) -> str:
    """The choice that an answer names, in any case of letters or by its number. Other text stays as it is."""
    numbered = choices if by_number and _are_numbered(choices) else []
    known = {str(number): choice for number, choice in enumerate(numbered, 1)}
    known |= {_comparable(choice): choice for choice in choices}
    return known.get(_comparable(answer), answer)


def _comparable(text: str) -> str:
    return " ".join(names.fold(text).split())
