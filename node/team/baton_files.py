"""The files in which people write a baton: JSON, TOML or Markdown."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from agent_comm.crypto.encoding import Json
from agent_comm.node import files
from agent_comm.node.errors import InvalidInput
from agent_comm.node.team import baton

# A model often wraps a whole file in a code fence.
_FENCED = re.compile(r"(`{3,}|~{3,}) ?(json|toml|ya?ml|markdown|md|)[ \t]*\n(.*)\n\1", re.DOTALL | re.IGNORECASE)


class Parsed(NamedTuple):
    fields: Json
    warning: str | None = None


def read(path: Path) -> Parsed:
    try:
        return parse(files.read_text(path), path.suffix.lower())
    except OSError as error:
        raise InvalidInput(f"Cannot read the baton {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The baton {path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def parse(text: str, suffix: str = "") -> Parsed:
    # Blank lines at the start stay, so that a line has the number that its writer sees.
    text = textwrap.dedent(baton.with_lf(text)).rstrip().removesuffix("\x1a").rstrip()
    if fenced := _FENCED.fullmatch(text.lstrip()):
        above = "\n" * (text[: text.index(fenced[1])].count("\n") + 1)
        text, suffix = above + fenced[3], f".{fenced[2].lower()}" if fenced[2] else suffix
    if not text.strip():
        raise InvalidInput("The baton is empty. Write its fields into it, or leave it out.")
    if suffix == ".json" or text.lstrip().startswith("{"):
        return Parsed(baton.checked(text))
    if suffix == ".toml":
        import tomllib

        try:
            return Parsed(baton.checked(tomllib.loads(text)))
        except tomllib.TOMLDecodeError as error:
            raise InvalidInput(f"The baton is not valid TOML: {error}.") from None
    if suffix in (".yaml", ".yml"):
        raise InvalidInput("A baton cannot be YAML. Save it as JSON, TOML or Markdown.")
    if len(text) > baton.MAX_SOURCE_CHARACTERS:
        raise baton.too_long(len(text))
    # Only this form needs the Markdown and YAML parsers, which are slow to load.
    from agent_comm.node.team import baton_markdown

    return Parsed(*baton_markdown.parse(text))
