"""The artifact that a handoff carries."""

import textwrap

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.errors import InvalidInput, quote

LISTS = ("assumptions", "decisions", "open_questions", "dead_ends", "target_files", "risks")
FIELDS = ("objective", "deliverable", "context", *LISTS, "next_action", "proof_bar")
# What the work is judged by, which its owner therefore cannot change
TERMS = ("objective", "deliverable", "proof_bar")
# What was decided or tried stays true, so an update adds to these. It replaces any other field.
GROWING = ("decisions", "dead_ends")

# A whole baton fits into one tool result.
MAX_CHARACTERS = 16_000
# Text longer than this is too much for a baton however much of it is markup, and is not worth parsing.
MAX_SOURCE_CHARACTERS = 16 * MAX_CHARACTERS

_BY_LETTERS = {name.replace("_", "").removesuffix("s"): name for name in FIELDS}


def field_named(label: str) -> str | None:
    """The field that a label names, if any. `Open questions:`, `open-questions` and `openQuestions` are the same."""
    return _BY_LETTERS.get("".join(filter(str.isalpha, label)).lower().removesuffix("s"))


def checked(given: object) -> Json:
    """Checks a baton, or some of its fields, as an agent gives it. An empty value clears its field."""
    found: Json = {}
    for label, value in ({} if given in (None, "") else validation.json_object(given, "The baton", 8)[0]).items():
        if (name := field_named(label)) is None:
            raise InvalidInput(f"A baton has no field {quote(label)}. Its fields are: {', '.join(FIELDS)}.")
        if name in found:
            raise InvalidInput(f"The baton gives {name} twice. Keep one.")
        if value is not None:
            given_parts = value if isinstance(value, list | tuple) else [value]
            texts = [with_lf(validation.text(part, f"The baton's {name}")).strip() for part in given_parts]
            entries = _entries(texts[0]) if name in LISTS and isinstance(value, str) else list(filter(None, texts))
            found[name] = entries if name in LISTS else "\n".join(texts)
    return within_limit(found)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _entries(text: str) -> list[str]:
    """The entries of a list field that is given as one text: one for each bullet, or else for each line."""
    # The parser is slow to load, and most batons have real lists.
    from agent_comm.node import markdown

    if len(text) > MAX_SOURCE_CHARACTERS:
        raise too_long(len(text))
    lines = text.split("\n")
    blocks = [block for block in markdown.blocks(text, markdown.BULLET.match) if block.kind != "rule"]
    is_bulleted = any(block.opens_item for block in blocks)
    entries: list[str] = []
    for block in blocks:
        own = [line.strip() for line in lines[block.start : block.end] if line.strip()]
        if block.opens_item:
            bullet = markdown.BULLET.match(own[0])
            entries.append(("\n" if block.kind == "fence" else " ").join(own)[bullet.end() if bullet else 0 :])
        elif block.kind == "fence":
            code = textwrap.dedent("\n".join(lines[block.start : block.end]))
            entries.append(f"{entries.pop()}\n{code}" if entries else code)
        elif block.depth and entries:
            entries[-1] += " " + " ".join(own)
        else:
            entries += [" ".join(own)] if is_bulleted else own
    return entries


def within_limit(baton: Json) -> Json:
    if baton and (size := len(dumps(baton))) > MAX_CHARACTERS:
        raise too_long(size)
    return baton


def too_long(size: int) -> InvalidInput:
    cause = f"The baton would have {size:,} characters; the limit is {MAX_CHARACTERS:,}."
    return InvalidInput(f"{cause} Name a file for the rest.", code="limit_exceeded")


def merged(baton: Json, changes: Json) -> Json:
    grown = {name: list(dict.fromkeys(baton.get(name, []) + changes[name])) for name in GROWING if name in changes}
    whole = baton | changes | grown
    return {name: whole[name] for name in FIELDS if whole.get(name)}
