"""The spool's numbered migrations. A released file is never edited: a change is a new file with the next number."""

import os
import sqlite3
from collections.abc import Callable

from agent_comm.node.errors import AgentCommError

# "ACOM", in the header of every spool.
APPLICATION_ID = 0x41434F4D

_FOLDER = os.path.dirname(__file__)


def _listed() -> list[tuple[int, str]]:
    names = (name for name in os.listdir(_FOLDER) if name[:4].isdecimal() and name.endswith(".sql"))
    return sorted((int(name[:4]), name) for name in names)


_FILES = _listed()

VERSION = _FILES[-1][0]


def installed_version() -> int | None:
    """The newest format of the files that are installed now, or None while an installer has removed them."""
    try:
        return _listed()[-1][0]
    except (OSError, IndexError):
        return None


def apply(connection: sqlite3.Connection, version: int, applied: Callable[[int], None] = lambda number: None) -> None:
    """Brings a spool from `version` to the newest, inside the caller's transaction."""
    due = [(number, name) for number, name in _FILES if number > version]
    # A program may start while an installer is still writing these files. One that is passed over would never be run.
    for expected, (number, name) in enumerate(due, version + 1):
        if number != expected or not os.path.getsize(os.path.join(_FOLDER, name)):
            cause = f"This installation of agent-comm lacks migration {expected}, so the spool was left as it is."
            raise AgentCommError(f"{cause} Let its installer finish, or install it again.", code="spool_unusable")
    for number, name in due:
        with open(os.path.join(_FOLDER, name), encoding="utf-8") as file:
            # executescript() would commit first, so the statements are run one by one.
            statement = ""
            for line in file:
                statement += line
                if sqlite3.complete_statement(statement):
                    connection.execute(statement)
                    statement = ""
        applied(number)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
