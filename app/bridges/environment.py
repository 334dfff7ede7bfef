"""The variables that a bridge gives its program, from `--env` and `--env-file`."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from agent_comm.node import files
from agent_comm.node.errors import InvalidInput, quote

# A whole line whose value is in double quotes and has `\"` inside
_ESCAPED = re.compile(r"""([^=]*=)\s*"(?P<value>([^"\\]|\\[^"])*\\"([^"\\]|\\.)*)"(\s+#.*)?""")
# A whole line whose value starts with a quote. If the same quote does not end it, the quote is part of the value.
_QUOTED = re.compile(r"""([^=]*=)\s*(?=["'])(?P<mark>["']?)(?P<value>.*?)(?P=mark)(\s+#.*)?""")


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
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        for name, value, _, is_bad in parse_stream(io.StringIO(_protect_backslashes(line.strip()))):
            if name and name.isidentifier() and value is not None and "\0" not in value:
                found[name] = value
            elif name or is_bad:
                raise InvalidInput(f"{file}, line {number}: write KEY=VALUE, or start a comment with #.")
    return found


def _protect_backslashes(line: str) -> str:
    r"""Escapes a quoted value for dotenv, which would find a newline in "C:\new" and no closing quote in "C:\dir\".

    Only in a value that has `\"` inside double quotes do `\"` and `\\` count as escapes, as they do in a shell.
    """
    if match := _ESCAPED.fullmatch(line):
        value = re.sub(r'(\\["\\])|\\', lambda found: found[1] or r"\\", match["value"])
    elif match := _QUOTED.fullmatch(line):
        value = re.sub(r'["\\]', r"\\\g<0>", match["value"])
    else:
        return line
    return f'{match[1]}"{value}"'
