"""Making a local branch of the commits that came with a handoff. No working tree or index is touched."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import asdict

from agent_comm.crypto.encoding import MAX_INTEGER, Json
from agent_comm.node import validation
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.branches import agent_settings, bundles, changes, exchanged, git
from agent_comm.node.branches.bundles import Bundle, MissingBase
from agent_comm.node.branches.exchanged import MAIL, Received
from agent_comm.node.branches.git import HEADS, Git
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home, shell_line, typed
from agent_comm.node.mail import queries
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoff_files, handoffs, permissions, screening
from agent_comm.node.team.events import Event
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log


def fetch(
    spool: Spool,
    id: str,
    agent: str,
    repo: str | os.PathLike[str] | None = None,
    name: str | None = None,
    sandbox: Sandbox | None = None,
) -> Json:
    """Makes or fast-forwards the branch `name` to the newest commits that an agent was sent in a handoff."""
    with spool.read() as db:
        directory, me = Directory(db), AgentRef(LOCAL, registry.local_name(db, agent))
        log = screening.as_read_by(directory, handoffs.find(db, id, me.agent), me.agent)
        received, turns = exchanged.received(directory, log, me.agent), exchanged.turns(log, me)
        _check_arrived(directory, log, me, received, turns)
        newest = received[-1]
        is_later, remarks = _placed(directory, log, me, received, turns)
        sender, allowed = directory.address(*newest.by), permissions.expected_state(directory, log).commands_of(me)
    found = git.named(repo, sandbox)
    branch = f"handoff/{log.id}" if name is None else validation.label(name, "The branch's name")
    ref = git.branch_ref(found.git, branch)
    bundle = _unpacked(found.git, received, sender)
    outcome = _moved(found.git, ref, bundle.tip)
    count, commits = changes.latest(found.git, bundle.tip, bundle.bases)
    remarks += _remarks(found.git, bundle)
    if outcome == "ahead":
        remarks.append(f"{branch} has these commits already, and later ones.")
    return {
        "success": True,
        "handoff_id": log.id,
        "state": log.state.state,
        "proof": log.state.proof or None,
        "branch": branch,
        "head": bundle.tip,
        "changed": outcome == "moved",
        "count": count,
        "commits": [asdict(commit) for commit in commits],
        "by": sender,
        "move": newest.move,
        "message_id": newest.message_id,
        "after_submission": is_later,
        "next": _next_steps(spool.home, log.id, me.agent, allowed, branch, bundle, repo),
        **({"warning": " ".join(remarks)} if remarks else {}),
    }


def _check_arrived(
    directory: Directory, log: Log[Handoff], me: AgentRef, received: Sequence[Received], turns: Sequence[Event]
) -> None:
    """Raises, with the reason, unless the agent's newest bundle is here."""
    status = {entry["message_id"]: entry["status"] for entry in handoff_files.listing(directory, log, (), me.agent)}
    with_files = [event for event in turns if event.id in status]
    if with_files and status[(last := with_files[-1]).id] == "on_the_way":
        cause = f"The files of {directory.address(*last.by)}'s {last.action} are still on their way."
        raise AgentCommError(f"{cause} Keep the relay running, and try again.", code="on_the_way")
    if received:
        return
    see = f"See: {typed(directory.db.home, 'handoff', 'show', log.id)}"
    if with_files and status[with_files[-1].id] == "removed":
        cause = "Clean-up has removed this handoff's files. Ask for the branch to be sent again."
    elif not turns:
        awaited = log.state.state in ("offered", "accepted")
        cause = f"Nothing has been submitted{' yet' * awaited}: the handoff is {log.state.state}."
        cause += " You are told by mail of a submission." * awaited
    elif turns[-1].action == "submit":
        cause = f"{directory.address(*turns[-1].by)} submitted no commits. Read its proof, or reopen the handoff."
    else:
        cause = f"No branch came to {me.agent} with this handoff. Ask {directory.address(*turns[-1].by)} for one."
    raise AgentCommError(f"{cause} {see}", code="no_commits")


def _placed(
    directory: Directory, log: Log[Handoff], me: AgentRef, received: Sequence[Received], turns: Sequence[Event]
) -> tuple[bool, list[str]]:
    """Whether the newest bundle came after the latest submission. If it is not that submission's, also a remark."""
    newest = received[-1]
    if me != log.state.creator or (turns and turns[-1].action != "submit"):
        return False, []
    if not turns:
        return False, ["These commits came by mail, without a submission, so the work may be unfinished."]
    if log.state.state in ("offered", "accepted", "blocked"):
        return False, ["The handoff has been reopened and not yet submitted again, so more commits may follow."]
    if turns[-1].id == newest.message_id:
        return False, []
    if newest.move == MAIL and _follows(directory, log, me, newest, turns[-1]):
        return True, ["The newest of these commits came after the submission, so its proof may not cover them."]
    return False, ["The latest submission brought no commits. These came before it."]


