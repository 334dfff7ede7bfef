"""What `uninstall` does. It is all planned first, with no change made, so that it can be shown before it is done."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from agent_comm.doctor.findings import count, first_few
from agent_comm.install import ledger, removal, write
from agent_comm.install.config_files import SERVER
from agent_comm.node.attachments.sandbox import WORKTREES
from agent_comm.node.backup import purge
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home, typed
from agent_comm.service import control


@dataclass
class UninstallPlan:
    home: Home
    services: list[str]
    files: list[tuple[removal.FileRemoval, str]] = field(default_factory=list)
    """Each config that changes, and whether it is `updated` or `deleted`."""
    backups: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    """Those that we made, the deepest first. One goes only if it is empty by then."""
    node: purge.Purge | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[AgentCommError] = field(default_factory=list)

    @property
    def purged(self) -> list[Path]:
        return self.node.paths if self.node else []


def plan(home: Home, *, purges: bool) -> UninstallPlan:
    recorded = ledger.read(home)
    found = removal.plan(home, recorded)
    planned = UninstallPlan(home, control.native().installed(home), notes=found.kept, problems=found.problems)
    for file in found.files:
        with _noting(planned.problems):
            if file.parts and (action := file.change().action) != "unchanged":
                planned.files.append((file, action))
            planned.backups += [] if file.keeps_backups else file.backups()
    # A release that kept no ledger made these too.
    named = {file.path.parent for file in found.files if file.path.parent.name == SERVER and file.path.suffix == ".mjs"}
    planned.folders = sorted(filter(os.path.isdir, recorded.made | named), reverse=True)
    if purges:
        planned.node = purge.plan(home)
    planned.notes += _node_notes(home, planned.node)
    return planned


def check_idle(planned: UninstallPlan) -> None:
    """Refuses a purge while anything runs on the node, apart from the services that are about to be stopped."""
    processes: list[psutil.Process] = []
    for pid in filter(None, map(control.native().pid, planned.services)):
        with contextlib.suppress(psutil.Error):
            service = psutil.Process(pid)
            processes += [service, *service.children(recursive=True)]
    if planned.purged:
        purge.check_idle(planned.home, {process.pid for process in processes})


def changes(planned: UninstallPlan) -> list[str]:
    """A sentence for each change."""
    lines = [f"Stop and remove the service {control.native().path(name)}" for name in planned.services]
    for file, action in planned.files:
        verb = "Delete" if action == "deleted" else "Take agent-comm out of"
        lines.append(f"{verb} {file.path} ({', '.join(file.clients)})")
    lines += [f"Delete the backup {path}" for path in planned.backups]
    if planned.node and planned.purged:
        node = f"the node {planned.node.name}" if planned.node.name else "the node"
        lines.append(f"Delete {node} in {planned.home.path} for good: its mail, files, keys and settings")
    return lines


def _node_notes(home: Home, node: purge.Purge | None) -> Iterator[str]:
    if node is None:
        if os.path.exists(home.spool):
            yield f"Mail and keys stay in {home.path}. To delete them too: {typed(home, 'uninstall', '--purge')}"
        return
    lost = {"unread message": node.unread, "undelivered message": node.unsent, "held envelope": node.held}
    if any(lost.values()):
        yield f"Lost with the node: {', '.join(count(number, noun) for noun, number in lost.items() if number)}."
    if node.peers:
        yield (
            f"The mesh is not told, so {first_few(node.peers, 5)} will still list this node, and mail for it will wait "
            f"until it expires. On a member, run: agent-comm peers revoke {node.name}. A backup can bring the node "
            "back until then; without one, this device needs a new invitation."
        )
    kept = [path for path in node.kept if path != ledger.path(home)]
    if worktrees := [str(path) for path in kept if path.parent == home.path / WORKTREES]:
        yield f"Worktrees may hold work, so they stay. Use `git worktree remove` on: {first_few(worktrees, 5)}"
    if others := [str(path) for path in kept if str(path) not in worktrees]:
        yield f"These stay, since agent-comm did not write them: {first_few(others, 5)}"


def carry_out(planned: UninstallPlan) -> None:
    """Does as much as it can. What fails moves from the plan to its problems, and keeps the node from being purged."""
    home, problems = planned.home, planned.problems
    services, files, planned.services, planned.files = planned.services, planned.files, [], []
    # Bridges first, so that the relay is still there to send what they give back.
    for name in reversed(services):
        with _noting(problems):
            control.remove(name)
            planned.services.insert(0, name)
    for file, _ in files:
        try:
            write.apply([change := file.change()], backs_up=False)
            planned.files.append((file, change.action))
        except AgentCommError as error:
            problems.append(error)
            planned.backups = [path for path in planned.backups if path not in file.backups()]
    for path in planned.backups:
        with _noting(problems):
            path.unlink(missing_ok=True)
    for folder in planned.folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
    # A service or client that still has us would make a new node at its next start.
    if not problems:
        with _noting(problems):
            _forget(home)
            if planned.purged:
                purge.delete(home)


def _forget(home: Home) -> None:
    """Deletes the ledger, and the home if `install` made that for the ledger alone."""
    if os.path.exists(ledger.path(home)):
        ledger.path(home).unlink()
        with contextlib.suppress(OSError):
            home.path.rmdir()


@contextlib.contextmanager
def _noting(problems: list[AgentCommError]) -> Iterator[None]:
    try:
        yield
    except AgentCommError as error:
        problems.append(error)
    except OSError as error:
        message = f"Cannot remove {error.filename}: {error.strerror}. Mend that, and try again."
        problems.append(AgentCommError(message, code="os_error"))
