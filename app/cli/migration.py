"""Showing a migration of the spool: as a bar at a terminal, and as lines in the log of a relay or bridge."""

import logging
import sys
import time

from agent_comm.cli import progress
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.migrating import Migration
from agent_comm.relay.workers import systemd

log = logging.getLogger(__name__)

_LINE_SECONDS = 5.0


def open_showing_progress(home: Home, *, keeps_copy: bool = True) -> Spool:
    logged_at = -_LINE_SECONDS

    with progress.shown() as bar:

        def report(step: str, done: int, total: int | None) -> None:
            nonlocal logged_at
            bar(step, done, total)
            if (now := time.monotonic()) - logged_at >= _LINE_SECONDS:
                logged_at = now
                systemd.notify(systemd.STILL_STARTING)
                if not sys.stderr.isatty():
                    log.info("The spool has an earlier format. %s: %d%%", step, 100 * done // (total or 1))

        return open_spool(home, migration=Migration(report, keeps_copy))
