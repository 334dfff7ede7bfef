"""The parser's complaints about a command line, with the likely remedy."""

import re

GLOBAL_OPTIONS = ("--home", "--project-root", "--transport")
_UNKNOWN_OPTION = re.compile(r"No such option: (\S+)")


def explain(complaint: str, command: str) -> str:
    """Adds a remedy to a complaint. `command` is as far as the parser came, such as `agent-comm space join`."""
    unknown = _UNKNOWN_OPTION.match(complaint)
    option, words = unknown[1] if unknown else "", command.removeprefix("agent-comm")
    if option in GLOBAL_OPTIONS:
        return f"{option} goes before the command: agent-comm {option} VALUE{words} ..."
    if option == "--json" and not words:
        return "--json goes after the command: agent-comm COMMAND --json"
    advice = ""
    if complaint.startswith("Got unexpected extra argument"):
        advice = " Put text that has spaces in quotes."
    elif option and not option.startswith("--") and words:
        advice = " Text that starts with a dash goes after --, and options before that."
    return f"{complaint}{'' if complaint.endswith(('.', '?')) else '.'}{advice} See: {command} --help"
