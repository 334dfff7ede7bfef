"""A git worktree for each of a worker's conversations: what it starts from, what goes back, and when it may go.

All that is known of one is in the repository, so nothing can fall out of step with it:

    refs/heads/agent-comm-worker/NAME     the work, which outlasts the folder
    refs/agent-comm/NAME/start            the owner's HEAD, if the conversation began without a branch
    refs/agent-comm/NAME/given/COMMIT     each branch that has been taken in

Every call blocks. An error's text names no path of this device, since the sender may read it.
"""

import contextlib
import hashlib
import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agent_comm.node.attachments import folders, sandbox
from agent_comm.node.branches import agent_settings, changes, checkout, git
from agent_comm.node.branches import bundles as bundling
from agent_comm.node.branches.bundles import Bundle, MissingBase
from agent_comm.node.branches.checkout import Checkout
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home

_BRANCHES = "agent-comm-worker/"
_FETCH_SECONDS = 120
_SUBJECTS_SHOWN = 5
_MERGE = "Merge the sender's new commits"


@dataclass(frozen=True)
class Worktree:
    folder: Path
    """Where the agent works: the place in the worktree that the owner's folder has in the repository."""
    branch: str
    notes: tuple[str, ...]
    """Lines for the model, on what this call changed or could not do."""


@dataclass(frozen=True)
class Packed:
    head: str
    text: str


