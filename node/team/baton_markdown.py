"""A baton in Markdown. Whatever stands under no field's heading or label is context, so that nothing is lost."""

import difflib
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from agent_comm.crypto.encoding import Json
from agent_comm.node import markdown
from agent_comm.node.markdown import Block, Doubt
from agent_comm.node.team import baton, front_matter

_CONTEXT = "context"
# A bold or underlined line ranks as "##". A label ranks below every heading, so any heading ends its text.
_BOLD_LEVEL = 2
_LABEL_LEVEL = 7
_LABEL = re.compile(
    r"""(?P<name> [^:：|(\[\n]{1,60}? ) (?P<aside> \s?[(\[] [^()\[\]\n]{0,80} [)\]] )? [*_`\s]{0,8}
    (?: (?: (?P<colon>[:：]) | (?<=\s)[-–—](?=\s) ) (?:[*_]{1,3}(?=\s|$))? (?P<rest>.*) )?""",
    re.VERBOSE,
)
_BOLD_LINE = re.compile(r"[^\w*\n]{0,8}(\*\*|__)[^*\n]+\1[ \t]*(?:\n|$)")
# What people call a field when they do not know its name
_OTHER_NAMES = {
    "objective": r"goals?|aim",
    "deliverable": r"expected output",
    "proof_bar": r"proof|acceptance(?: criteria)?|success criteria|definition of done|done when",
    "next_action": r"next(?: steps?)?",
    "open_questions": r"questions",
    "target_files": r"files",
}


class _Label(NamedTuple):
    field: str
    rest: str
    """What follows it on its line."""
    is_set_off: bool
    """Whether a colon or bold type marks it as a label, as one that is no heading needs."""
    aside: str
    """The remark in brackets after the name."""


class _Cut(NamedTuple):
    """A place where the field may change. The lines from `start` to `end` are mere markup."""

    start: int
    end: int
    field: str
    rest: str | None = None
    """The field's text on those lines."""
    aside: str = ""


def parse(text: str) -> tuple[Json, str | None]:
    """The baton's fields, and a warning about whatever looks like a field that the baton then lacks."""
    entries, text = front_matter.split(text)
    others = [entry for entry in entries if not baton.field_named(entry.key)]
    sections = _Sections(text)
    given = [(entry.key, "", entry.value) for entry in entries if baton.field_named(entry.key)]
    fields: Json = {}
    for key, aside, part in [*given, (_CONTEXT, "", "\n".join(entry.source for entry in others)), *sections.texts()]:
        for name, checked in baton.checked({key: part}).items():
            value = _qualified(checked, aside) if checked and aside else checked
            if value and name in fields:
                fields[name] += value if name in baton.LISTS else f"\n\n{value}"
            elif value:
                fields[name] = value
        baton.within_limit(fields)
    suspects = [*((entry.start, entry.key) for entry in others), *sections.suspects()]
    doubts = [
        Doubt(start, f'looks like the field {meant}, and was not read as it: write the heading "## {_heading(meant)}"')
        for start, words in suspects
        if (meant := _resembled(words)) and meant not in fields
    ]
    warning = markdown.warning(doubts)
    return fields, warning and f"In the baton: {warning}"


def _qualified(value: str | list[str], aside: str) -> str | list[str]:
    """A field's text, or each of its entries, with the remark from its label, which may change what it means."""
    if isinstance(value, list):
        return [str(_qualified(entry, aside)) for entry in value]
    return f"{aside}\n{value}" if "\n" in value else f"{value} {aside}"


def _heading(field: str) -> str:
    return field.replace("_", " ").capitalize()


def _resembled(words: str) -> str | None:
    """The field that a heading or label may have meant: by another name, with a word added, or with a slip."""
    plain = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"[(\[].*", "", words).lower()))
    if len(plain.split()) > 4:
        return None
    names = {_heading(name).lower().removesuffix("s"): name for name in baton.FIELDS if name != _CONTEXT}
    found = [name for name, pattern in _OTHER_NAMES.items() if re.fullmatch(pattern, plain)]
    found += [name for spelt, name in names.items() if re.search(rf"\b{spelt}s?\b", plain)]
    found += [names[near] for near in difflib.get_close_matches(plain, names, 1, 0.85)]
    return found[0] if found else None


def _label(line: str) -> _Label | None:
    """The field that a line names at its start, as in "Proof bar (must pass): All green"."""
    match = _LABEL.fullmatch(markdown.without_marks(line.strip()))
    field = match and baton.field_named(match["name"])
    if not (match and field):
        return None
    rest = (match["rest"] or "").strip()
    is_bold = line.lstrip().startswith("**")
    is_set_off = bool(match["colon"] or (is_bold and rest))
    if is_bold and line.count("**") == 2:
        rest = rest.removesuffix("**")
    # "Risk(s)" is only a plural.
    return _Label(field, rest, is_set_off, (match["aside"] or "").removeprefix("(s)").strip())


def _starts_block(line: str) -> bool:
    return _label(line) is not None and not markdown.BULLET.match(line)


