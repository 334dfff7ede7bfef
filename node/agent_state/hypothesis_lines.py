"""What one heading, bullet or row of a hypotheses file is: a hypothesis's title, one of its fields, or neither."""

import re
from typing import NamedTuple

from agent_comm.node import markdown
from agent_comm.node.markdown import Block

STATUS = "status"
# A field such as "Verdict" or "Status history", which may give the status or may only comment on it
RESULT = "result"

_ID = r"H (?:[-‐‑–][A-Z0-9]+){0,6}? [-‐‑–]? \d+ (?:\.\d+)* [a-z]?"
_TITLE = re.compile(
    rf"""[*_`]* (?P<id> {_ID} ) [*_`]*
    (?: \s?[:：] | \s[-–—]+\s | [–—] | \.\s | $ | (?P<bare>\s) ) (?:[*_]{{2}}\s)? (?P<title>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
# "Hypothesis H-1", "[H-1]", "(H-1)", "[H-1](link)" and "H-1)"
_DRESSED_ID = re.compile(
    rf"^([*_]*) (?:hypothesis:?\s)? [\[(]? ({_ID}) \b (?: \]\([^()]*\) | [\])] )?", re.IGNORECASE | re.VERBOSE
)
_ANY_ID = re.compile(rf"[\W_]* (?: (?:hypothesis:?\s)? ({_ID}) | hypothesis\s\#?\d+ ) \b", re.IGNORECASE | re.VERBOSE)

_NAMES = r"""(?:(?:current|latest|final|overall)\s)?
    (?: test | prediction | status | verdict | results? | outcome | conclusion | updates? | history )"""
_FIELD = re.compile(
    rf"""(?:
        (?P<mark> \*{{1,3}} | _{{1,3}} | ` ) (?P<bold> {_NAMES} (?![^\W_]) [^*]{{0,200}}? ) (?P=mark)
        (?P<aside> \s?\([^()]{{0,200}}\) (?=\s?[:：]) )? (?P<colon> \s?[:：] | \s[-–—]\s )?
      | (?P<plain> {_NAMES} (?:\s(?:updates?|history|log))? (?:\s?\([^()]{{0,200}}\))? ) (?: \s?[:：] | \s[-–—]\s )
    ) (?P<value>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
# A name up to its colon, where a colon in brackets or in a time does not count
_NAME = re.compile(r"((?:\([^()]*\)|\d:\d|[^:：])*+)[:：]?(.*)")
_KIND = re.compile(
    r"""(?:(?:current|latest|final|overall)\s)? (?:
        (?P<test>test) \s?(?:\(.*\))?$ | (?P<prediction>prediction) \s?(?:\(.*\))?$
      | (?P<status>status) (?!\ quo|\ code)
      | (?P<result> verdict | results? | outcome | conclusion | updates? | history ) \s?(?:\(.*\))?$ )""",
    re.IGNORECASE | re.VERBOSE,
)
_HISTORY = re.compile(r"status (?:updates|history|log)\b", re.IGNORECASE)


class Title(NamedTuple):
    id: str
    text: str
    is_bare: bool
    """Whether only a space parts the id from the text, as in an ordinary heading such as "H2 results"."""
    is_plain: bool
    """Whether it is a heading that starts with its id. Any other form may be a mere mention of a hypothesis."""

    @property
    def key(self) -> str:
        return _key(self.id)


class Field(NamedTuple):
    kind: str
    name: str
    """As it was written, such as "Status (Day 3)"."""
    value: str


def _key(id: str) -> str:
    return re.sub(r"[-‐‑–]", "", id).upper()


def title(block: Block) -> Title | None:
    """The hypothesis that a heading, a bold line or a bullet names at its start."""
    if not (block.kind == "heading" or block.bold or (block.kind == "paragraph" and block.opens_item)):
        return None
    words = block.bold or block.words
    plain = _TITLE.fullmatch(words)
    if not (match := plain or _TITLE.fullmatch(_DRESSED_ID.sub(r"\1\2", markdown.without_marks(words)))):
        return None
    is_wholly_bold = match.string.startswith("**") and words.count("**") == 2
    text = match["title"].removesuffix("**") if is_wholly_bold else match["title"]
    return Title(match["id"], text.strip(), bool(match["bare"]), bool(plain) and block.kind == "heading")


def mentioned(block: Block) -> str | None:
    """The key of the hypothesis with whose id or number a block starts, in whatever form."""
    match = _ANY_ID.match(markdown.without_marks(block.words))
    if match is None:
        return None
    id = match[1] or "H" + re.sub(r"\D", "", match[0])
    # "H2 results" is an ordinary heading, and "H-2 agrees" a sentence.
    runs_on = re.match(r"[*_`]* \w", match.string[match.end() :]) and not block.cells
    return None if runs_on and not (block.level and (not match[1] or not id.isalnum())) else _key(id)


def field(block: Block) -> Field | None:
    """The field that a block gives: `**Status (Day 3)**: confirmed`, a heading "Status", or a row of two cells."""
    if block.kind == "paragraph":
        return _field(block.words)
    if block.kind == "row" and len(block.cells) == 2:
        return _field(f"{block.cells[0].rstrip(':')}: {block.cells[1]}")
    found = (_field(block.words) or _field(f"{block.words}:")) if block.kind == "heading" else None
    return found._replace(kind=RESULT) if found and _HISTORY.match(found.name) else found


def starts_field(line: str) -> bool:
    """Whether a line is a field's own, and not the wrapped rest of the line above."""
    found = None if line[:1].islower() else _field(line)
    return found is not None and (found.kind != RESULT or not line.startswith(("Result", "Update")))


def _field(words: str) -> Field | None:
    match = _FIELD.fullmatch(markdown.without_marks(words))
    named = match and _NAME.fullmatch(match["bold"] or match["plain"])
    if not (match and named):
        return None
    name = (named[1].strip() + (match["aside"] or "")).strip()
    if (kind := _KIND.match(name)) is None:
        return None
    # What follows a colon inside the bold belongs to the value.
    value = f"{named[2]}{match['colon'] or ''}{match['value']}" if named[2].strip() else match["value"]
    return Field(str(kind.lastgroup), name, value.strip())