class Worktrees:
    def __init__(self, home: Home, agent: str, address: str, cwd: Path, *, takes_settings: bool) -> None:
        self._home, self._agent, self._cwd, self._takes_settings = home, agent, cwd, takes_settings
        self._identity = {f"GIT_{role}_{key}": address for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        self._locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
        self._guard = threading.Lock()

    @cached_property
    def _repository(self) -> git.Repository:
        return git.find(self._cwd, "The worker's folder", "Name one with --cwd, or leave out --worktree.")

    @cached_property
    def _root(self) -> Path:
        return Path(os.path.realpath(self._home.path)) / sandbox.WORKTREES

    def check(self) -> None:
        """Raises unless git is there, and the folder is in a repository with a commit."""
        self._owners_head()

    def _owners_head(self) -> str:
        if head := self._repository.git.commit("HEAD"):
            return head
        cause = "The worker's repository has no commit at HEAD."
        raise AgentCommError(f"{cause} Make one, or leave out --worktree.", code="no_repository")

    @contextlib.contextmanager
    def _held(self, conversation: str) -> Iterator[Checkout]:
        """A conversation's worktree, for one thread at a time. The id is other people's text, so its hash names it."""
        whose = ascii((str(self._root), str(self._repository.common), self._agent, conversation))
        words = [re.sub("[^a-z0-9_]+", "-", text.lower())[:20].strip("-") for text in (self._agent, conversation)]
        name = "-".join([*filter(None, words), hashlib.sha256(whose.encode()).hexdigest()[:12]])
        with self._guard:
            lock = self._locks.setdefault(name, threading.Lock())
        with lock, folders.storage_errors():
            tree = Checkout(self._repository, self._root / name, _BRANCHES + name, self._identity)
            tree.clear_locks(_start_ref(tree))
            yield tree

    def _origins(self, tree: Checkout) -> dict[str, str]:
        """The refs of the commits that are not the worker's own."""
        return self._repository.git.refs(_namespace(tree))

    def open(self, conversation: str, bundles: Sequence[Path] = ()) -> Worktree:
        """Makes the worktree, or makes it again at the same path, and brings in the `bundles` that are new to it.

        They are all that the conversation was given, oldest first. Only the last must be usable, so that a branch
        which was refused can be sent again in a better form.
        """
        with self._held(conversation) as tree:
            notes: list[str] = []
            for path in self._not_taken(tree, bundles):
                try:
                    notes += self._take(tree, bundling.read(path), is_last=path == bundles[-1])
                except AgentCommError as error:
                    if path == bundles[-1]:
                        raise
                    notes.append(f"An earlier branch of this conversation was left out. {error.message}")
            if not tree.exists():
                notes += self._make(tree)
            return Worktree(self._working_folder(tree), tree.branch, tuple(notes))

    def _not_taken(self, tree: Checkout, bundles: Sequence[Path]) -> Sequence[Path]:
        """The bundles after the last one that was taken in."""
        taken = self._origins(tree) if bundles else {}
        for index in reversed(range(len(bundles))):
            with contextlib.suppress(AgentCommError):
                if _given_ref(tree, bundling.read(bundles[index]).tip) in taken:
                    return bundles[index + 1 :]
        return bundles

    def _make(self, tree: Checkout) -> list[str]:
        repository = self._repository.git
        if not repository.commit(tree.ref):
            if not (origins := list(self._origins(tree).values())):
                repository.run("update-ref", _start_ref(tree), head := self._owners_head())
                origins = [head]
            repository.run("update-ref", tree.ref, repository.run("rev-list", "-1", "--topo-order", *origins, "--"))
        notes = tree.make()
        if (tree.folder / ".gitmodules").exists():
            notes.append("Submodules are not checked out. If you need them: git submodule update --init")
        return notes

    def _working_folder(self, tree: Checkout) -> Path:
        top, cwd = self._repository.top, Path(os.path.realpath(self._cwd))
        folder = tree.folder / cwd.relative_to(top) if top and cwd.is_relative_to(top) else tree.folder
        if Path(os.path.realpath(folder)) == folder:
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                folder.mkdir(parents=True, exist_ok=True)
                return folder
        cause = f"The branch has a link or a file in place of the worker's folder {quote(folder.name)}."
        raise AgentCommError(f"{cause} Send one in which that is a folder.", code="not_allowed")

    def _take(self, tree: Checkout, bundle: Bundle, *, is_last: bool) -> list[str]:
        repository = self._repository.git
        if is_last and bundling.missing(repository, bundle):
            self._fetch_remotes()
        if lacking := bundling.missing(repository, bundle):
            deepen = " (it is shallow: git fetch --unshallow)" * (self._repository.common / "shallow").exists()
            raise MissingBase(
                lacking,
                f"Push that commit, or fetch it on the worker's device{deepen}. Or offer the branch again with --base "
                "and a commit that is there.",
            )
        bundling.unpack(repository, bundle)
        if not self._takes_settings:
            self._check_settings(tree, bundle)
        tree.clear_locks(given := _given_ref(tree, bundle.tip))
        if repository.commit(tree.ref):
            notes = [*tree.make(), *self._bring_in(tree, bundle)]
        else:
            repository.run("update-ref", tree.ref, bundle.tip)
            notes = [f"The worktree starts from the sender's branch {quote(bundle.branch)}, at {bundle.tip[:12]}."]
        repository.run("update-ref", given, bundle.tip)
        return notes

    def _remotes(self) -> list[str]:
        return self._repository.git.run("remote").split()

    def _fetch_remotes(self) -> None:
        """Fetches every branch of the owner's remotes, also in a clone that is bare or follows one branch."""
        repository = self._repository.git
        options = (
            "--quiet",
            "--no-tags",
            "--no-prune",
            "--no-recurse-submodules",
            "--no-write-fetch-head",
            "--refmap=",
        )
        with checkout.exclusive(self._root):
            for remote in self._remotes():
                with contextlib.suppress(AgentCommError):
                    branches = f"+refs/heads/*:refs/remotes/{remote}/*"
                    repository.run("fetch", *options, "--", remote, branches, seconds=_FETCH_SECONDS)

    def _check_settings(self, tree: Checkout, bundle: Bundle) -> None:
        repository = self._repository.git
        # What other conversations brought or wrote does not count as the owner's.
        # Nor does what a sender has pushed, until it is on a remote's default branch or on the owner's current one.
        current = (repository.attempt("symbolic-ref", "--quiet", "HEAD") or "").removeprefix(git.HEADS)
        followed = (f"refs/remotes/{remote}/{name}" for remote in self._remotes() for name in ("HEAD", current) if name)
        refs = repository.refs("refs/heads", "refs/tags", _namespace(tree), *followed)
        known = [id for ref, id in refs.items() if ref == tree.ref or not ref.startswith(git.HEADS + _BRANCHES)]
        new = changes.of(repository, bundle.tip, [*known, *filter(None, [repository.commit("HEAD")])])
        if paths := agent_settings.changed(repository, bundle.tip, new):
            raise AgentCommError(
                f"The branch changes {changes.some(paths)}, from which a coding agent gets its permissions, hooks, "
                "servers or environment, and no message may change those. Take that change out of its commits, or "
                "have it on a local branch of the worker's repository.",
                code="not_allowed",
            )

    def _bring_in(self, tree: Checkout, bundle: Bundle) -> list[str]:
        """Moves the worktree to a later branch of the sender's, or merges that with the worker's commits."""
        origins = list(self._origins(tree).values())
        head, notes = tree.settle(origins or [bundle.tip])
        what = f"The sender's branch {quote(bundle.branch)}, at {bundle.tip[:12]},"
        if not tree.git.walk(head, [bundle.tip, *origins], "-1"):
            if tree.git.attempt("reset", "--quiet", "--keep", bundle.tip) is not None:
                return [*notes, f"{what} is now checked out."]
        elif tree.git.attempt("merge", "--ff", "--no-verify-signatures", "-m", _MERGE, bundle.tip) is not None:
            return [*notes, f"{what} has been merged with your commits."]
        tree.git.attempt("merge", "--abort")
        return [*notes, f"{what} conflicts with your work. Merge it yourself: git merge {bundle.tip}"]

    def pack(self, conversation: str, into: Path, since: str | None = None) -> Packed | None:
        """Commits what the agent left, and writes a bundle into a folder with all that the other side did not give.

        Returns None if the worker has no commits of its own, or if its head is still `since`.
        """
        with self._held(conversation) as tree:
            repository, origins = self._repository.git, self._origins(tree)
            if not (theirs := list(origins.values())):
                return None
            remarks = self._make(tree) if tree.is_damaged() else []
            head, settled = tree.settle(theirs) if tree.exists() else (repository.commit(tree.ref), [])
            if head is None or head == since:
                return None
            count, commits = changes.latest(repository, head, theirs)
            if not count:
                return None
            # The sender lacks what the owner has not pushed. Without a remote, nothing tells what it has.
            if (start := origins.pop(_start_ref(tree), None)) and (pushed := repository.refs("refs/remotes")):
                without = [*origins.values(), *bundling.bases(repository, start, pushed.values())]
            else:
                without = theirs
            into.mkdir(parents=True, exist_ok=True)
            bundling.write(repository, into / bundling.NAME, head, tree.branch, without)
            lines = [f"{changes.counted(count)} in {bundling.NAME}:"]
            lines += [f"  {commit.id[:8]} {commit.subject}" for commit in commits[:_SUBJECTS_SHOWN]]
            lines += [f"  and {count - _SUBJECTS_SHOWN:,} more"] * (count > _SUBJECTS_SHOWN)
            warnings = changes.warnings(repository, head, changes.of(repository, head, theirs))
            return Packed(head, "\n".join([*lines, *remarks, *settled, *warnings]))

    def remove(self, conversation: str, returned: str | None) -> bool:
        """Removes the folder if it is clean, and has no commit beyond `returned`. Returns whether it is gone."""
        with self._held(conversation) as tree:
            back = self._repository.git.present([returned] if returned else [])
            return tree.remove([*back, *self._origins(tree).values()])


def _namespace(tree: Checkout) -> str:
    return f"refs/agent-comm/{tree.folder.name}"


def _start_ref(tree: Checkout) -> str:
    return f"{_namespace(tree)}/start"


def _given_ref(tree: Checkout, tip: str) -> str:
    return f"{_namespace(tree)}/given/{tip}"
