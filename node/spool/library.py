"""Whether the SQLite library that this Python brings can run a spool."""

import contextlib
import sqlite3

from agent_comm.node.errors import AgentCommError

# RHEL 9 and Debian 11 have this one. It lacks RETURNING, DROP COLUMN, `->>`, and ON CONFLICT without its columns.
OLDEST = (3, 34, 0)
# Before this version, a build could leave the JSON functions out.
_ALWAYS_HAS_JSON = (3, 38, 0)


def check() -> None:
    """Raises `sqlite_too_old` for a library that would fail halfway through some command."""
    if sqlite3.sqlite_version_info < OLDEST:
        lack = f"{OLDEST[0]}.{OLDEST[1]} or later"
    elif sqlite3.sqlite_version_info < _ALWAYS_HAS_JSON and not _has_json():
        lack = "one that was built with JSON1"
    else:
        return
    cause = f"This Python has SQLite {sqlite3.sqlite_version}, and agent-comm needs {lack}."
    remedy = "Install it with a Python that has its own SQLite, from conda or with: uv tool install --managed-python ."
    raise AgentCommError(f"{cause} {remedy}", code="sqlite_too_old")


def _has_json() -> bool:
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT json('1')")
        except sqlite3.OperationalError:
            return False
    return True
