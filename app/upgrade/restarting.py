"""Restarting a relay, a bridge or a waiting hook on the version that has been installed under it."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from agent_comm.node import liveness
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import migrations
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.errors import NEWER, TRANSIENT
from agent_comm.upgrade import installation

log = logging.getLogger(__name__)

# The key of the liveness lock that a bridge holds while it finishes its work on the earlier version
_FINISHING = "upgrading:finishing"
_LOOK_SECONDS = 1.0
# How long a program that can no longer use its spool waits for the installer to finish
_INSTALL_SECONDS = 60.0


class Successor:
    """The version that may be installed while this process runs."""

    def __init__(self) -> None:
        self._installation = installation.pin()
        self._environment = dict(os.environ)
        self._is_ready = False
        self.is_due = False
        """Set once this process should stop, and `start` the successor."""
        self.arguments = sys.argv[1:]

    async def wait(
        self, spool: Spool, stop_taking_work: Callable[[], None] = lambda: None, is_busy: Callable[[], bool] = bool
    ) -> None:
        """Returns when the restart is due: a new version is ready, and no work in hand would be lost by starting it."""
        with contextlib.ExitStack() as finishing:
            while not self._installation.is_replaced():
                await asyncio.sleep(_LOOK_SECONDS)
            # From now on, so that a process whose trial of the new version ends sooner waits for this one's work.
            if is_busy():
                _hold_back_others(spool, finishing)
            log.info("The installed agent-comm has changed. This program restarts once the new version can be started.")
            while not await asyncio.to_thread(self._installation.successor_is_ready):
                await asyncio.sleep(_LOOK_SECONDS / 2)
            self._is_ready = True
            stop_taking_work()
            if is_busy():
                _hold_back_others(spool, finishing)
                log.info("The work in hand is finished first. New mail waits.")
            await _while(spool, is_busy)

        # The first process of a new format migrates the spool, after which no bridge could store its result.
        def would_cut_work_short() -> bool:
            return migrations.installed_version() != migrations.VERSION and liveness.is_live(spool.home, _FINISHING)

        if would_cut_work_short():
            log.info("The restart waits for a bridge to finish its work.")
        await _while(spool, would_cut_work_short)
        self.is_due = True

    @contextlib.contextmanager
    def taking_over(self) -> Iterator[None]:
        """Makes the restart due if the block fails because the successor has migrated the spool."""
        try:
            yield
        except AgentCommError as error:
            if error.code != NEWER or not self._installation.is_replaced():
                raise
            _default_signals()
            deadline = time.monotonic() + _INSTALL_SECONDS
            while not (self._is_ready or self._installation.successor_is_ready()):
                if time.monotonic() > deadline:
                    raise
                time.sleep(_LOOK_SECONDS / 2)
            self.is_due = True

    def start(self, stdin: bytes | None = None) -> NoReturn:
        """Runs this command again on the new version, in place of this process. Release all locks and ports first."""
        restarted = f"{installation.RESTARTED_AT}{time.time():.3f}"
        command = [sys.executable, "-P", restarted, "-m", "agent_comm", *self.arguments]
        _default_signals()
        if sys.platform != "win32":
            log.info("Restarting on the new version.")
            if stdin is not None:
                _replace_stdin(stdin)
            os.execve(sys.executable, command, self._environment)
        # Windows cannot replace a process. A child would outlive a task or hook that is ended, but it shares a
        # terminal's Ctrl-C and its closing.
        if stdin is None and sys.stderr.isatty():
            log.info("Restarting on the new version.")
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call(command, env=self._environment))
        raise AgentCommError(
            "A new version of agent-comm was installed, so this program has stopped. No mail is lost. A service starts "
            "again within a minute, and a hook with the next turn. Otherwise, start it again.",
            code="upgraded",
        )


def _hold_back_others(spool: Spool, until: contextlib.ExitStack) -> None:
    with contextlib.suppress(AgentCommError), spool.write():
        until.enter_context(contextlib.closing(liveness.LivenessLock(spool.home, _FINISHING)))


async def _while(spool: Spool, condition: Callable[[], bool]) -> None:
    """Waits while the condition holds, but no longer than this process can use the spool."""
    while condition():
        try:
            with spool.read():
                pass
        except AgentCommError as error:
            if error.code not in TRANSIENT:
                return
        await asyncio.sleep(_LOOK_SECONDS / 4)


def _default_signals() -> None:
    """A stopped loop's handler would swallow a request to stop, and the program would start again in spite of it."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, signal.SIG_DFL)):
        if callable(signal.getsignal(number)):
            signal.signal(number, handler)


def _replace_stdin(data: bytes) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        os.dup2(file.fileno(), 0)
