"""Fitting the command that an error or a warning names to whoever reads it.

A rule knows neither who called it nor by which home, so it writes its remedy as a plain command after a colon or
"run". Each interface then passes the text through here. A command that is for another device says so in its sentence,
with "there", or with "on" and that device.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping

# The remedy for mail that is too long
ATTACH_INSTEAD = "Attach it as a file"
RELAY_OWNER = "the relay's owner"

# Text in double quotes is someone else's, and is matched only to be passed over. Brackets after a process id say what
# that process runs, which is no advice.
_COMMAND = re.compile(
    r'"(?:[^"\\]|\\.)*"|(?:(?<=[:;] )|(?<=[Rr]un )|(?<= or )|(?<=\()(?<!\d \())(?P<program>agent-comm )(?=[a-z-])'
)
_ANOTHER_DEVICE = r"\b(there\b|There,|[Oo]n (?!with\b)\w)"
# What may follow a command's name as one of its arguments
_ARGUMENT = r"[^\s,;)]*[^\s,;).]"
_NAMES_WHO_RUNS_IT = re.compile("your user|[Ii]ts owner|relay's owner|a person ")


def _commands(text: str) -> Iterator[re.Match[str]]:
    return (found for found in _COMMAND.finditer(text) if found["program"])


def is_for_another_device(text: str, start: int) -> bool:
    """Whether the sentence around the command at `start` says that it is to be run elsewhere."""
    before, after = re.split(r"\.\s", text[:start])[-1], text[start:]
    return bool(re.search(_ANOTHER_DEVICE, before) or re.match(rf"[a-z -]*?{_ANOTHER_DEVICE}", after))


def _replaced(text: str, replace: Callable[[int], tuple[str, int] | None]) -> str:
    """The text with each command for this device put through `replace`, which gives new text and where the old ends."""
    for found in reversed([*_commands(text)]):
        if not is_for_another_device(text, found.start()) and (new := replace(found.start())):
            text = text[: found.start()] + new[0] + text[new[1] :]
    return text


def for_terminal(text: str, program: str) -> str:
    """The text for someone who reaches this node by typing `program`, such as `agent-comm --home DIR`."""
    plain = "agent-comm "
    return _replaced(text, lambda at: None if text.startswith(f"{plain}--", at) else (f"{program} ", at + len(plain)))


def for_program(text: str, instead: Mapping[str, str], owner: str, arguments: Collection[str] = ()) -> str:
    """The text for a reader that may have no terminal here.

    `instead` says what it can use in place of a command, which is written with ARG for each of its arguments. Any other
    command is one that it must ask `owner` to run. A flag that is among its own `arguments` is named as one.
    """

    def equivalent(at: int) -> tuple[str, int] | None:
        for command, way in instead.items():
            # A word in lower case after a group's name makes it another command.
            pattern = rf"agent-comm {command.replace('ARG', _ARGUMENT)}(?![\w-]| (?!or |and )[a-z-])"
            if found := re.compile(pattern).match(text, at):
                return way, found.end()
        return None

    fitted = _replaced(text, equivalent)
    for name in arguments:
        fitted = re.sub(rf"\bwith --{name}\b", f"with the argument `{name}`", fitted)
    if any(_commands(fitted)) and not _NAMES_WHO_RUNS_IT.search(fitted):
        return f"{fitted} (Ask {owner} to run that command.)"
    return fitted


def without_files(text: str) -> str:
    """The text for a reader that cannot attach a file."""
    return text.replace(ATTACH_INSTEAD, "Send it in several parts")


def for_outsider(text: str) -> str:
    """The text for a program that has no node, and only a secret or a token of this one."""
    return for_program(text, {"status ARG": "the message's status"}, RELAY_OWNER)
