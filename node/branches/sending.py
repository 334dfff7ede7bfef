"""Sending a branch with a handoff's command, as `branch.bundle` among its files."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.attachments import folders
from agent_comm.node.attachments.finding import Given, Renamed
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.attachments.staging import Staging
from agent_comm.node.branches import bundles, changes, exchanged, git, leftovers
from agent_comm.node.branches.bundles import Bundle
from agent_comm.node.branches.git import HEADS, Git, Repository
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded, quote
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import baton, deadlines, handoff_files, handoffs
from agent_comm.node.team.commands import Whom

_REMOTES = "refs/remotes/"


@dataclass(frozen=True)
class Files:
    """What goes with a command: files and folders, a branch, or both."""

    paths: Sequence[Given] | None = None
    branch: str | None = None
    base: str | None = None
    repo: str | os.PathLike[str] | None = None
    sandbox: Sandbox | None = None
    progress: Progress = no_progress


@dataclass(frozen=True)
class _Ready:
    files: Staging | None
    about: Json
    """The `branch` of the command's result, if a branch goes."""
    deliverable: str | None = None


def offer(
    spool: Spool,
    agent: str,
    files: Files,
    to: Whom,
    fields: Json | str | None = None,
    note: str | None = None,
    *,
    deadline: deadlines.Given | None = None,
    **terms: str | None,
) -> Json:
    """As `handoffs.offer`. With a branch, the deliverable is commits on it unless another is given."""
    with _staged(spool, files, [], pushed_is_known=True) as ready:
        if not (terms.get("deliverable") or baton.checked(fields).get("deliverable")):
            terms["deliverable"] = ready.deliverable
        return handoffs.offer(spool, agent, to, fields, note, ready.files, deadline=deadline, **terms) | ready.about


def run(
    spool: Spool,
    action: str,
    id: str,
    agent: str,
    files: Files,
    *,
    to: Whom | None = None,
    note: str | None = None,
    proof: str | None = None,
    fields: Json | str | None = None,
    deadline: deadlines.Given | None = None,
) -> Json:
    """As `handoffs.run`, and `awaited`. A bundle leaves out the commits that its recipient has itself sent."""
    if files.branch is not None and action not in handoff_files.COMMANDS:
        raise InvalidInput(f"A branch goes with {', '.join(handoff_files.COMMANDS)}, and not with {action}.")
    theirs = _sent_by_recipient(spool, action, id, agent) if files.branch is not None and not to else []
    # The creator has what it offered. It may not have fetched what has been pushed since.
    with _staged(spool, files, theirs, pushed_is_known=action != "submit") as ready:
        result = handoffs.run(
            spool, action, id, agent, to=to, note=note, proof=proof, fields=fields, files=ready.files, deadline=deadline
        )
    return handoffs.awaited(spool, agent, result) | ready.about


def _sent_by_recipient(spool: Spool, action: str, id: str, agent: str) -> list[Bundle]:
    with spool.read() as db:
        log = handoffs.find(db, id, name := registry.local_name(db, agent))
        received = exchanged.received(Directory(db), log, name)
    owner = log.state.owner if log.state.state in ("submitted", "closed") else None
    found = []
    for each in received:
        if each.by == (log.state.creator if action == "submit" else owner):
            with contextlib.suppress(AgentCommError):
                found.append(bundles.read(each.path))
    return found