def _follows(directory: Directory, log: Log[Handoff], me: AgentRef, mail: Received, submission: Event) -> bool:
    """Whether mail was sent after a submission. Of one without files, only the arrival of its notice is known."""
    db = directory.db
    if (header := queries.header(db, submission.id)) and submission.by == mail.by:
        sent = queries.load_by_seq(directory, header["seq"]).timestamp
        return (mail.timestamp, mail.seq) > (sent, header["seq"])
    later = queries.conversation_page(db, log.id, me.agent, mail.seq, MAX_INTEGER, MAX_INTEGER, False)
    messages = (queries.load_by_seq(directory, seq, me.agent) for seq in later)
    return not any(m.notice and (m.payload_data or {}).get("event") == "submit" for m in messages)


def _unpacked(repository: Git, received: Sequence[Received], sender: str) -> Bundle:
    """Stores the objects of the newest bundle, and of the earlier ones if it builds on them."""
    bundle = bundles.read(received[-1].path)
    if bundles.missing(repository, bundle):
        for each in received[:-1]:
            with contextlib.suppress(AgentCommError):
                if not bundles.missing(repository, earlier := bundles.read(each.path)):
                    bundles.unpack(repository, earlier)
    if lacking := bundles.missing(repository, bundle):
        raise MissingBase(
            lacking,
            "Run git fetch (with --unshallow in a shallow clone) and try again, or name the right repository with "
            f"--repo. Or ask {sender} to send the branch with --base and a commit that you have.",
        )
    bundles.unpack(repository, bundle)
    return bundle


def _moved(repository: Git, ref: str, tip: str) -> str:
    """Makes or fast-forwards a branch. Returns `moved`, or that it was the `same` or `ahead`."""
    local, name = repository.refs(HEADS), ref.removeprefix(HEADS)
    if (before := local.get(ref)) and repository.contains(before, tip):
        return "same" if before == tip else "ahead"
    another = "fetch under another name with --as NAME"
    if before and not repository.contains(tip, before):
        cause = f"The branch {quote(name)} has commits that the handoff's lacks, so it is left as it is."
        raise AgentCommError(f"{cause} Run git merge {tip} on it, or {another}.", code="diverged")
    if ref in repository.checked_out():
        cause = f"The branch {quote(name)} is checked out, so it is left as it is."
        raise AgentCommError(f"{cause} Run git merge --ff-only {tip} there, or {another}.", code="branch_checked_out")
    if clash := next((each for each in local if ref.startswith(f"{each}/") or each.startswith(f"{ref}/")), None):
        cause = f"Git cannot have a branch {quote(name)} beside {quote(clash.removeprefix(HEADS))}."
        raise AgentCommError(f"{cause} Rename that one, or {another}.", code="invalid_input")
    # This command also refuses a branch that is being rebased or bisected.
    repository.run("branch", "--quiet", "--no-track", *(["--force"] if before else []), "--", name, tip)
    return "moved"


def _remarks(repository: Git, bundle: Bundle) -> list[str]:
    changed = changes.of(repository, bundle.tip, [*bundle.bases, *filter(None, [repository.commit("HEAD")])])
    found = changes.warnings(repository, bundle.tip, changed)
    if paths := agent_settings.changed(repository, bundle.tip, changed):
        found.append(f"The commits change a coding agent's settings, so read them first: {changes.some(paths)}.")
    return found


def _next_steps(
    home: Home, id: str, agent: str, allowed: Sequence[str], branch: str, bundle: Bundle, repo: object
) -> list[str]:
    """The commands that may follow, as a person would type them."""
    place = [] if repo is None else [os.path.expanduser(str(repo))]

    def git_line(*words: str) -> str:
        return shell_line("git", *(["-C", *place] if place else []), *words)

    def handoff(action: str, *words: str) -> list[str]:
        return [typed(home, "handoff", action, id, agent, *words)] if action in allowed else []

    if "accept" in allowed or "submit" in allowed:
        submit = handoff("submit", "--branch", branch, *(["--repo", *place] if place else []))
        return [git_line("switch", branch), *(submit or handoff("accept"))]
    new = f"{bundle.bases[0][:12]}..{branch}" if len(bundle.bases) == 1 else f"HEAD..{branch}"
    return [
        git_line("log", "-p", new),
        git_line("merge", branch),
        *handoff("approve"),
        *handoff("reopen", "-n", "TEXT"),
    ]
