"""The blocks of a Markdown file that a person or a model wrote, as a CommonMark parser finds them.

A reader gets each block's text as it was written, so nothing here parses inline markup.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

Kind = Literal["heading", "paragraph", "row", "quote", "fence", "indented", "comment", "rule"]

# The bullets that come with text from a word processor, which Markdown does not know
_PASTED_BULLET = re.compile(r"[•◦▪]\s*|–(?:\s+|(?=\*))")
BULLET = re.compile(rf"(?:[-*+]|\d{{1,9}}[.)])\s+|{_PASTED_BULLET.pattern}")

_MAX_WARNINGS = 5
_KINDS: dict[str, Kind] = {
    "heading_open": "heading",
    "paragraph_open": "paragraph",
    "tr_open": "row",
    "blockquote_open": "quote",
    "fence": "fence",
    "code_block": "indented",
    "html_block": "comment",
    "hr": "rule",
}
# No-break spaces come with text that was copied from a web page, and to Markdown they are letters.
_SPACES = str.maketrans("\u00a0\u2007\u202f\u3000", "    ")
_LINE_START = re.compile(r"(?:^|(?<=\r))[-*+#>\d.) \t\u00a0\u2007\u202f\u3000]+", re.MULTILINE)
# A file that was saved from a terminal has its colours.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Emoji (also as :name: and keycap), a checkbox, a section's number. Emphasis and brackets may belong to what follows.
_MARKS = re.compile(r"(?:\[[ xX]\]|:[\w+-]{1,40}:|\d+(?:\.\d+)*(?:[.)]|\s|\ufe0f?\u20e3)|[^\w*`~|\[(\"']|ℹ)*+")
_BOLD = re.compile(r"(\*\*|__)((?:(?!\1).)+)\1:?")


@dataclass(frozen=True)
class Block:
    """A block that holds no other. A quotation counts as one, and so does each row of a table."""

    kind: Kind
    text: str
    start: int
    end: int
    """It is `lines[start:end]` of the source."""
    depth: int = 0
    """How many lists it is in."""
    opens_item: bool = False
    level: int = 0
    """A heading's, from 1 to 6."""
    cells: tuple[str, ...] = ()

    @property
    def words(self) -> str:
        """Its text on one line."""
        return " ".join(self.text.split())

    @property
    def is_underlined(self) -> bool:
        return self.kind == "heading" and self.end - self.start > 1

    @property
    def is_table_head(self) -> bool:
        return self.kind == "row" and self.end - self.start > 1

    @property
    def bold(self) -> str | None:
        """The words of a paragraph that is bold from end to end, which people use as a heading."""
        match = _BOLD.fullmatch(self.words) if self.kind == "paragraph" else None
        return match[2] if match else None


class Doubt(NamedTuple):
    """What looks like an entry, and was not read as one."""

    start: int
    why: str
    """The rest of a sentence that begins "Line 7"."""


def blocks(text: str, is_label: Callable[[str], object] = lambda _: False) -> list[Block]:
    """The blocks in order. A line that `is_label` starts one, since people put no blank line between `Name: value`s."""
    text = _LINE_START.sub(lambda start: start[0].translate(_SPACES), _COLOUR.sub("", text))
    return list(_leaves(iter(_parser().parse(text, {"is_label": is_label}))))


def _leaves(tokens: Iterator[Token]) -> Iterator[Block]:
    depth, opens_item, in_head = 0, False, False
    for token in tokens:
        if token.type.startswith("thead"):
            in_head = token.nesting > 0
        if token.type.startswith("list_item"):
            depth, opens_item = depth + token.nesting, token.nesting > 0
        if (kind := _KINDS.get(token.type)) is None or token.map is None:
            continue
        texts = _texts_inside(token, tokens) if token.nesting else [token.content]
        text, (start, end) = " ".join(texts), token.map
        # The dashes below a table's head belong to it.
        end += in_head
        level, cells = int(token.tag[1]) if kind == "heading" else 0, tuple(texts) if kind == "row" else ()
        if kind == "paragraph" and not opens_item and (bullet := _PASTED_BULLET.match(text)):
            yield Block(kind, text[bullet.end() :], start, end, depth + 1, True)
        else:
            yield Block(kind, text, start, end, depth, opens_item, level, cells)
        opens_item = False


def _texts_inside(opening: Token, tokens: Iterator[Token]) -> list[str]:
    """Takes the tokens up to the one that closes `opening`, and returns their texts."""
    texts = []
    while (token := next(tokens)).level > opening.level:
        if token.type == "inline":
            texts.append(token.content)
    return texts


def without_marks(words: str) -> str:
    """The words without the emoji, checkbox or number that decorates their start."""
    return _MARKS.sub("", words, count=1)


def warning(doubts: Iterable[Doubt]) -> str | None:
    """One warning for what was not understood. It gives lines by number, since its reader may have no right to them."""
    lines = [f"Line {start + 1} {why}." for start, why in sorted(set(doubts))]
    more = [f"And {len(lines) - _MAX_WARNINGS:,} more."] if len(lines) > _MAX_WARNINGS else []
    return " ".join(lines[:_MAX_WARNINGS] + more) or None


def _line_at(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _label(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Ends the block above a label or a pasted bullet. It makes no block itself, so the line starts a paragraph."""
    line = _line_at(state, start)
    return silent and bool(_PASTED_BULLET.match(line) or state.env["is_label"](line))


def _comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The parser's rule for HTML blocks, narrowed to comments, since only those hide what is in them."""
    return _line_at(state, start).startswith("<!--") and rules_block.html_block(state, start, end, silent)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("table").disable(["inline", "reference"])
    parser.block.ruler.at("html_block", _comment, {"alt": ["paragraph", "blockquote"]})
    parser.block.ruler.before("paragraph", "label", _label, {"alt": ["paragraph", "blockquote"]})
    # Its rules are compiled on first use, which is not safe between threads.
    parser.parse("text")
    return parser
