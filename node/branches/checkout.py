"""One linked worktree on a branch of its own: making it, keeping its commits on that branch, and removing it.

While its folder is made or removed, a marker stands beside it. A folder with a marker holds no work, so what a killed
process left is simply deleted. A folder without one is never deleted unless it is clean.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from agent_comm.node import files, locks
from agent_comm.node.attachments import folders
from agent_comm.node.branches import leftovers
from agent_comm.node.branches.git import HEADS, TIMEOUT_SECONDS, Git, Repository, is_linked
from agent_comm.node.branches.leftovers import Status
from agent_comm.node.errors import AgentCommError

# A lock file of git's that is this old, between two turns, belongs to a git that was killed.
_STALE_SECONDS = 10
# What git keeps while a command is half done, and that command
_UNFINISHED = {"rebase-merge": "rebase", "rebase-apply/applying": "am", "rebase-apply": "rebase", "sequencer": "revert"}


@contextlib.contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Git fails if it fetches twice at once, or meets a worktree that is half registered. So these take turns."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.closing(locks.FileLock(root / ".lock")) as lock:
        if not lock.acquire(TIMEOUT_SECONDS):
            raise AgentCommError("Another conversation keeps the repository busy. Try again.", code="git_timeout")
        yield


class Checkout:
    def __init__(self, repository: Repository, folder: Path, branch: str, identity: Mapping[str, str]) -> None:
        self.folder, self.branch, self.ref = folder, branch, HEADS + branch
        self._repository = repository
        self._own = repository.common / "worktrees" / folder.name
        self._marker = folder.with_name(f"{folder.name}.incomplete")
        self.git = Git(folder, variables={**identity, "GIT_DIR": str(self._own), "GIT_WORK_TREE": str(folder)})

    def exists(self) -> bool:
        return not self._marker.exists() and is_linked(self.folder, self._own, self._repository.common)

    def is_damaged(self) -> bool:
        """Whether the folder may hold work, but is no longer this worktree."""
        return os.path.lexists(self.folder) and not self._marker.exists() and not self.exists()

    def make(self) -> list[str]:
        """Makes the folder from the branch, unless it exists. Returns what its user should know."""
        if self.exists():
            return []
        git, remarks = self._repository.git, []
        with exclusive(self.folder.parent):
            if self.is_damaged():
                aside = self.folder.rename(self.folder.with_name(f"{self.folder.name}.kept-{os.urandom(4).hex()}"))
                remarks.append(f"The worktree was damaged, and is made anew. Its files are beside it, in {aside.name}.")
            remarks += self._unregister()
            if self.ref in git.checked_out():
                cause = f"The branch {self.branch} is checked out in another folder of the worker's device."
                raise AgentCommError(f"{cause} Switch that folder to another branch.", code="branch_checked_out")
            files.replace(self._marker, b"")
            git.run("worktree", "add", "--quiet", "--no-checkout", str(self.folder), self.branch)
        self.git.run("reset", "--quiet", "--hard")
        files.remove(self._marker)
        files.sync_folder(self.folder.parent)
        return remarks

    def _unregister(self) -> list[str]:
        """Deletes the folder and git's record of it. `git worktree prune` would also forget the owner's worktrees."""
        head = self._repository.git.commit(f"worktrees/{self._own.name}/HEAD") if self._own.exists() else None
        remarks = self._keep(head) if head else []
        folders.remove(self.folder)
        folders.remove(self._own)
        return remarks

    def _keep(self, commit: str) -> list[str]:
        """Gives a commit a branch, unless one has it."""
        git, name = self._repository.git, f"{self.branch}-kept-{commit[:8]}"
        if not git.walk(commit, git.refs("refs").values(), "-1"):
            return []
        git.run("update-ref", HEADS + name, commit)
        return [_kept(name)]

    def clear_locks(self, *refs: str) -> None:
        """Removes the lock files that a killed git left on this worktree, its branch and these refs."""
        of_refs = (self._repository.common / ref for ref in (self.ref, *refs))
        for locked in (*(self._own / name for name in ("index", "HEAD", "ORIG_HEAD")), *of_refs):
            lock, deadline = locked.with_name(f"{locked.name}.lock"), time.monotonic() + _STALE_SECONDS
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                while time.time() - lock.stat().st_mtime < _STALE_SECONDS and time.monotonic() < deadline:
                    time.sleep(0.05)
                lock.unlink()

    def settle(self, given: Sequence[str]) -> tuple[str, list[str]]:
        """Gets all work onto the branch, and the folder onto that. Returns its head, and what a reader should know.

        The commits `given` are not this worktree's work.
        """
        found, remarks = leftovers.status(self.git), []
        for name, command in _UNFINISHED.items():
            if (self._own / name).exists():
                self.git.attempt(command, "--quit")
                remarks.append("A rebase or a series of commits was left half done, and goes as far as it got.")
        if found.ref != self.ref or found.head is None:
            remarks += self._return_to_branch(found, given)
            found = leftovers.status(self.git)
        merging = (self._own / "MERGE_HEAD").exists()
        if found.head and not (found.paths or merging):
            return found.head, remarks
        remarks += leftovers.commit(self.git, found, merging=merging)
        return self.git.run("rev-parse", "HEAD"), remarks

    def _return_to_branch(self, found: Status, given: Sequence[str]) -> list[str]:
        """Moves the branch to where the agent went. Any other branch may be the owner's, and is never committed to."""
        git, remarks = self.git, []
        before = git.commit(self.ref)
        if before and found.head and not found.paths and not git.walk(found.head, [before, *given], "-1"):
            git.run("checkout", "--quiet", self.branch, "--")
            return []
        head = found.head or before or given[0]
        if before and git.walk(before, [head, *given], "-1"):
            git.run("update-ref", HEADS + (name := f"{self.branch}-kept-{before[:8]}"), before)
            remarks.append(_kept(name))
        git.run("update-ref", self.ref, head)
        git.run("symbolic-ref", "HEAD", self.ref)
        return remarks

    def remove(self, safe: Sequence[str]) -> bool:
        """Removes the folder, unless it has anything that the commits `safe` lack. Returns whether it is gone."""
        git = self._repository.git
        heads = [git.commit(self.ref)]
        if self.exists():
            found = leftovers.status(self.git)
            # A submodule keeps its commits in `modules`, and `locked` is the owner's wish.
            held = any((self._own / name).exists() for name in (*_UNFINISHED, "MERGE_HEAD", "modules", "locked"))
            if found.paths or held:
                return False
            heads.append(found.head)
        elif self.is_damaged():
            return False
        if any(git.walk(head, safe, "-1") for head in heads if head):
            return False
        with exclusive(self.folder.parent):
            files.replace(self._marker, b"")
            self._unregister()
            if self.folder.exists():
                return False
            files.remove(self._marker)
        return True


def _kept(branch: str) -> str:
    return f"Commits that the agent moved away from stay on the worker's device, on the branch {branch}."
