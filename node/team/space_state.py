"""What a space's events mean, and who may make which. No I/O.

Any member may invite, and the owner may remove. A guest's agent does neither, and gets in only by invitation. Who was
removed needs an invitation even to an open space. When the owner goes, the member of longest standing succeeds it,
though a guest's agent only for want of another. When the last member goes the space is over.
"""

from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.team.events import DROP, MAX_NAMED, Event, Show, not_allowed


class Space:
    KIND = "space"
    FIRST = "create"

    def __init__(self) -> None:
        self.name = ""
        self.open = False
        self.owner: AgentRef | None = None
        self.members: list[AgentRef] = []
        self.invited: list[AgentRef] = []
        self.removed: set[AgentRef] = set()
        self.left: dict[AgentRef, int] = {}
        """The number of the event by which each left of its own accord."""
        self.seats: dict[str, AgentRef] = {}
        self.length = 0
        self._guests: set[AgentRef] = set()

    def parties(self) -> list[AgentRef]:
        return self.members + self.invited

    def may_join(self, party: AgentRef, guest: bool) -> bool:
        by_right = self.open and not guest and party not in self.removed
        return bool(self.members) and (party in self.invited or by_right)

    def visible_to(self, party: AgentRef, guest: bool) -> bool:
        return party in self.parties() or (self.open and not guest and bool(self.members))

    def is_repeat(self, event: Event) -> bool:
        if event.by not in self.members:
            return False
        if event.move == "invite":
            return set(event.whom) <= set(self.parties())
        if event.move == "remove":
            return event.by == self.owner and set(event.whom) <= self.removed
        if not event.seat:
            return event.move == "join"
        return event.move in ("join", "seat") and self.seats.get(event.seat) == event.by

    def check(self, event: Event, guest: bool, show: Show) -> None:
        move, by, title = event.move, event.by, f"#{self.name}"
        if move not in ("invite", "join", "leave", "remove", "seat", "release"):
            raise InvalidInput(f"A space has no move {quote(move)}.")
        if by not in self.members:
            if move == "join" and not self.may_join(by, guest):
                raise not_allowed(f"{show(by)} was removed from {title}. Ask a member for an invitation.")
            if move != "join" and not (move == "leave" and by in self.invited):
                raise not_a_member(show(by), title)
        if guest and (move in ("invite", "remove") or event.take):
            raise not_allowed("An agent on a guest node cannot invite, remove or take a held seat. Ask a member.")
        if move in ("invite", "remove") and not event.whom:
            raise InvalidInput(f"Name the agent to {move}.")
        if move in ("seat", "release") and not event.seat:
            raise InvalidInput("Name the seat.")
        if move in ("invite", "join") and len({*self.parties(), by, *event.whom}) > MAX_NAMED:
            raise AgentCommError(f"A space holds {MAX_NAMED} agents. Remove some first.", code="limit_exceeded")
        if move == "remove":
            self._check_removal(event, show)
        elif event.seat:
            self._check_seat(event, show)

    def _check_removal(self, event: Event, show: Show) -> None:
        if event.by != self.owner:
            raise not_allowed(f"Only the owner of #{self.name}, {show(self.owner or event.by)}, can remove an agent.")
        if event.by in event.whom:
            raise InvalidInput("The owner cannot remove itself. Use: agent-comm space leave")
        for party in event.whom:
            if party not in self.parties() and party not in self.left:
                raise AgentCommError(
                    f"{show(party)} is not in #{self.name}. See: agent-comm space members {self.name}",
                    code="not_a_member",
                )

    def _check_seat(self, event: Event, show: Show) -> None:
        holder, seat = self.seats.get(event.seat), f"#{self.name}/{event.seat}"
        if event.move == "release":
            if holder != event.by:
                raise not_allowed(
                    f"{show(event.by)} does not hold the seat {seat}. See: agent-comm space members {self.name}"
                )
        elif holder is not None and holder != event.by and not event.take:
            raise AgentCommError(
                f"The seat {seat} is held by {show(holder)}. Choose another, or use --take, which tells the holder.",
                code="seat_taken",
            )

    def apply(self, event: Event) -> list[AgentRef]:
        """Returns who must be told. The home has checked the event, and one of a later release changes nothing."""
        self.length += 1
        move, by, told = event.move, event.by, []
        if self.length == 1:
            self.name, self.open, self.owner, self.members = event.name, event.open, by, [by]
        elif move == "invite":
            told = [party for party in event.whom if party not in self.parties()]
            self.invited += told
            self.removed -= set(told)
        elif move == "join" and by not in self.members:
            self._forget((by,))
            self.members.append(by)
            self._guests = self._guests | {by} if event.guest else self._guests - {by}
            if self.owner in self._guests and not event.guest:
                self.owner = by
        elif move == "leave":
            was_member = by in self.members
            told = self._forget((by,))
            if was_member:
                self.left[by] = self.length
        elif move in ("remove", DROP):
            told = [party for party in event.whom if party in self.parties()] + self._forget(event.whom)
            if move == "remove":
                self.removed |= set(event.whom)
            elif self.owner is not None:
                told.append(self.owner)
        elif move == "release":
            self.seats.pop(event.seat, None)
        if event.seat and move in ("create", "join", "seat"):
            told += [self.seats[event.seat]] if event.seat in self.seats else []
            self.seats[event.seat] = by
        return [party for party in dict.fromkeys(told) if party != by]

    def _forget(self, gone: tuple[AgentRef, ...]) -> list[AgentRef]:
        """Returns the new owner, if there is one."""
        self.members = [party for party in self.members if party not in gone]
        self.invited = [party for party in self.invited if party not in gone and self.members]
        self.seats = {seat: party for seat, party in self.seats.items() if party not in gone}
        self.left = {party: seq for party, seq in self.left.items() if party not in gone}
        if self.owner not in gone:
            return []
        self.owner = min(self.members, key=lambda party: party in self._guests, default=None)
        return [self.owner] if self.owner else []


def not_a_member(agent: str, title: str) -> AgentCommError:
    return AgentCommError(f"{agent} is not a member of {title}. See: agent-comm space join", code="not_a_member")