@contextlib.contextmanager
def _staged(spool: Spool, files: Files, theirs: Sequence[Bundle], *, pushed_is_known: bool) -> Iterator[_Ready]:
    if files.branch is None:
        if files.base is not None or files.repo is not None:
            raise InvalidInput("A base or a repository goes with a branch. Name one with --branch, such as HEAD.")
        with handoff_files.staged(spool, files.paths, files.sandbox, files.progress) as staged:
            yield _Ready(staged, {})
        return
    if isinstance(files.paths, str | os.PathLike):
        raise InvalidInput('The attachments must be a list of paths, such as ["fix.diff"].')
    repository = git.named(files.repo, files.sandbox)
    tip, name = _resolved(repository.git, validation.label(files.branch, "The branch"))
    without = _left_out(repository.git, tip, files.base, theirs, pushed_is_known)
    changed = changes.of(repository.git, tip, without)
    if files.sandbox and (secrets := changes.secrets(changed)):
        cause = f"A tool cannot send this branch: {changes.some(secrets)} may hold secrets."
        raise AgentCommError(f"{cause} If it must go, ask your user to send it.", code="not_allowed")
    count, _ = changes.latest(repository.git, tip, without)
    warnings = [*_uncommitted(repository, tip, name), *changes.warnings(repository.git, tip, changed)]
    if theirs and not (count or pushed_is_known):
        warnings.append("The branch has no commits beyond those that were offered.")
    with _scratch(spool) as folder:
        bundle = bundles.write(repository.git, folder / bundles.NAME, tip, name, without)
        size = _checked_size(spool, bundle, count)
        paths = [Renamed(bundles.NAME, bundle.path), *(files.paths or ())]
        with handoff_files.staged(spool, paths, files.sandbox, files.progress) as staged:
            assert staged
            staged.warnings += warnings
            about = {"name": git.printable(name or files.branch), "head": tip, "count": count, "size": size}
            place = f"the branch {about['name']}" if name else f"top of {tip[:12]}"
            yield _Ready(staged, {"branch": about}, f"Commits on {place}")


@contextlib.contextmanager
def _scratch(spool: Spool) -> Iterator[Path]:
    """A folder in the home, since /tmp may be memory. Clean-up removes one that a killed process left."""
    folder = Path(os.path.realpath(folders.temporary(spool.home)))
    with folders.storage_errors():
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        folders.remove(folder)


def _resolved(repository: Git, given: str) -> tuple[str, str | None]:
    """The commit that is meant, and its branch if it has one. A branch counts before a tag of the same name."""
    local = repository.refs(HEADS)
    if given in ("HEAD", "@"):
        given = repository.attempt("symbolic-ref", "--quiet", "HEAD") or "HEAD"
    for ref in (HEADS + given, given):
        if ref in local:
            return local[ref], ref.removeprefix(HEADS)
    if tip := repository.commit(given):
        return tip, None
    known = [(name, name) for name in (ref.removeprefix(HEADS) for ref in local)]
    remote = (ref.removeprefix(_REMOTES) for ref in repository.refs(_REMOTES))
    known += [(given, name) for name in remote if name.partition("/")[2] == given]
    near = names.suggest(given, ((name, quote(shown)) for name, shown in known))
    cause = f"The repository has no branch {quote(given.removeprefix(HEADS))} with a commit.{near}"
    raise AgentCommError(f"{cause} See: git branch --all", code="unknown_branch")


def _left_out(
    repository: Git, tip: str, base: str | None, theirs: Sequence[Bundle], pushed_is_known: bool
) -> list[str]:
    """The commits that the other side should have."""
    if base is not None:
        base = validation.label(base, "The base")
        found = repository.refs(HEADS).get(HEADS + base) or repository.commit(base)
        if not (found and repository.attempt("merge-base", found, tip)):
            cause = f"The base {quote(base)} is not a commit that shares history with the branch."
            raise AgentCommError(f"{cause} Name one that the other side has, such as main.", code="unknown_branch")
        return [found]
    known = repository.present(id for bundle in theirs for id in (bundle.tip, *bundle.bases))
    return [*known, *repository.refs(_REMOTES).values()] if pushed_is_known or not known else known


def _uncommitted(repository: Repository, tip: str, name: str | None) -> list[str]:
    if not repository.top:
        return []
    found = leftovers.status(repository.git, submodules="dirty")
    if found.paths and (found.ref == HEADS + name if name else found.head == tip):
        return [f"Changes that are not committed do not travel: {changes.some(found.paths)}."]
    return []


def _checked_size(spool: Spool, bundle: Bundle, count: int) -> int:
    size, limit = bundle.path.stat().st_size, spool.settings.limits.attachment_bytes
    if size > limit:
        cause = f"The branch is {size:,} bytes in {changes.counted(count)}; a message takes at most {limit:,}."
        raise LimitExceeded(cause, "attachment_bytes", "Push it first, name with --base a commit that the other has")
    return size
