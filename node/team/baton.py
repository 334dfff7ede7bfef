"""The artifact that a handoff carries, and the files in which people write one."""

import re
from pathlib import Path

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import files, validation
from agent_comm.node.errors import InvalidInput, quote

LISTS = ("assumptions", "decisions", "open_questions", "dead_ends", "target_files", "risks")
FIELDS = ("objective", "deliverable", "context", *LISTS, "next_action", "proof_bar")
# What the work is judged by, which its owner therefore cannot change
TERMS = ("objective", "deliverable", "proof_bar")
# What was decided or tried stays true, so an update adds to these. It replaces any other field.
GROWING = ("decisions", "dead_ends")

# A whole baton fits into one tool result.
MAX_CHARACTERS = 16_000

_BY_LETTERS = {name.replace("_", "").removesuffix("s"): name for name in FIELDS}
_BULLET = re.compile(r"(?:[-*+•]|\d+[.)])\s+")
_HEADING = re.compile(r" {0,3}#{1,6}\s+(.*)")
_UNDERLINED_OR_BOLD = re.compile(r"^(\w[^\n]*)\n[=-]{3,}[ \t]*$|^\*\*([^\n*]+)\*\*[ \t]*$", re.MULTILINE)
# A model often wraps a whole file in a code fence.
_FENCED = re.compile(r"```(json|toml|ya?ml|markdown|md|)\n(.*)\n```", re.DOTALL)


def _field(label: str) -> str | None:
    """The field that a label names, if any. `Open questions:`, `open-questions` and `openQuestions` are the same."""
    return _BY_LETTERS.get("".join(filter(str.isalpha, label)).lower().removesuffix("s"))


def checked(given: object) -> Json:
    """Checks a baton, or some of its fields, as an agent gives it. An empty value clears its field."""
    found: Json = {}
    for label, value in ({} if given in (None, "") else validation.json_object(given, "The baton", 8)[0]).items():
        if (name := _field(label)) is None:
            raise InvalidInput(f"A baton has no field {quote(label)}. Its fields are: {', '.join(FIELDS)}.")
        if name in found:
            raise InvalidInput(f"The baton gives {name} twice. Keep one.")
        if value is not None:
            given_parts = value if isinstance(value, list | tuple) else [value]
            texts = [_with_lf(validation.text(part, f"The baton's {name}")).strip() for part in given_parts]
            entries = _entries(texts[0]) if name in LISTS and isinstance(value, str) else list(filter(None, texts))
            found[name] = entries if name in LISTS else "\n".join(texts)
    return within_limit(found)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _entries(text: str) -> list[str]:
    """The entries of a list field that is given as one text: one for each bullet, or else for each line."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    bulleted = any(_BULLET.match(line) for line in lines)
    entries: list[str] = []
    for line in lines:
        if bullet := _BULLET.match(line):
            entries.append(line[bullet.end() :])
        elif bulleted and entries:
            entries[-1] += " " + line
        else:
            entries.append(line)
    return entries


def within_limit(baton: Json) -> Json:
    if baton and (size := len(dumps(baton))) > MAX_CHARACTERS:
        cause = f"The baton would have {size:,} characters; the limit is {MAX_CHARACTERS:,}."
        raise InvalidInput(f"{cause} Name a file for the rest.", code="limit_exceeded")
    return baton


def merged(baton: Json, changes: Json) -> Json:
    grown = {name: list(dict.fromkeys(baton.get(name, []) + changes[name])) for name in GROWING if name in changes}
    whole = baton | changes | grown
    return {name: whole[name] for name in FIELDS if whole.get(name)}


def read(path: Path) -> Json:
    try:
        return parse(files.read_text(path), path.suffix.lower())
    except OSError as error:
        raise InvalidInput(f"Cannot read the baton {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The baton {path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def parse(text: str, suffix: str = "") -> Json:
    """Reads a baton from JSON, TOML, or Markdown with a heading for each field."""
    text = _with_lf(text).strip()
    if fenced := _FENCED.fullmatch(text):
        text, suffix = fenced[2].strip(), f".{fenced[1]}" if fenced[1] else suffix
    if not text:
        raise InvalidInput("The baton is empty. Write its fields into it, or leave it out.")
    if suffix == ".json" or text.startswith("{"):
        return checked(text)
    if suffix == ".toml":
        import tomllib

        try:
            return checked(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise InvalidInput(f"The baton is not valid TOML: {error}.") from None
    if suffix in (".yaml", ".yml"):
        raise InvalidInput("A baton cannot be YAML. Save it as JSON, TOML or Markdown.")
    return checked(_sections(text))


def _sections(text: str) -> dict[str, str]:
    """Splits Markdown into fields. Whatever stands under no field's heading is context, so that nothing is lost."""

    def as_heading(match: re.Match[str]) -> str:
        return f"## {label}" if _field(label := match[1] or match[2]) else match[0]

    sections: dict[str, list[str]] = {}
    name, level, fenced = "context", 0, False
    for line in _UNDERLINED_OR_BOLD.sub(as_heading, text).split("\n"):
        fenced ^= line.lstrip().startswith("```")
        heading = None if fenced else _HEADING.match(line)
        depth = len(line.lstrip()) - len(line.lstrip().lstrip("#"))
        label, colon, rest = heading[1].partition(":") if heading else line.partition(":")
        if heading and (known := _field(label)):
            name, level, line = known, depth, rest.lstrip("* ")
        elif heading and depth <= level:
            name = "context"
        elif not (heading or fenced or level) and colon and not _BULLET.match(line) and (known := _field(label)):
            name, line = known, rest.lstrip("* ")
        sections.setdefault(name, []).append(line)
    return {name: "\n".join(lines) for name, lines in sections.items() if "".join(lines).strip()}
