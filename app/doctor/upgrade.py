"""Checks of an upgrade: the programs that still run the earlier version, and the way back."""

import itertools
import os
from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, duration, note, warning
from agent_comm.node import liveness
from agent_comm.node.home import Home, typed
from agent_comm.node.settings import MIB
from agent_comm.node.spool import lock_holder, way_back
from agent_comm.node.spool.database import SpoolReader
from agent_comm.service import restart_check

_MAX_PROGRAMS = 20
_REMEDIES = {
    "agent-comm mcp": "Reconnect agent-comm in its client (in Claude Code: /mcp), or restart that client.",
    "agent-comm hook": "The next turn in its client's window starts it anew.",
    "agent-comm bridge": "If it is finishing its work, it restarts by itself. Otherwise stop it, and start it again.",
}


def earlier_programs(home: Home) -> Iterator[Finding]:
    """Each program that has the spool open and is older than the installed code. The relay has its own check."""
    relay, installed_at = liveness.relay_note(home), restart_check.installed_at()
    passed_over = os.getpid(), relay and relay.pid
    users = lock_holder.users(home, lambda pid: pid not in passed_over and restart_check.started_at(pid) < installed_at)
    for user in itertools.islice(users, _MAX_PROGRAMS):
        started_by = f", started by {user.parent}," if user.parent else ""
        message = f"Process {user.pid} ({user.command}){started_by} is older than the installed agent-comm."
        yield warning("program_outdated", message, _REMEDIES.get(user.command, "Stop it, and start it again."))


def copy_kept(spool: SpoolReader) -> Iterator[Finding]:
    if made_at := way_back.made_at(home := spool.home):
        left = duration(made_at + way_back.KEEP_SECONDS - spool.clock())
        message = f"The spool from before its upgrade is kept for {left} more ({way_back.size(home) / MIB:.1f} MiB)."
        command = typed(home, "backup", "--before-upgrade", "FILE")
        yield note("way_back", message, f"To go back, begin with: {command}. To free it, delete {way_back.path(home)}")
