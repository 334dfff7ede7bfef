"""All the checks, in order. One that cannot run becomes a finding, and never stops the others."""

import os
import sqlite3
from collections.abc import Iterator

from agent_comm.doctor import (
    a2a,
    away,
    clients,
    directory,
    files,
    firewall,
    network,
    node_data,
    person,
    pools,
    storage,
    supervision,
    upgrade,
    workers,
)
from agent_comm.doctor.findings import Finding, explained, failure, note, warning
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.settings import Settings
from agent_comm.node.spool import library, lock_holder, migrating
from agent_comm.node.spool.reader import ReadOnlySpool


def all_checks(home: Home) -> Iterator[tuple[str, Finding]]:
    """Each finding with the name of its check, as soon as it is made."""
    try:
        library.check()
    except AgentCommError as error:
        yield "spool", explained("failure", error.code, error.message)
        return
    absent = _absent(home)
    yield from [("home", absent)] if absent else _run("home", storage.permissions(home))
    yield from _run("disk", storage.disk(home))
    config = _run("config", node_data.config(home))
    yield from config
    if not absent:
        yield from _node(ReadOnlySpool(home, Settings.load(home.config) if _is_ok(config) else Settings()))
    yield from _run("service", network.services(home))
    yield from _run("clients", clients.configs(home))


def _absent(home: Home) -> Finding | None:
    if os.path.isdir(home.path) and not os.access(home.path, os.R_OK | os.W_OK | os.X_OK):
        return failure("home_unusable", f"You may not use the home {home.path}.", "Run agent-comm as its owner.")
    if os.path.lexists(home.path) and not os.path.isdir(home.path):
        return failure("home_unusable", f"The home {home.path} is no folder.", "Name another with --home.")
    if not (os.path.exists(home.spool) or os.path.exists(home.keys)):
        remedy = f"If yours is elsewhere, name it with --home. To make one: {typed(home, 'setup')}"
        return failure("no_node", f"There is no node in {home.path}.", remedy)
    return None


def _node(spool: ReadOnlySpool) -> Iterator[tuple[str, Finding]]:
    if migrating.is_under_way(spool.home) and not ((holder := lock_holder.find(spool.home)) and holder.stopped_by):
        remedy = f"Let it finish, and run doctor again. To follow it: {typed(spool.home, 'upgrade')}"
        yield "spool", warning("spool_upgrading", "The spool is being upgraded, so it was not checked.", remedy)
        return
    lock = _run("spool", storage.write_lock(spool.home))
    yield from lock
    is_locked_out = any(finding.code == "not_checked" for _, finding in lock)
    file = [] if is_locked_out else _run("spool", node_data.spool_file(spool))
    yield from file
    readable = bool(file) and _is_ok(file[:1])
    relay = _run("relay", network.relay(spool.home, spool if readable else None))
    yield from relay
    yield from _run("upgrade", upgrade.earlier_programs(spool.home))
    yield from _run("upgrade", upgrade.copy_kept(spool))
    yield from _run("firewall", firewall.check(spool.home))
    if not readable:
        message = "Keys, peers, mail and secrets were not checked."
        yield "mesh", note("not_checked", message, "Deal with the spool first.")
        return
    yield from _run("keys", node_data.keys(spool))
    yield from _run("mesh", network.membership(spool))
    yield from _run("mesh", network.guessed_codes(spool))
    # What a stopped or hung relay last said of its peers is no longer known to be true.
    if relay[0][1].code in ("ok", "relay_outdated"):
        yield from _run("peers", network.peers(spool))
    yield from _run("agents", directory.listings(spool))
    yield from _run("access", directory.guests(spool))
    yield from _run("supervise", supervision.readers(spool))
    yield from _run("mail", node_data.mail(spool))
    yield from _run("workers", workers.waiting_mail(spool))
    yield from _run("a2a", a2a.served(spool))
    yield from _run("pools", pools.workers(spool))
    yield from _run("person", person.reachable(spool))
    yield from _run("person", person.notified(spool))
    yield from _run("files", files.stored(spool))
    yield from _run("files", files.transfers(spool))
    yield from _run("secrets", node_data.secret_ages(spool))
    yield from _run("away", away.state(spool))


def _is_ok(found: list[tuple[str, Finding]]) -> bool:
    return all(finding.level == "ok" for _, finding in found)


def _run(check: str, findings: Iterator[Finding]) -> list[tuple[str, Finding]]:
    found = []
    try:
        for finding in findings:
            found.append(finding)
    except (AgentCommError, sqlite3.DatabaseError) as error:
        if isinstance(error, AgentCommError) and error.code != "malformed":
            found.append(explained("failure", error.code, error.message))
        else:
            # SQLite's check cannot see damage inside a row. A malformed record is such: it was checked when stored.
            remedy = "Restore a backup, or stop agent-comm and move the spool away to start with an empty one."
            found.append(failure("spool_damaged", f"The spool is damaged ({str(error).rstrip('.')}).", remedy))
    except OSError as error:
        found.append(failure("os_error", f"{error}.", "Check the path and its permissions."))
    return [(check, finding) for finding in found]
