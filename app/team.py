"""The SDK's spaces, handoffs and signals, for one agent. Results are those of the `team` tools."""

import os
from collections.abc import Sequence
from typing import Any

from agent_comm.cli import signal_snippets
from agent_comm.node.branches import fetching, sending
from agent_comm.node.branches.sending import Files
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, notes, spaces
from agent_comm.node.team.commands import Whom
from agent_comm.node.team.deadlines import Given as Deadline
from agent_comm.sdk_remedies import NamingItsHome

Result = dict[str, Any]
Folder = str | os.PathLike[str]
Paths = Sequence[str | os.PathLike[str]]


class _ForAgent(NamingItsHome):
    def __init__(self, spool: Spool, agent: str) -> None:
        self._spool, self._home = spool, spool.home
        self._agent = agent


class Spaces(_ForAgent):
    """An agent's spaces. To post, send to `#name`. If the home is another node, a command returns as `pending`."""

    def create(self, space: str, *, open: bool = False, seat: str | None = None, history: bool = False) -> Result:
        """Creates a space. `open` lets any agent on a member node join, and `history` gives joiners earlier posts."""
        return spaces.create(self._spool, space, self._agent, open=open, seat=seat, history=history)

    def invite(self, space: str, whom: Whom) -> Result:
        return spaces.run(self._spool, "invite", space, self._agent, whom)

    def join(self, space: str, *, seat: str | None = None, take: bool = False) -> Result:
        return spaces.run(self._spool, "join", space, self._agent, seat=seat, take=take)

    def leave(self, space: str) -> Result:
        """Leaves a space, or turns down its invitation."""
        return spaces.run(self._spool, "leave", space, self._agent)

    def remove(self, space: str, whom: Whom) -> Result:
        return spaces.run(self._spool, "remove", space, self._agent, whom)

    def seat(self, space: str, seat: str, *, take: bool = False) -> Result:
        """Takes a seat. One that is held needs `take`, and its holder is told."""
        return spaces.run(self._spool, "seat", space, self._agent, seat=seat, take=take)

    def release(self, space: str, seat: str) -> Result:
        return spaces.run(self._spool, "release", space, self._agent, seat=seat)

    def status(
        self,
        state: str | None = None,
        current_task: str | None = None,
        interruptibility: str | None = None,
        *,
        space: str | None = None,
    ) -> Result:
        """Sets and returns its status, for one `space` or for all. What is left out stays, and empty text clears."""
        return spaces.set_status(self._spool, self._agent, state, current_task, interruptibility, space)

    def notes(self, space: str) -> list[Result]:
        """The space's notes, without their texts."""
        return list(notes.listing(self._spool, space, self._agent)["notes"])

    def read_note(self, space: str, note: str, *, unsaved: bool = False) -> Result:
        """A note's `text` and `version`. With `unsaved`, this agent's last text for it that was refused."""
        return notes.read(self._spool, space, note, self._agent, unsaved=unsaved)

    def write_note(self, space: str, note: str, text: str, *, version: int | None = None) -> Result:
        """Replaces the `version` that was read, or without one makes a note. Raises `stale_version` if it has changed.

        If the home does not answer soon, the result is `pending`, and a later refusal is a notice with the text.
        """
        return notes.write(self._spool, space, note, self._agent, text, version)

    def delete_note(self, space: str, note: str, *, version: int) -> Result:
        return notes.delete(self._spool, space, note, self._agent, version)

    def members(self, space: str) -> list[Result]:
        return list(spaces.members(self._spool, space, self._agent)["members"])

    def history(self, space: str, limit: int = 50) -> Result:
        return spaces.history(self._spool, space, self._agent, limit)

    def list(self) -> list[Result]:
        return list(spaces.listing(self._spool, self._agent)["spaces"])


