"""Storage errors: those of SQLite and the OS, turned into errors that name the cause and the remedy."""

import errno
import sqlite3

from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.spool import migrations

_UNUSABLE = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
# The codes of errors that may go away, so that a long-running program tries again
TRANSIENT = ("disk_full", "spool_busy", "spool_unusable")
NEWER = "spool_newer"


class Busy(AgentCommError):
    """Another writer kept the spool, so the transaction never began."""

    code = "spool_busy"


class Older(AgentCommError):
    """The spool has an earlier format, and its opener did not want it migrated."""

    code = "spool_older"


class StorageErrors:
    """A context manager that turns SQLite and OS errors into AgentCommErrors. Those that mean a bug pass through."""

    def __init__(self, home: Home, lock_seconds: float) -> None:
        self._home = home
        self._path = home.spool
        self._lock_seconds = lock_seconds
        self.names_holder = True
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
        if (migrations.installed_version() or 0) >= version:
            return self.error(NEWER, f"{cause} The installed version knows it, so restart this program.")
        return self.error(NEWER, f"{cause} Upgrade agent-comm, then restart this program.")

    def older(self, version: int) -> Older:
        remedy = f"Upgrade it with: {typed(self._home, 'upgrade')}"
        return Older(f"The spool {self._path} has the earlier format {version}. {remedy}")

    def being_upgraded(self) -> Busy:
        remedy = f"No mail is lost. Try again soon, or follow it with: {typed(self._home, 'upgrade')}"
        return Busy(f"The spool {self._path} is being upgraded by another process. {remedy}")

    def damaged(self, cause: object) -> AgentCommError:
        remedy = "Restore a backup, or move it away to start with an empty one."
        return self.error("spool_damaged", f"is damaged or is no database ({cause}). It was left as it is. {remedy}")

    def busy(self, seconds: float, *, name_holder: bool = True) -> Busy:
        """The error after a wait of so many seconds. Finding the holder takes some milliseconds."""
        cause = f"The spool {self._path} stayed busy for {seconds:g} s, so nothing was stored."
        if name_holder and self.names_holder:
            # Imported here so that sending and reading load no psutil.
            from agent_comm.node.spool import lock_holder

            if holder := lock_holder.find(self._home):
                return Busy(f"{cause} {holder.cause} {holder.remedy}")
        return Busy(f"{cause} Try again; if it lasts, run agent-comm doctor on its device.")

    def _explain(self, error: sqlite3.DatabaseError | OSError) -> AgentCommError | None:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return self.error("disk_full", "is on a full disk, so nothing was stored. Free some space and try again.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self.damaged(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            return self.error("closed", "is being closed by this program. Try again once it has restarted.")
        if code == sqlite3.SQLITE_BUSY:
            return self.busy(self._lock_seconds)
        if code in _UNUSABLE or isinstance(error, OSError):
            remedy = "Check that its disk is local and not full, and that you may write to its folder."
            return self.error("spool_unusable", f"cannot be used ({error}), so nothing was stored. {remedy}")
        return None
