"""Installing, removing and describing a home's services."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent_comm.crypto.encoding import Json
from agent_comm.install import ledger
from agent_comm.node import files, liveness
from agent_comm.node.agents import bridged, registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.node.spool.database import Spool
from agent_comm.service import jobs, restart_check
from agent_comm.service.jobs import ServiceJob
from agent_comm.service.launchd import Launchd
from agent_comm.service.manager import Manager, wait_for
from agent_comm.service.systemd import Systemd
from agent_comm.service.windows import TaskScheduler

MANAGERS: dict[str, Manager] = {manager.name: manager for manager in (Systemd(), Launchd(), TaskScheduler())}
NATIVE = {"darwin": "launchd", "win32": "windows"}.get(sys.platform, "systemd")

# The first start after an upgrade may migrate a large spool.
_READY_SECONDS = 300.0
# How long a manager may take to give a new service its process
_LAUNCH_SECONDS = 10.0


def native() -> Manager:
    return MANAGERS[NATIVE]


@dataclass(frozen=True)
class ServicePlan:
    job: ServiceJob
    action: str
    """What `apply` will report: installed, updated, restarted, started or unchanged."""
    content: bytes
    before: bytes | None


def job_for(home: Home, words: list[str], *, keep: bool) -> ServiceJob:
    """The job for a command. With `keep`, an installed service keeps its options, and only moves to this Python."""
    job = jobs.new(home, words)
    installed = native().read(home, job.name) if keep else None
    if installed is None:
        return job
    # One environment has several names for its Python.
    same = os.path.dirname(installed.python) == os.path.dirname(job.python) and os.path.exists(installed.python)
    return installed if same else replace(installed, python=job.python)


def plan(job: ServiceJob) -> ServicePlan:
    """Works out what installing would do. Raises `no_service_manager`, or `relay_running` for a relay run by hand."""
    manager = native()
    if why := manager.unavailable():
        remedy = f"Run the {job.title} yourself, and keep it running: {typed(job.home, *job.words)}"
        raise AgentCommError(f"There is no service manager to use here: {why} {remedy}", code="no_service_manager")
    path, content = manager.path(job.name), manager.render(job).encode(manager.encoding)
    before = path.read_bytes() if path.exists() else None
    pid = None if before is None else manager.pid(job.name)
    note = liveness.relay_note(job.home) if job.agent is None else None
    if note and pid is None:
        cause = f"A relay that is no service is running on this home ({note.where})."
        again = typed(job.home, "service", "install", *job.words[1:])
        raise AgentCommError(f"{cause} Stop it, then run: {again}", code="relay_running")
    if before != content:
        action = "installed" if before is None else "updated"
    elif pid is None or not manager.starts_by_itself(job.name):
        action = "started"
    else:
        outdated = restart_check.outdated(job.home, note.ready_at if note else restart_check.started_at(pid))
        action = "restarted" if outdated or (note and restart_check.hung(note)) else "unchanged"
    return ServicePlan(job, action, content, before)


def apply(spool: Spool, planned: ServicePlan) -> Json:
    """Installs and starts the service. If it does not come up, what was there before is put back."""
    manager, job = native(), planned.job
    path = manager.path(job.name)
    if planned.action != "unchanged":
        missing = ledger.missing(manager.folders())
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, planned.content, 0o644)
        try:
            manager.start(job.name)
            if not (manager.waits_until_ready or _comes_up(manager, spool, job)):
                raise AgentCommError("It ended, or did not get ready.", code="service_failed")
        except AgentCommError as error:
            log = manager.log_tail(job).strip()
            message = f"The {job.title} did not start as a service. {error.message} {_undo(manager, planned)}"
            message += f" To see why, run it yourself: {typed(job.home, *job.words)}"
            raise AgentCommError(message + (f"\nIts log ends:\n{log}" if log else ""), code="service_failed") from None
        finally:
            ledger.note_made(job.home, missing)
    return {"action": planned.action, **_described(manager, job)}


def _comes_up(manager: Manager, spool: Spool, job: ServiceJob) -> bool:
    def ready() -> bool:
        if job.agent is None:
            return liveness.relay_note(job.home) is not None
        with spool.read() as db:
            return bridged.is_live(job.home, registry.local_name(db, job.agent))

    if not wait_for(lambda: manager.pid(job.name), _LAUNCH_SECONDS):
        return False
    first = manager.pid(job.name)
    return bool(first) and wait_for(lambda: ready() or manager.pid(job.name) != first, _READY_SECONDS) and ready()


def _undo(manager: Manager, planned: ServicePlan) -> str:
    name = planned.job.name
    if planned.before == planned.content:
        return "It stays installed."
    if planned.before is None:
        with contextlib.suppress(AgentCommError):
            manager.remove(name)
        manager.path(name).unlink(missing_ok=True)
        return "It was not installed."
    files.replace(manager.path(name), planned.before, 0o644)
    with contextlib.suppress(AgentCommError):
        manager.start(name)
    return "The earlier service was put back."


def uninstall(home: Home, agent: str | None) -> bool:
    """Stops and removes a service. False if there was none."""
    manager, name = native(), jobs.name(home, agent)
    if name not in manager.installed(home):
        return False
    remove(name)
    return True


def remove(name: str) -> None:
    manager = native()
    if why := manager.unavailable():
        remedy = f"Try again in a session that you logged in to, or delete {manager.path(name)} yourself."
        raise AgentCommError(f"Cannot reach the service manager: {why} {remedy}", code="no_service_manager")
    manager.remove(name)


@contextlib.contextmanager
def with_stop_hint(home: Home) -> Iterator[None]:
    """Adds how to stop the relay to a refusal that asks for that. `uninstall` would forget the service's options."""
    try:
        yield
    except AgentCommError as error:
        if error.code != "relay_running" or not has_relay_service(home):
            raise
        command = native().how_to_stop(jobs.name(home))
        raise AgentCommError(f"{error.message} To stop its service: {command}", code=error.code) from None


def has_relay_service(home: Home) -> bool:
    return native().path(jobs.name(home)).exists()


def status(home: Home) -> list[Json]:
    manager = native()
    return [_described(manager, job) for job in manager.read_all(home)]


def _described(manager: Manager, job: ServiceJob) -> Json:
    pid = manager.pid(job.name)
    return {
        "name": job.name,
        "agent_id": job.agent,
        "running": pid is not None,
        "pid": pid,
        "command": job.command,
        "path": os.fspath(manager.path(job.name)),
        "log": manager.log(job),
    }