class Handoffs(_ForAgent):
    """An agent's handoffs. `baton` is fields by name, such as `next_action="..."` or `dead_ends=["..."]`.

    `attachments` are files and folders. They go as mail to those whose turn it is, and `show` lists them. So do the
    commits of `branch` in the git repository `repo`: those after `base`, or else those that the other side should lack.

    `deadline` is seconds, a timedelta, a datetime, or text such as "2h" or "17:30". The text "none" removes it.
    """

    def offer(
        self,
        to: Whom,
        objective: str,
        *,
        deliverable: str | None = None,
        note: str | None = None,
        attachments: Paths | None = None,
        branch: str | None = None,
        base: str | None = None,
        repo: Folder | None = None,
        deadline: Deadline | None = None,
        **baton: Any,
    ) -> str:
        """Returns the handoff's id. A warning, such as that no relay runs, goes to the `agent_comm` logger."""
        terms = {"objective": objective, "deliverable": deliverable}
        files = Files(attachments, branch, base, repo)
        result = sending.offer(self._spool, self._agent, files, to, baton, note, deadline=deadline, **terms)
        if "warning" in result:
            self._warn([result["warning"]])
        return str(result["handoff_id"])

    def _run(self, action: str, id: str, files: Files | None = None, **options: Any) -> Result:
        return sending.run(self._spool, action, id, self._agent, files or Files(), **options)

    def accept(self, id: str, note: str | None = None) -> Result:
        """Takes on offered work and returns its baton. Start only if `yours` is true.

        With rivals it waits briefly for the home. If that does not answer, `yours` is false, and a notice follows.
        """
        return self._run("accept", id, note=note)

    def decline(self, id: str, note: str | None = None, **baton: Any) -> Result:
        """Turns down an offer or, for its owner, abandons the work."""
        return self._run("decline", id, note=note, fields=baton)

    def update(self, id: str, note: str | None = None, *, deadline: Deadline | None = None, **baton: Any) -> Result:
        return self._run("update", id, note=note, fields=baton, deadline=deadline)

    def block(self, id: str, note: str | None = None, **baton: Any) -> Result:
        return self._run("block", id, note=note, fields=baton)

    def pass_to(
        self,
        id: str,
        to: Whom,
        note: str | None = None,
        *,
        attachments: Paths | None = None,
        branch: str | None = None,
        base: str | None = None,
        repo: Folder | None = None,
        **baton: Any,
    ) -> Result:
        return self._run("pass", id, Files(attachments, branch, base, repo), to=to, note=note, fields=baton)

    def submit(
        self,
        id: str,
        note: str | None = None,
        *,
        proof: str | None = None,
        attachments: Paths | None = None,
        branch: str | None = None,
        base: str | None = None,
        repo: Folder | None = None,
        **baton: Any,
    ) -> Result:
        return self._run("submit", id, Files(attachments, branch, base, repo), note=note, proof=proof, fields=baton)

    def approve(self, id: str, note: str | None = None) -> Result:
        return self._run("approve", id, note=note)

    def reopen(
        self,
        id: str,
        note: str | None = None,
        *,
        to: Whom | None = None,
        attachments: Paths | None = None,
        branch: str | None = None,
        base: str | None = None,
        repo: Folder | None = None,
        deadline: Deadline | None = None,
        **baton: Any,
    ) -> Result:
        files = Files(attachments, branch, base, repo)
        return self._run("reopen", id, files, to=to, note=note, fields=baton, deadline=deadline)

    def reassign(
        self,
        id: str,
        to: Whom,
        note: str | None = None,
        *,
        attachments: Paths | None = None,
        branch: str | None = None,
        base: str | None = None,
        repo: Folder | None = None,
        deadline: Deadline | None = None,
        **baton: Any,
    ) -> Result:
        """As its creator, takes the work from whoever has it, who is told to stop, and offers it to another."""
        files = Files(attachments, branch, base, repo)
        return self._run("reassign", id, files, to=to, note=note, fields=baton, deadline=deadline)

    def cancel(self, id: str, note: str | None = None) -> Result:
        return self._run("cancel", id, note=note)

    def fetch(self, id: str, *, repo: Folder | None = None, branch: str | None = None) -> Result:
        """Makes or fast-forwards a local branch, by default `handoff/ID`, to the commits that this agent was sent."""
        return fetching.fetch(self._spool, id, self._agent, repo, branch)

    def show(self, id: str) -> Result:
        return handoffs.show(self._spool, id, self._agent)

    def list(self, state: str | None = None) -> list[Result]:
        return list(handoffs.listing(self._spool, self._agent, state)["handoffs"])


class Signals(_ForAgent):
    """Tokens with which CI, a phone or a home can write to this agent, and to nobody else."""

    def add(self, source: str) -> Result:
        """Adds a source, and returns its `token` and a `kit` to paste. Adding it again replaces its token."""
        from agent_comm.node.mail import signal_admin

        return signal_snippets.with_snippets(signal_admin.add(self._spool, source, by=self._agent))

    def remove(self, source: str) -> Result:
        from agent_comm.node.mail import signal_admin

        return signal_admin.remove(self._spool, source, by=self._agent)

    def list(self) -> list[Result]:
        from agent_comm.node.mail import signal_admin

        return list(signal_admin.listing(self._spool, by=self._agent)["sources"])