class _Sections:
    """The lines of a text, shared out among the fields."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._blocks = markdown.blocks(text, _starts_block)
        self._labels = [self._label_of(block) for block in self._blocks]
        pairs = [(block, label) for block, label in zip(self._blocks, self._labels, strict=True) if label]
        self._headed = {label.field for block, label in pairs if self._level(block)}
        # Beside "Objective", "Objective (old)" is only a remark.
        self._plain = {label.field for _, label in pairs if not label.aside}
        # "- Risk: tabs" may be a note. Beside "- Objective: ...", it is a field.
        listed = [label for block, label in pairs if block.depth or (block.cells and not block.is_table_head)]
        self._lists_fields = any(label.field in baton.TERMS for label in listed)

    def _label_of(self, block: Block) -> _Label | None:
        if block.kind == "row":
            return _label(f"{block.cells[0].rstrip(':')}: {block.cells[1]}") if len(block.cells) == 2 else None
        if block.kind not in ("heading", "paragraph"):
            return None
        label = _label(block.text.partition("\n")[0])
        return label if label and (label.is_set_off or self._level(block)) else None

    @staticmethod
    def _level(block: Block) -> int:
        """Its level as a heading, or 0. Below a line in bold, the text may follow at once."""
        if block.depth:
            return block.level
        is_bold = block.kind == "paragraph" and _BOLD_LINE.match(block.text)
        return _BOLD_LEVEL if is_bold or block.is_underlined else block.level

    def texts(self) -> list[tuple[str, str, str]]:
        """Each field, with its label's remark and its text."""
        parts: dict[tuple[str, str], list[str]] = defaultdict(list)
        key, done = (_CONTEXT, ""), 0
        for start, end, field, rest, aside in [*self._cuts(), _Cut(len(self._lines), 0, _CONTEXT)]:
            parts[key] += textwrap.dedent("\n".join(self._lines[done:start])).split("\n") if start > done else []
            # Only a label has a rest. Other markup within a field leaves its remark as it is.
            if rest is not None or field != key[0]:
                key = field, aside
            parts[key] += [] if rest is None else [rest]
            done = end
        return [(*key, "\n".join(lines)) for key, lines in parts.items()]

    def _cuts(self) -> Iterator[_Cut]:
        field, level, opener = _CONTEXT, 0, None
        for index, (block, label) in enumerate(zip(self._blocks, self._labels, strict=True)):
            if label and self._counts(block, label, level, opener):
                field, level, opener = label.field, self._level(block) or _LABEL_LEVEL, block
                yield _Cut(block.start, block.end if block.cells else block.start + 1, field, label.rest, label.aside)
                if block.is_underlined:
                    # Below a label that has its text, the dashes are a rule.
                    if self._has_text(index):
                        field, level, opener = _CONTEXT, 0, None
                    yield _Cut(block.end - 1, block.end, field)
            elif block.is_underlined and not self._is_heading(index, opener):
                # Text with a rule right below it, which Markdown takes for a heading
                field, level, opener = _CONTEXT, 0, None
                yield _Cut(block.end - 1, block.end, field)
            elif block.kind == "rule" and self._follows_bare(index, opener):
                # It only underlines the heading.
                yield _Cut(block.start, block.end, field)
            elif block.kind == "rule" and not block.depth and (field != _CONTEXT or self._is_at_edge(index)):
                field, level, opener = _CONTEXT, 0, None
                yield _Cut(block.start, block.end, field)
            elif opener and _ends(block, opener, level):
                field, level, opener = _CONTEXT, level if block.level and level < _LABEL_LEVEL else 0, None
                yield _Cut(block.start, block.start, field)

    def _counts(self, block: Block, label: _Label, level: int, opener: Block | None) -> bool:
        """Whether a label starts its field, and is not a part of another field's text."""
        if label.aside and label.field in self._plain:
            return False
        if self._level(block):
            return True
        if block.depth or block.cells:
            is_beside = opener is None or (opener.depth, opener.kind) == (block.depth, block.kind)
            return self._lists_fields and is_beside and label.field not in self._headed
        # Under a heading, a label is text. But the terms bind, so one that is given nowhere else must not be missed.
        is_missing_term = label.field in set(baton.TERMS) - self._headed and not self._headed.isdisjoint(baton.TERMS)
        return level in (0, _LABEL_LEVEL) or is_missing_term

    def _is_at_edge(self, index: int) -> bool:
        """Whether a rule only sets fields apart: nothing is above it or below it, or a field follows."""
        return index in (0, len(self._blocks) - 1) or self._labels[index + 1] is not None

    def _is_heading(self, index: int, opener: Block | None) -> bool:
        """Whether underlined text is meant as a heading: it heads something, and is not all that its field has."""
        heads_nothing = index == len(self._blocks) - 1 or self._labels[index + 1] is not None
        return opener is None or not (self._follows_bare(index, opener) or heads_nothing)

    def _follows_bare(self, index: int, opener: Block | None) -> bool:
        """Whether a block comes right after a field's heading or label that has no text of its own."""
        return self._blocks[index - 1] is opener and not self._has_text(index - 1)

    def _has_text(self, index: int) -> bool:
        label = self._labels[index]
        return bool(label and label.rest) or "\n" in self._blocks[index].text

    def suspects(self) -> Iterator[tuple[int, str]]:
        """The headings and labels, each with its line."""
        for block in self._blocks:
            first = block.text.strip().partition("\n")[0]
            if block.kind in ("fence", "comment"):
                continue
            if block.cells:
                yield from ((block.start, cell) for cell in block.cells if baton.field_named(cell))
            elif self._level(block) or first.startswith("#") or _label(first) or (":" in first and not block.depth):
                yield block.start, first.partition(":")[0]


def _ends(block: Block, opener: Block, level: int) -> bool:
    """Whether a block that is no field's label is past the text of the field that `opener` began."""
    if opener.cells:
        return True
    if opener.depth:
        return block.depth < opener.depth + block.opens_item
    return not block.depth and 0 < block.level <= level
