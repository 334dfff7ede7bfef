"""Reading the hypotheses in a Markdown file, each with a label for the verdict in its latest status."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from agent_comm.crypto.encoding import Json
from agent_comm.node import markdown
from agent_comm.node.agent_state import hypothesis_lines, parsing, verdicts
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.hypothesis_lines import RESULT, STATUS, Title
from agent_comm.node.agent_state.queries import damaged
from agent_comm.node.markdown import Block, Doubt
from agent_comm.node.settings import MIB

_MAX_BYTES = 2 * MIB
# An undated bullet under "Status" is an update if it is little more than a verdict, and otherwise a remark.
_MAX_UPDATE_WORDS = 3
_DATED = re.compile(r"\W*(?:(?:day|tick|run|week) (\d{1,9})\b|(\d{4})-(\d\d)-(\d\d))", re.IGNORECASE)
_HOLDS_FIELDS = re.compile(r"\b(status|results?|updates?|history|log|tests?|day \d+)\b", re.IGNORECASE)
_VERDICT_IN_TITLE = re.compile(r"[(\[—–] ?([^(\[—–]{1,30})$")

_NO_HEADING = 'looks like a hypothesis, and was not read as one: write a heading such as "## H-1: title"'
_NO_OWNER = "gives a status that belongs to no hypothesis: put it right under its hypothesis's heading"
_NOT_COUNTED = 'gives a verdict that was not counted: write it as "- **Status**: ..."'


class _Entry(NamedTuple):
    """A field's value, or one update of a status."""

    kind: str
    name: str
    value: str
    start: int

    @property
    def label(self) -> str:
        return verdicts.label(parsing.text(self.value) or "")

    @property
    def date(self) -> tuple[int, ...]:
        match = _DATED.match(self.name.partition("(")[2]) or _DATED.match(self.value)
        return tuple(int(part) for part in match.groups() if part) if match else ()


@dataclass
class _Hypothesis:
    title: Title
    block: Block
    entries: list[_Entry] = field(default_factory=list)

    def _of(self, kind: str) -> list[_Entry]:
        """Its entries of one kind, oldest first. That is the file's order, unless all their dates run backwards."""
        found = [entry for entry in self.entries if entry.kind == kind]
        dates = [entry.date for entry in found]
        return found[::-1] if all(len(a) == len(b) and a > b for a, b in pairwise(dates)) else found

    def _results(self) -> list[_Entry]:
        return [entry for entry in self._of(RESULT) if entry.label != verdicts.UNKNOWN]

    def to_dict(self) -> Json:
        statuses = self._of(STATUS) or self._results()
        latest = statuses[-1] if statuses else None
        texts = {entry.kind: parsing.text(entry.value) for entry in reversed(self.entries)}
        return {
            "id": parsing.text(self.title.id),
            "title": parsing.text(self.title.text),
            "test": texts.get("test"),
            "prediction": texts.get("prediction"),
            "status_history_count": len(statuses),
            "latest_status_context": latest and latest.name,
            "latest_status": latest and parsing.text(latest.value),
            "latest_status_label": latest.label if latest else verdicts.UNTESTED,
        }

    def doubts(self) -> Iterator[Doubt]:
        statuses, results = self._of(STATUS), self._results()
        if statuses and results and results[-1].start > statuses[-1].start and results[-1].label != statuses[-1].label:
            yield Doubt(results[-1].start, _NOT_COUNTED)
        ending = _VERDICT_IN_TITLE.search(self.title.text)
        if ending and not (statuses or results) and verdicts.label(ending[1]) != verdicts.UNKNOWN:
            yield Doubt(self.block.start, _NOT_COUNTED)


def read(folder: Folder, name: str) -> Json:
    text = folder.text(name, _MAX_BYTES)
    if "\0" in text:
        raise damaged(name, "it is not text")
    outline = _Outline(markdown.blocks(text, hypothesis_lines.starts_field))
    hypotheses = [hypothesis.to_dict() for hypothesis in outline.hypotheses]
    counts = Counter(hypothesis["latest_status_label"] for hypothesis in hypotheses)
    nothing = None if hypotheses else f'{name} has no heading such as "## H-1: title".'
    warning = " ".join(filter(None, [nothing, markdown.warning(outline.doubts())]))
    found = {"hypotheses": hypotheses, "counts": dict(counts), "total": len(hypotheses)}
    return found | ({"warning": warning} if warning else {})


