"""Hypotheses in Markdown. A CommonMark parser finds the blocks, so fences and wrapping mean what they show."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock

from agent_comm.crypto.encoding import Json
from agent_comm.node.settings import MIB
from agent_comm.node.state import fields, verdicts
from agent_comm.node.state.folder import Folder
from agent_comm.node.state.queries import damaged

_MOST_BYTES = 2 * MIB
# No-break spaces come with text that was copied from a web page, and to Markdown they are letters.
_SPACES = str.maketrans("\u00a0\u2007\u202f\u3000", "    ")

_HEADING = re.compile(
    r"""[*_`]* (?P<id> H (?:[-‐‑–][A-Z0-9]+){0,6}? [-‐‑–]? \d+ (?:\.\d+)* [a-z]? ) [*_`]*
    (?: \s?[:：] | \s[-–—]+\s | [–—] | \.\s | $ | (?P<bare>\s) ) (?:[*_]{2}\s)? (?P<title>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
_FIELD = re.compile(
    r"""(?:\[[ x]\]\s)? (?:
        (?P<mark> \*{1,3} | _{1,3} ) (?P<bold> (?:test|prediction|status) (?![^\W_]) [^*]{0,200}? ) (?P=mark)
        (?P<aside> \s?\([^()]{0,200}\) (?=\s?[:：]) )? (?P<colon> \s?[:：] | \s[-–—]\s )?
      | (?P<plain> (?:test|prediction|status) (?:\s?\([^()]{0,200}\))? ) \s?[:：]
    ) (?P<value>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
# A name up to its colon, where a colon in brackets or in a time does not count
_NAME = re.compile(r"((?:\([^()]*\)|\d:\d|[^:：])*+)[:：]?(.*)")
_KIND = re.compile(r"(test|prediction)\s?(?:\(.*\))?$|(status)(?! quo| code)", re.IGNORECASE)


@dataclass
class _Hypothesis:
    id: str
    title: str
    level: int
    found: dict[str, list[tuple[str, str]]] = field(
        default_factory=lambda: {"test": [], "prediction": [], "status": []}
    )

    def to_dict(self) -> Json:
        statuses = self.found["status"]
        context, status = statuses[-1] if statuses else (None, None)
        return {
            "id": fields.text(self.id),
            "title": fields.text(self.title),
            **{
                kind: fields.text(self.found[kind][0][1]) if self.found[kind] else None
                for kind in ("test", "prediction")
            },
            "status_history_count": len(statuses),
            "latest_status_context": context,
            "latest_status": fields.text(status),
            "latest_status_label": verdicts.label(fields.text(status) or "") if statuses else verdicts.UNTESTED,
        }


def read(folder: Folder, name: str) -> Json:
    text = folder.text(name, _MOST_BYTES)
    if "\0" in text:
        raise damaged(name, "it is not text")
    hypotheses = [hypothesis.to_dict() for hypothesis in _parse(text.translate(_SPACES))]
    counts = Counter(hypothesis["latest_status_label"] for hypothesis in hypotheses)
    found = {"hypotheses": hypotheses, "counts": dict(counts), "total": len(hypotheses)}
    return found if hypotheses else found | {"warning": f'{name} has no heading such as "## H-1: title".'}


def _parse(text: str) -> list[_Hypothesis]:
    hypotheses: list[_Hypothesis] = []
    current: _Hypothesis | None = None
    attending = False
    for level, words in _blocks(text):
        if not level:
            if current and attending and (found := _field(words)):
                current.found[found[0]].append(found[1:])
            continue
        heading = _HEADING.fullmatch(words)
        # "H2 results" is an ordinary heading, and so is "H-1 notes" beside H-1 itself.
        if heading and not (
            heading["bare"] and ("-" not in heading["id"] or (current and current.id == heading["id"]))
        ):
            current, attending = _Hypothesis(heading["id"], _title(words, heading["title"]), level), True
            hypotheses.append(current)
        elif current and level > current.level:
            attending = bool(re.search(r"\b(status|results?|updates?|history|log|tests?|day \d+)\b", words, re.I))
        else:
            current = None
    return hypotheses


def _title(heading: str, title: str) -> str:
    wholly_bold = heading.startswith("**") and heading.count("**") == 2
    return title.removesuffix("**").strip() if wholly_bold else title.strip()


def _field(words: str) -> tuple[str, str, str] | None:
    """Its kind, its name as written, and its value."""
    match = _FIELD.fullmatch(words)
    named = match and _NAME.fullmatch(match["bold"] or match["plain"])
    if not (match and named):
        return None
    name = (named[1].strip() + (match["aside"] or "")).strip()
    kind = _KIND.match(name)
    if kind is None:
        return None
    # What follows a colon inside the bold belongs to the value.
    value = f"{named[2]}{match['colon'] or ''}{match['value']}" if named[2].strip() else match["value"]
    return (kind[1] or kind[2]).lower(), name, value.strip()


def _blocks(text: str) -> Iterator[tuple[int, str]]:
    """Headings with their level, and bullets and paragraphs with level 0, each on one line. Quotations are left out."""
    quoted = 0
    waiting: tuple[int, str] | None = None
    for opening, token in pairwise(_parser().parse(text)):
        quoted += {"blockquote_open": 1, "blockquote_close": -1}.get(opening.type, 0)
        if token.type != "inline" or quoted:
            continue
        if opening.type == "heading_open":
            parts = [(int(opening.tag[1]), " ".join(token.content.split()))]
        else:
            # Fields that are written without bullets, one a line, make a single paragraph.
            lines = re.split(r"\n[ \t]*(?:[•–]\s*|(?=\*\*(?i:test|prediction|status)\b))", token.content)
            parts = [(0, " ".join(line.lstrip("•–").split())) for line in lines]
        for level, words in parts:
            if waiting:
                # A field with nothing after its colon has its value in the block below it.
                below = not level and token.level > waiting[0] and not _field(words)
                yield 0, f"{waiting[1]} {words}" if below else waiting[1]
                waiting = None
            if not level and (found := _field(words)) and not found[2]:
                waiting = token.level - 1, words
            else:
                yield level, words
    if waiting:
        yield 0, waiting[1]


def _comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Of HTML, only a comment hides what is in it."""
    opens = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return opens and rules_block.html_block(state, start, end, silent)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").disable(["inline", "reference"])
    parser.block.ruler.at("html_block", _comment, {"alt": ["paragraph", "blockquote"]})
    # Its rules are compiled on first use, which is not safe between threads.
    parser.parse("text")
    return parser
