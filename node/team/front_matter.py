"""The YAML or TOML block with which a baton in Markdown may start."""

import re
import tomllib
from typing import NamedTuple

import yaml

from agent_comm.node.errors import InvalidInput, quote

# Its first line that is no comment names a key. Otherwise the dashes are a rule, and what follows is Markdown.
_BLOCK = re.compile(
    r"""\s* (?P<mark> --- | \+\+\+ ) [ \t]*\n
    (?= (?:[ \t]*(?:\#[^\n]*)?\n)*+ ["']?\w[\w ()"'-]*[:=] )
    (?P<body> .*? ) \n (?: (?P=mark) | \.\.\. ) [ \t]* (?: \n | $ )""",
    re.DOTALL | re.VERBOSE,
)


class Entry(NamedTuple):
    key: str
    value: object
    """Text or a list of texts, as it was written: `no` and `1.10` stay as they are."""
    source: str
    start: int


def split(text: str) -> tuple[list[Entry], str]:
    """The entries, and the text with blank lines in their place. What only resembles front matter stays in the text."""
    if (block := _BLOCK.match(text)) is None:
        return [], text
    # The blank lines keep each line's number.
    body = "\n" * text.count("\n", 0, block.start("body")) + block["body"]
    entries = _yaml(body) if block["mark"] == "---" else _toml(body)
    return (entries, "\n" * block[0].count("\n") + text[block.end() :]) if entries else ([], text)


def _toml(body: str) -> list[Entry]:
    try:
        table = tomllib.loads(body)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"The baton's front matter is not valid TOML: {error}.") from None
    return [Entry(key, value, f"{key}: {value}", body.count("\n", 0, body.find(key))) for key, value in table.items()]


def _yaml(body: str) -> list[Entry]:
    """Nothing if it is not YAML. People write `objective: Fix: tabs`, which Markdown's labels can still read."""
    try:
        # Nodes, not values: nothing is constructed, and an alias is not copied.
        root = yaml.compose(body, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return []
    if not isinstance(root, yaml.MappingNode) or not all(isinstance(key.value, str) for key, _ in root.value):
        return []
    starts = [key.start_mark.index for key, _ in root.value]
    entries = []
    for (key, node), start, end in zip(root.value, starts, [*starts[1:], len(body)], strict=True):
        if node.start_mark.index < start:
            raise InvalidInput(f"The baton's {quote(key.value)} is a YAML alias. Write its text out.")
        # An alias within a list adds nothing, and is left out.
        listed = dict.fromkeys(node.value) if isinstance(node, yaml.SequenceNode) else None
        value = _text(node, body) if listed is None else [_text(item, body) for item in listed]
        entries.append(Entry(key.value, value, body[start:end].strip(), key.start_mark.line))
    return entries


def _text(node: yaml.Node, body: str) -> str:
    """A node's text. YAML would take "#12" in "Fix bug #12" for a comment, and "- Tabs: slow" for a mapping."""
    if not isinstance(node, yaml.ScalarNode):
        return body[node.start_mark.index : node.end_mark.index].strip()
    rest = body[node.end_mark.index :].partition("\n")[0]
    if node.style is None and re.match(r"[ \t]+#\S", rest):
        return f"{node.value}{rest}".strip()
    return "" if node.style is None and node.value in ("null", "~") else str(node.value)