class _Outline:
    """A file's blocks, sorted into hypotheses and their fields."""

    def __init__(self, blocks: list[Block]) -> None:
        self.hypotheses: list[_Hypothesis] = []
        self._blocks = [block for block in blocks if block.kind not in ("comment", "quote", "fence")]
        self._fields = [hypothesis_lines.field(block) for block in self._blocks]
        self._titles = [self._title(index) for index in range(len(self._blocks))]
        self._keys = {title.key for title in self._titles if title and title.is_plain and not title.is_bare}
        self._strays: list[_Entry] = []
        # The hypotheses that are still open. Only one in a bullet leaves the one around it open.
        owners: list[_Hypothesis] = []
        takes_fields = False
        for index, block in enumerate(self._blocks):
            while owners and _ends(block, owners[-1]):
                owners.pop()
            if title := self._new_title(index):
                self._keys.add(title.key)
                self.hypotheses.append(_Hypothesis(title, block))
                owners = [*(owners if block.depth else ()), self.hypotheses[-1]]
                takes_fields = True
                continue
            if block.level:
                takes_fields = bool(self._fields[index] or _HOLDS_FIELDS.search(block.words))
            (owners[-1].entries if owners and takes_fields else self._strays).extend(self._entries(index))

    def _title(self, index: int) -> Title | None:
        """A block's title. A bold line or a bullet has one only if a field follows, and for a bullet inside it."""
        block = self._blocks[index]
        below = self._blocks[index + 1] if any(self._fields[index + 1 : index + 2]) else None
        heads_field = below and not below.level and (not block.depth or _is_inside(below, block))
        return hypothesis_lines.title(block) if block.level or heads_field else None

    def _new_title(self, index: int) -> Title | None:
        """A block's title if it begins a hypothesis, and does not just refer to one."""
        title = self._titles[index]
        if title is None or (title.is_bare and title.id.isalnum()):
            return None
        # "H-1 notes" beside H-1 itself is an ordinary heading.
        if title.is_plain:
            return None if title.is_bare and self.hypotheses and self.hypotheses[-1].title.id == title.id else title
        return None if title.key in self._keys else title

    def _entries(self, index: int) -> Iterator[_Entry]:
        block, found = self._blocks[index], self._fields[index]
        if found is None:
            return
        below = list(self._below(index))
        entries = [_Entry(found.kind, found.name, each.words, each.start) for each in below]
        if found.value:
            yield _Entry(*found, block.start)
            # Whether dated lines below a status are its past or its sequel, nothing tells.
            if found.kind in (STATUS, RESULT):
                yield from (entry._replace(kind=RESULT) for entry in entries if entry.date)
        elif found.kind in (STATUS, RESULT) and entries:
            yield from _updates(entries)
        elif entries:
            yield entries[0]
        elif not block.level:
            yield _Entry(*found, block.start)

    def _below(self, index: int) -> Iterator[Block]:
        """The paragraphs, bullets and rows that follow a field, up to the next field, title, heading or rule."""
        label = self._blocks[index]
        for at in range(index + 1, len(self._blocks)):
            block = self._blocks[at]
            is_next = self._fields[at] or self._titles[at] or block.kind not in ("paragraph", "row")
            is_named = block.words.startswith(("**", "__")) and ":" in block.words and not _DATED.match(block.words)
            if is_next or block.depth < label.depth or (is_named and not (label.level or _is_inside(block, label))):
                return
            yield block

    def doubts(self) -> Iterator[Doubt]:
        for hypothesis in self.hypotheses:
            yield from hypothesis.doubts()
        unread: set[str] = set()
        for block in self._blocks:
            is_set_off = block.kind != "paragraph" or block.opens_item or block.words.startswith(("#", "**", "__"))
            key = hypothesis_lines.mentioned(block) if is_set_off else None
            if key and key not in self._keys and key not in unread:
                unread.add(key)
                yield Doubt(block.start, _NO_HEADING)
            elif block.kind == "indented" and hypothesis_lines.starts_field(block.words.lstrip("-+ ")):
                yield Doubt(block.start, "is indented so far that it is code, and was not read")
        for entry in self._strays:
            if entry.kind == STATUS and entry.label != verdicts.UNKNOWN:
                yield Doubt(entry.start, _NO_OWNER)


def _ends(block: Block, hypothesis: _Hypothesis) -> bool:
    """Whether a block is past a hypothesis's section or bullet. Any heading ends what a bold line began."""
    title = hypothesis.block
    if title.level:
        return 0 < block.level <= title.level
    return not _is_inside(block, title) if title.depth else bool(block.level)


def _is_inside(block: Block, item: Block) -> bool:
    return block.depth > item.depth or (block.depth == item.depth > 0 and not block.opens_item)


def _updates(entries: list[_Entry]) -> list[_Entry]:
    """Which of the lines below "Status" are statuses. The others are remarks, or a table's head."""
    first = entries[0]
    if not first.date and first.label == verdicts.UNKNOWN:
        return [entry for entry in entries if entry.date] or [first]
    later = [
        entry
        for entry in entries[1:]
        if (entry.date and first.date)
        or ((entry.date or len(entry.value.split()) <= _MAX_UPDATE_WORDS) and entry.label != verdicts.UNKNOWN)
    ]
    return [first, *later]
