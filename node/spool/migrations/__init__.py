"""The spool's numbered migrations. A released file is never edited: a change is a new file with the next number."""

import os
import sqlite3

# "ACOM", in the header of every spool.
APPLICATION_ID = 0x41434F4D

_FOLDER = os.path.dirname(__file__)
_FILES = sorted((int(name[:4]), name) for name in os.listdir(_FOLDER) if name.endswith(".sql"))

VERSION = _FILES[-1][0]


def apply(connection: sqlite3.Connection, version: int) -> None:
    """Brings a spool from `version` to the newest, inside the caller's transaction."""
    for number, name in _FILES:
        if number <= version:
            continue
        with open(os.path.join(_FOLDER, name), encoding="utf-8") as file:
            # executescript() would commit first, so the statements are run one by one.
            statement = ""
            for line in file:
                statement += line
                if sqlite3.complete_statement(statement):
                    connection.execute(statement)
                    statement = ""
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
