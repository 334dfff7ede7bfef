"""Editing JSON, with or without comments and trailing commas, so that every character outside the edit stays."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Path = Sequence[str | int]

_BLANK = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:[ \t]*(?://[^\n]*|/\*.*?\*/))*", re.DOTALL)
_scalar = json.JSONDecoder().raw_decode


@dataclass
class _Node:
    value: Any
    start: int
    end: int
    lead: int = 0  # where its key starts, or it does
    key: str | int = 0
    comma: int | None = None  # the one after it
    children: list["_Node"] = field(default_factory=list)


def _skip(text: str, at: int, pattern: re.Pattern[str] = _BLANK) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _parse(text: str, start: int) -> _Node:
    close = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if close is None:
        value, end = _scalar(text, start)
        return _Node(value, start, end)
    children: list[_Node] = []
    at = _skip(text, start + 1)
    while not text.startswith(close, at):
        if children and children[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{close}'", text, at)
        lead, key = at, len(children)
        if close == "}":
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting a name in double quotes", text, at)
            key, at = _scalar(text, at)
            if not text.startswith(":", at := _skip(text, at)):
                raise json.JSONDecodeError("Expecting ':'", text, at)
            at = _skip(text, at + 1)
        children.append(child := _parse(text, at))
        child.lead, child.key = lead, key
        if text.startswith(",", at := _skip(text, child.end)):
            child.comma, at = at, _skip(text, at + 1)
    value = {c.key: c.value for c in children} if close == "}" else [c.value for c in children]
    return _Node(value, start, at + 1, children=children)


class Document:
    """JSON text with \\n line endings, edited in place. Raises ValueError for text that is not JSON."""

    def __init__(self, text: str) -> None:
        if _skip(text, 0) == len(text):
            text += "{}\n" if text[-1:] in ("", "\n") else "\n{}\n"
        self._load(text)
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._step = indented[1] if indented else "  "

    def _load(self, text: str) -> None:
        self.text = text
        self._root = _parse(text, _skip(text, 0))
        if (end := _skip(text, self._root.end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)

    def _find(self, path: Path) -> _Node | None:
        node: _Node | None = self._root
        for key in path:
            # Of two equal names the last counts, as it does for the clients.
            node = next((child for child in reversed(node.children) if child.key == key), None) if node else None
        return node

    def get(self, path: Path) -> Any:
        node = self._find(path)
        return node.value if node else None

    def set(self, path: Path, value: Any) -> None:
        """Sets the value at a path, and creates missing parents. A list's length as the last key appends to it."""
        node, parent = self._find(path), self._find(path[:-1])
        if node is not None:
            if node.value != value:
                self._splice((node.start, node.end, self._written(value, self._indent(node.lead))))
        elif parent is None or parent.value is None:
            self.set(path[:-1], [value] if isinstance(path[-1], int) else {path[-1]: value})
        else:
            self._append(parent, f"{json.dumps(path[-1])}: " if isinstance(path[-1], str) else "", value)

    def _append(self, parent: _Node, label: str, value: Any) -> None:
        outer = self._indent(parent.start)
        last = parent.children[-1] if parent.children else None
        indent = self._indent(last.lead) if last and "\n" in self.text[parent.start : last.lead] else outer + self._step
        after = parent.start + 1 if last is None else last.end if last.comma is None else last.comma + 1
        # A comment at the end of a line stays with that line.
        at = _skip(self.text, after, _REST_OF_LINE)
        item = f"\n{indent}{label}{self._written(value, indent)}{',' if last and last.comma is not None else ''}"
        edits = [(at, at, item if "\n" in self.text[at : parent.end] else f"{item}\n{outer}")]
        if last and last.comma is None:
            edits.append((last.end, last.end, ","))
        self._splice(*edits)

    def delete(self, path: Path) -> None:
        while (node := self._find(path)) and (parent := self._find(path[:-1])):
            edits = [] if node.comma is None else [(node.comma, node.comma + 1, "")]
            start = len(self.text[: node.lead].rstrip(" \t"))
            ends_line = self.text[node.end :].lstrip(", \t").startswith("\n")
            edits.append((start - 1 if ends_line and self.text[start - 1] == "\n" else node.lead, node.end, ""))
            if node.comma is None and len(parent.children) > 1 and (comma := parent.children[-2].comma):
                edits.append((comma, comma + 1, ""))
            self._splice(*edits)
            if isinstance(path[-1], int):
                return

    def is_bare(self, path: Path) -> bool:
        """Whether an object or list is there, and holds nothing, not even a comment."""
        node = self._find(path)
        return node is not None and node.value in ({}, []) and not self.text[node.start + 1 : node.end - 1].strip()

    def _indent(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _written(self, value: Any, indent: str) -> str:
        return json.dumps(value, indent=self._step, ensure_ascii=False).replace("\n", f"\n{indent}")

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        """Applies (start, end, text) edits. Give the last in the text first, so that none moves another."""
        text = self.text
        for start, end, new in edits:
            text = text[:start] + new + text[end:]
        self._load(text)
