"""Storage errors: those of SQLite and the OS, turned into errors that name the cause and the remedy."""

import errno
import sqlite3
from pathlib import Path

from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import migrations

_UNUSABLE = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
# The codes of errors that may go away, so that a long-running program tries again
TRANSIENT = ("disk_full", "spool_busy", "spool_unusable")


class Busy(AgentCommError):
    """Another writer kept the spool, so the transaction never began."""

    code = "spool_busy"


class StorageErrors:
    """A context manager that turns SQLite and OS errors into AgentCommErrors. Those that mean a bug pass through."""

    def __init__(self, path: Path, lock_seconds: float) -> None:
        self._path = path
        self._lock_seconds = lock_seconds
        self.closed = False

    def __enter__(self) -> None:
        if self.closed:
            raise self.error("closed", "has been closed by this program. Open a new client.")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if kind and isinstance(error, sqlite3.DatabaseError | OSError) and (explained := self._explain(error)):
            raise explained from error

    def error(self, code: str, text: str) -> AgentCommError:
        return AgentCommError(f"The spool {self._path} {text}", code=code)

    def newer(self, version: int) -> AgentCommError:
        cause = f"has format {version}, and this agent-comm knows format {migrations.VERSION}."
        return self.error("spool_newer", f"{cause} Upgrade agent-comm, then restart this program.")

    def damaged(self, cause: object) -> AgentCommError:
        remedy = "Restore a backup, or move it away to start with an empty one."
        return self.error("spool_damaged", f"is damaged or is no database ({cause}). It was left as it is. {remedy}")

    def busy(self) -> Busy:
        cause = f"The spool {self._path} stayed busy for {self._lock_seconds:g} s, so nothing was stored."
        return Busy(f"{cause} Try again; if it lasts, look for a suspended agent-comm process.")

    def _explain(self, error: sqlite3.DatabaseError | OSError) -> AgentCommError | None:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return self.error("disk_full", "is on a full disk, so nothing was stored. Free some space and try again.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self.damaged(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            return self.error("closed", "is being closed by this program. Try again once it has restarted.")
        if code == sqlite3.SQLITE_BUSY:
            return self.busy()
        if code in _UNUSABLE or isinstance(error, OSError):
            remedy = "Check that its disk is local and not full, and that you may write to its folder."
            return self.error("spool_unusable", f"cannot be used ({error}), so nothing was stored. {remedy}")
        return None
