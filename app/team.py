"""The Python face of spaces, handoffs and signals, for one agent. Results are those of the `team` tools."""

from typing import Any

from agent_comm.cli import signal_snippets
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import handoffs, presence, spaces
from agent_comm.node.team.commands import Whom

Result = dict[str, Any]


class Spaces:
    """To post, send to `#name`. A move on a space whose home is another node returns at once, with `pending` true."""

    def __init__(self, spool: Spool, agent: str) -> None:
        self._spool = spool
        self._agent = agent

    def create(self, space: str, *, open: bool = False, seat: str | None = None) -> Result:
        """Invite-only, unless `open` lets any agent on a member node join."""
        return spaces.create(self._spool, space, self._agent, open=open, seat=seat)

    def invite(self, space: str, whom: Whom) -> Result:
        return spaces.move(self._spool, "invite", space, self._agent, whom)

    def join(self, space: str, *, seat: str | None = None, take: bool = False) -> Result:
        return spaces.move(self._spool, "join", space, self._agent, seat=seat, take=take)

    def leave(self, space: str) -> Result:
        """It also turns down an invitation."""
        return spaces.move(self._spool, "leave", space, self._agent)

    def remove(self, space: str, whom: Whom) -> Result:
        return spaces.move(self._spool, "remove", space, self._agent, whom)

    def seat(self, space: str, seat: str, *, take: bool = False) -> Result:
        """A seat that is held needs `take`, and its holder is told."""
        return spaces.move(self._spool, "seat", space, self._agent, seat=seat, take=take)

    def release(self, space: str, seat: str) -> Result:
        return spaces.move(self._spool, "release", space, self._agent, seat=seat)

    def status(
        self, state: str | None = None, current_task: str | None = None, interruptibility: str | None = None
    ) -> Result:
        """Sets and returns the status that all its spaces see. What is left out stays, and empty text clears."""
        return presence.set_status(self._spool, self._agent, state, current_task, interruptibility)

    def members(self, space: str) -> list[Result]:
        found: list[Result] = spaces.members(self._spool, space, self._agent)["members"]
        return found

    def history(self, space: str, limit: int = 50) -> Result:
        return spaces.history(self._spool, space, self._agent, limit)

    def list(self) -> list[Result]:
        found: list[Result] = spaces.listing(self._spool, self._agent)["spaces"]
        return found


class Handoffs:
    """`baton` is fields of the artifact by name, such as `next_action="..."` or `dead_ends=["..."]`."""

    def __init__(self, spool: Spool, agent: str) -> None:
        self._spool = spool
        self._agent = agent

    def offer(self, to: Whom, objective: str, *, deliverable: str, note: str | None = None, **baton: Any) -> str:
        """Returns the handoff's id. A warning, such as that no relay runs, goes to the `agent_comm` logger."""
        result = handoffs.offer(self._spool, self._agent, to, baton, note, objective=objective, deliverable=deliverable)
        if "warning" in result:
            import logging

            logging.getLogger("agent_comm").warning("%s", result["warning"])
        return str(result["handoff_id"])

    def _move(self, what: str, id: str, **options: Any) -> Result:
        return handoffs.move(self._spool, what, id, self._agent, **options)

    def accept(self, id: str, note: str | None = None) -> Result:
        """The result has the baton. While it is `pending`, another agent may still get there first."""
        return self._move("accept", id, note=note)

    def decline(self, id: str, note: str | None = None, **baton: Any) -> Result:
        """Turns down an offer or, for its owner, abandons the work."""
        return self._move("decline", id, note=note, fields=baton)

    def update(self, id: str, note: str | None = None, **baton: Any) -> Result:
        return self._move("update", id, note=note, fields=baton)

    def block(self, id: str, note: str | None = None, **baton: Any) -> Result:
        return self._move("block", id, note=note, fields=baton)

    def pass_to(self, id: str, to: Whom, note: str | None = None, **baton: Any) -> Result:
        return self._move("pass", id, to=to, note=note, fields=baton)

    def submit(self, id: str, note: str | None = None, *, proof: str | None = None, **baton: Any) -> Result:
        return self._move("submit", id, note=note, proof=proof, fields=baton)

    def approve(self, id: str, note: str | None = None) -> Result:
        return self._move("approve", id, note=note)

    def reopen(self, id: str, note: str | None = None, *, to: Whom | None = None, **baton: Any) -> Result:
        return self._move("reopen", id, to=to, note=note, fields=baton)

    def cancel(self, id: str, note: str | None = None) -> Result:
        return self._move("cancel", id, note=note)

    def show(self, id: str) -> Result:
        return handoffs.show(self._spool, id, self._agent)

    def list(self, state: str | None = None) -> list[Result]:
        found: list[Result] = handoffs.listing(self._spool, self._agent, state)["handoffs"]
        return found


class Signals:
    """Tokens with which CI, a phone or a home can write to this agent, and to nobody else."""

    def __init__(self, spool: Spool, agent: str) -> None:
        self._spool = spool
        self._agent = agent

    def add(self, source: str) -> Result:
        """The `token` and a `kit` to paste. Adding a source again replaces its token."""
        from agent_comm.node.mail import signal_admin

        return signal_snippets.with_kit(signal_admin.add(self._spool, source, by=self._agent))

    def remove(self, source: str) -> Result:
        from agent_comm.node.mail import signal_admin

        return signal_admin.remove(self._spool, source, by=self._agent)

    def list(self) -> list[Result]:
        from agent_comm.node.mail import signal_admin

        sources: list[Result] = signal_admin.listing(self._spool, by=self._agent)["sources"]
        return sources
