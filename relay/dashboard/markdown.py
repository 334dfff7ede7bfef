"""Markdown as a small JSON tree, from which page/markdown.js builds elements. No markup ever reaches the page.

A node is text, or a list of a kind, its attributes and its children: `["a", {"href": "https://…"}, "the docs"]`.
Nothing that was written is hidden. HTML, entities, images and link definitions stay the text that they are, and text
that is too costly to parse comes whole, as one `plain` node.
"""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from agent_comm.crypto.encoding import Json

Node = str | list[Any]

MAX_CHARACTERS = 100_000
MAX_DEPTH = 24
_MAX_TOKENS = 30_000
# A text may take this much of the processor, and a little more for each character.
_SECONDS = 0.05
_SECONDS_A_CHARACTER = 5e-6
# Once the messages of one view have taken this much, the rest come unparsed.
_SECONDS_A_VIEW = 1.0

_LINK = re.compile(r"(https?://|mailto:)\S", re.IGNORECASE)
_BARE_URL = re.compile(r"""(https?://(?:\([^\s<>()]{0,200}\)|[^\s<>"'`()]){1,2000})(?<![.,;:!?\]*])""")
_CELL_BORDER = re.compile(r"(?<!\\)\|")


class _TooCostly(Exception):
    pass


class _Parser(MarkdownIt):
    """Keeps each URL as it was written, and makes links only of those that a browser opens harmlessly."""

    def validateLink(self, url: str) -> bool:
        return bool(_LINK.match(url))

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _check_cost(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that matches nothing. It runs first at each step, so it can end the parsing."""
    if state.level > MAX_DEPTH or len(state.tokens) > _MAX_TOKENS or time.thread_time() > state.env["deadline"]:
        raise _TooCostly
    return False


# Past its own limit on nesting the parser drops text, so that limit lies beyond ours.
_PARSER = _Parser("js-default", {"maxNesting": 4 * MAX_DEPTH}).disable(["entity", "reference"])
_PARSER.block.ruler.before("table", "cost", _check_cost, {"alt": ["paragraph", "blockquote"]})
_PARSER.inline.ruler.before("text", "cost", _check_cost)


def parse_bodies(messages: Sequence[Json]) -> None:
    """Replaces each message's `body` by its tree. They are given oldest first, and the newest are parsed first."""
    deadline = time.thread_time() + _SECONDS_A_VIEW
    for message in reversed(messages):
        message["body"] = (tree if time.thread_time() < deadline else _plain)(message["body"])


def tree(text: str) -> list[Node]:
    """The blocks of a text."""
    # The parser would take a lone carriage return for a line break, which a shell does not.
    source = text.replace("\r\n", "\n").replace("\r", "\N{SYMBOL FOR CARRIAGE RETURN}")
    try:
        if len(source) > MAX_CHARACTERS:
            raise _TooCostly
        deadline = time.thread_time() + _SECONDS + _SECONDS_A_CHARACTER * len(source)
        return _nest(_PARSER.parse(source, {"deadline": deadline}), source.split("\n"))
    except _TooCostly:
        return _plain(text)


def _plain(text: str) -> list[Node]:
    """A text as one block that is not parsed."""
    return [["plain", {}, text.replace("\r\n", "\n")]]


def _nest(blocks: Sequence[Token], lines: list[str]) -> list[Node]:
    root: list[Any] = ["root", {}]
    path = [root]
    for count, token in enumerate(_flatten(blocks, lines)):
        if len(path) > MAX_DEPTH or count > _MAX_TOKENS:
            raise _TooCostly
        if token.markup == "__":
            # Among programmers this is `__init__`, and not bold.
            path[-1].append(token.markup)
        elif token.nesting > 0:
            path[-1].append(opened := [token.tag, _attributes(token)])
            path.append(opened)
        elif token.nesting < 0:
            path.pop()
        else:
            path[-1] += _leaves(token, in_link=any(node[0] == "a" for node in path))
    return root[2:]


def _flatten(blocks: Sequence[Token], lines: list[str]) -> Iterator[Token]:
    """Block and inline tokens in one sequence. A table that would lose cells is given as a block of code."""
    tokens = iter(blocks)
    for token in tokens:
        if token.type == "table_open" and token.map and _loses_cells(rows := lines[slice(*token.map)]):
            next(each for each in tokens if each.type == "table_close")
            yield Token("code_block", "code", 0, content="\n".join(rows))
        elif token.type == "inline":
            yield from token.children or ()
        elif not token.hidden:
            yield token


def _loses_cells(rows: list[str]) -> bool:
    """Whether a row has more cells than the table has columns, which its second line sets."""
    counts = [len(_CELL_BORDER.split(row.lstrip("> \t").rstrip().removeprefix("|").removesuffix("|"))) for row in rows]
    return max(counts[1:]) > counts[1]


def _attributes(token: Token) -> dict[str, object]:
    given: dict[str, object] = dict(token.attrs)
    if style := given.pop("style", None):
        given["align"] = str(style).removeprefix("text-align:")
    # A browser would count for itself, and an answer such as "do 5" would then mean another item to its reader.
    if token.type == "list_item_open" and token.info:
        given["value"] = int(token.info)
    return given


def _leaves(token: Token, *, in_link: bool) -> list[Node]:
    match token.type:
        case "fence" | "code_block":
            label = {"label": token.info.strip()} if token.info.strip() else {}
            return [["pre", label, token.content.removesuffix("\n")]]
        case "code_inline":
            return [["code", {}, token.content]]
        case "softbreak" | "hardbreak":
            return [["br", {}]]
        case "hr":
            return [["hr", {}]]
        case "image":
            title = f' "{token.attrs["title"]}"' if "title" in token.attrs else ""
            return [f"![{token.content}]({token.attrs['src']}{title})"]
    parts = [token.content] if in_link else _BARE_URL.split(token.content)
    return [["a", {"href": part}, part] if index % 2 else part for index, part in enumerate(parts) if part]
