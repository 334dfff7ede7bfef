"""What an agent asks permission for, and the text that shows it to a person. No I/O.

A model wrote every part of an action, and may want it to look like another. So each part stands whole in a code block
that it cannot end, with the characters that would hide or reorder text spelled out. The words between the blocks are
ours, except for the model's description, which comes last and is neither code nor markup.
"""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node.errors import AgentCommError

# More than this is not read on a phone, and what is not read must not be allowed.
MAX_CHARACTERS = 20_000
_DESCRIPTION_CHARACTERS = 300
_TOOL_CHARACTERS = 200

# Stands before and after the name of a character. Since it is itself spelled out, no text can imitate that.
_OPEN, _CLOSE = "\u27e6", "\u27e7"
# Letters, marks and symbols that are drawn as nothing: fillers, variation selectors and blank patterns
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U0001d159\U000e0100-\U000e01ef]"
)
_RIGHT_TO_LEFT = ("R", "AL", "AN")
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_MARKUP = re.compile(r"[\\`*_~\[\]<>&|]")


@dataclass(frozen=True)
class Part:
    """One fact of an action. The label is the caller's own word, and never a model's."""

    label: str
    text: str
    language: str = ""
    is_prose: bool = False
    """Whether it is a file's text or the like, in which words may run from right to left."""


@dataclass(frozen=True)
class Action:
    tool: str
    summary: str
    """The caller's own words for the kind of action, such as "run a command"."""
    parts: tuple[Part, ...]
    folder: str
    description: str = ""
    """What the model says that the action is for."""


class TooLarge(AgentCommError):
    code = "limit_exceeded"

    def __init__(self) -> None:
        super().__init__(f"Its action is too large to show: over {MAX_CHARACTERS:,} characters.")


def change(old: str, new: str) -> Part:
    """An edit as a diff that leaves out no line of either text. Raises TooLarge."""
    if max(len(old), len(new)) > MAX_CHARACTERS:
        raise TooLarge
    before, after = (text.split("\n") if text else [] for text in (old, new))
    lines = diff_lines(before, after, difflib.SequenceMatcher(None, before, after).get_opcodes())
    return Part("Change", "\n".join(lines), "diff", is_prose=True)


def diff_lines(before: list[str], after: list[str], opcodes: Iterable[tuple[str, int, int, int, int]]) -> list[str]:
    """The lines that difflib's opcodes cover, each marked as kept, removed or added."""
    lines: list[str] = []
    for kind, start, end, new_start, new_end in opcodes:
        lines += [(" " if kind == "equal" else "-") + line for line in before[start:end]]
        lines += ["+" + line for line in after[new_start:new_end] if kind != "equal"]
    return lines


def arguments(label: str, values: Mapping[str, object]) -> Part:
    return Part(label, json.dumps(values, indent=2, ensure_ascii=False), "json")


def visible(text: str, *, is_prose: bool = False) -> str:
    """The text with each character spelled out that cannot be seen or moves others, but for tabs and line breaks."""

    def spelled(match: re.Match[str]) -> str:
        char = match[0]
        reorders = not is_prose and unicodedata.bidirectional(char) in _RIGHT_TO_LEFT
        is_hidden = not char.isprintable() or _BLANK.match(char)
        return f"{_OPEN}U+{ord(char):04X}{_CLOSE}" if reorders or is_hidden or char == _OPEN else char

    return _NOT_PLAIN.sub(spelled, text)


def subject(action: Action) -> str:
    return f"Permission to {action.summary}"


def body(action: Action, agent: str) -> str:
    """The action as Markdown that also reads well as it is. Raises TooLarge."""
    parts = (*action.parts, Part("Folder", action.folder))
    if sum(len(part.text) for part in parts) > MAX_CHARACTERS:
        raise TooLarge
    blocks = [f"{_plain(agent)} asks to {action.summary}.", *map(_block, parts)]
    if any(_OPEN in block for block in blocks):
        blocks.append(f"{_OPEN}U+…{_CLOSE} stands for one character that could hide or reorder text.")
    if said := " ".join(action.description.split()):
        said = said if len(said) <= _DESCRIPTION_CHARACTERS else f"{said[:_DESCRIPTION_CHARACTERS]}… (cut)"
        blocks.append(f"The agent's own reason, which nothing has checked: “{_plain(said)}”")
    text = "\n\n".join(blocks)
    # Spelling out makes a text longer.
    if len(text) > 2 * MAX_CHARACTERS:
        raise TooLarge
    return text


def facts(action: Action, agent: str) -> Json:
    """What `body` shows, for programs."""
    shown = {part.label.lower(): visible(part.text, is_prose=part.is_prose) for part in action.parts}
    tool = visible(action.tool[:_TOOL_CHARACTERS])
    return {"agent": agent, "folder": visible(action.folder), "tool": tool, "action": shown}


def _block(part: Part) -> str:
    text, lines = visible(part.text, is_prose=part.is_prose), part.text.removesuffix("\n").count("\n") + 1
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    # The count gives away an end that blank lines have pushed out of sight.
    note = f" ({lines:,} lines)" if lines > 1 else "" if text else " (empty)"
    return f"{part.label}{note}:\n{fence}{part.language}\n{text}\n{fence}"


def _plain(line: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(line, is_prose=True))
