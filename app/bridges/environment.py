"""The variables that a bridge gives its program, from `--env` and `--env-file`."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from agent_comm.node import files
from agent_comm.node.errors import InvalidInput, quote

# A line, or the lines of a value whose quote closes on a later one, as that of a PEM key does
_ENTRY = re.compile(
    r"""^ (?: [^\n=\#]* = [ \t]* (?P<mark>["']) (?: (?!(?P=mark)) [^\\\n] | \\[^\n] )*+ (?<!\\["']) \\?\n
          (?: (?!(?P=mark)) [^\\] | \\. )*+ (?P=mark) (?: [ \t]+\#[^\n]* | [ \t]* ) | [^\n]* ) $""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# An entry whose value is in double quotes and has `\"` inside
_ESCAPED = re.compile(r"""([^=]*=)\s*"(?P<value>([^"\\]|\\[^"])*\\"([^"\\]|\\.)*)"([ \t]+#[^\n]*)?""", re.DOTALL)
# An entry whose value starts with a quote. If the same quote does not end it, the quote is part of the value.
_QUOTED = re.compile(r"""([^=]*=)\s*(?=["'])(?P<mark>["']?)(?P<value>.*?)(?P=mark)([ \t]+#[^\n]*)?""", re.DOTALL)


def from_flags(assignments: Iterable[str]) -> dict[str, str]:
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not (equals and name.strip().isidentifier()):
            raise InvalidInput(f"--env takes KEY=VALUE, such as --env LANG=C.UTF-8, not {quote(name)}.")
        found[name.strip()] = value
    return found


def from_file(file: str | None) -> dict[str, str]:
    """The variables of an env file, with nothing expanded. It may hold secrets, so an error repeats none of it."""
    if not file:
        return {}
    # Unlike `dotenv_values`, this reports a bad line instead of skipping it.
    from dotenv.parser import parse_stream

    try:
        text = files.read_text(Path(file).expanduser())
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InvalidInput(f"Cannot read {file}: {cause}. Give --env-file a text file of KEY=VALUE lines.") from None
    found = {}
    text = re.sub("\r\n?", "\n", text).removesuffix("\x1a")
    for entry in _ENTRY.finditer(text):
        for name, value, _, is_bad in parse_stream(io.StringIO(_protect_backslashes(entry[0].strip()))):
            if name and name.isidentifier() and value is not None and "\0" not in value:
                found[name] = value
            elif name or is_bad:
                number = text.count("\n", 0, entry.start()) + 1
                raise InvalidInput(f"{file}, line {number}: write KEY=VALUE, or start a comment with #.")
    return found


def _protect_backslashes(entry: str) -> str:
    r"""Escapes a quoted value for dotenv, which would find a newline in "C:\new" and no closing quote in "C:\dir\".

    Only in a value that has `\"` inside double quotes do `\"` and `\\` count as escapes, as they do in a shell.
    """
    if match := _ESCAPED.fullmatch(entry):
        value = re.sub(r'(\\["\\])|\\', lambda found: found[1] or r"\\", match["value"])
    elif match := _QUOTED.fullmatch(entry):
        value = re.sub(r'["\\]', r"\\\g<0>", match["value"])
    else:
        return entry
    return f'{match[1]}"{value}"'
