"""What a space's events mean, and who may run which command. No I/O.

Any member may invite, and the owner may remove. A guest's agent does neither, and gets in only by invitation. Who was
removed needs an invitation even to an open space. When the owner goes, the earliest member succeeds it,
but a guest's agent only if there is no other. When the last member goes the space is over,
unless that member was dropped and is then replaced.
"""

from typing import NamedTuple

from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.team.events import DROP, MAX_AGENTS, REPLACE, AddressOf, Event, not_allowed


class _Place(NamedTuple):
    """What an agent had when it was dropped, which the agent that replaces it gets."""

    member: bool
    owner: bool
    seats: list[str]


class Space:
    KIND = "space"
    FIRST = "create"

    def __init__(self) -> None:
        self.name = ""
        self.open = False
        self.shares_posts = False  # a joiner gets the earlier ones
        self.owner: AgentRef | None = None
        self.members: list[AgentRef] = []
        self.invited: list[AgentRef] = []
        self.removed: set[AgentRef] = set()
        self.joined: dict[AgentRef, int] = {}  # the number of the event by which each last became a member
        self.left: dict[AgentRef, int] = {}  # the number of the event by which each former member left
        self.seats: dict[str, AgentRef] = {}
        self.length = 0
        self._guests: set[AgentRef] = set()
        self._inviters: dict[AgentRef, AgentRef] = {}
        self._dropped: dict[AgentRef, _Place] = {}

    @property
    def hint(self) -> str:
        return f"See: agent-comm space members {self.name}"

    @property
    def newcomer(self) -> AgentRef | None:
        """The agent that the latest event made a member, if any."""
        return next((ref for ref in self.members[-1:] if self.joined[ref] == self.length), None)

    def agents(self) -> list[AgentRef]:
        return self.members + self.invited

    def participants(self) -> list[AgentRef]:
        """The agents whose nodes may move it."""
        return self.members

    def asked(self) -> list[AgentRef]:
        """The agents whose answer it awaits."""
        return self.invited

    def replaceable(self) -> list[AgentRef]:
        return list(self._dropped)

    def check_successor(self, old: AgentRef, new: AgentRef, address_of: AddressOf) -> None:
        if not (self.members or self._dropped[old].member):
            raise not_allowed(f"#{self.name} has no members, so nobody can be invited. Replace a member first.")
        if new in self.removed:
            raise not_allowed(f"{address_of(*new)} was removed from #{self.name}. Ask a member for an invitation.")
        self._check_room((new,))

    def may_join(self, ref: AgentRef, guest: bool) -> bool:
        by_right = self.open and not guest and ref not in self.removed
        return bool(self.members) and (ref in self.invited or by_right)

    def visible_to(self, ref: AgentRef, guest: bool) -> bool:
        return ref in self.agents() or (self.open and not guest and bool(self.members))

    def is_repeat(self, event: Event) -> bool:
        """Whether a command asks for what is already so."""
        if event.by not in self.members:
            return False
        if event.action == "invite":
            return set(event.whom) <= set(self.agents())
        if event.action == "remove":
            return event.by == self.owner and set(event.whom) <= self.removed
        if not event.seat:
            return event.action == "join"
        return event.action in ("join", "seat") and self.seats.get(event.seat) == event.by

    def check(self, event: Event, guest: bool, address_of: AddressOf) -> None:
        action, by, title = event.action, event.by, f"#{self.name}"
        if action not in ("invite", "join", "leave", "remove", "seat", "release"):
            raise InvalidInput(f"A space has no command {quote(action)}.")
        if by not in self.members:
            if action == "join" and not self.may_join(by, guest):
                raise not_allowed(f"{address_of(*by)} was removed from {title}. Ask a member for an invitation.")
            if action != "join" and not (action == "leave" and by in self.invited):
                raise not_a_member(address_of(*by), title)
        if guest and (action in ("invite", "remove") or event.take):
            raise not_allowed("An agent on a guest node cannot invite, remove or take a held seat. Ask a member.")
        if action in ("invite", "remove") and not event.whom:
            raise InvalidInput(f"Name the agent to {action}.")
        if action in ("seat", "release") and not event.seat:
            raise InvalidInput("Name the seat.")
        if action in ("invite", "join"):
            self._check_room((by, *event.whom))
        if action == "remove":
            self._check_removal(event, address_of)
        elif event.seat:
            self._check_seat(event, address_of)

    def _check_room(self, coming: tuple[AgentRef, ...]) -> None:
        if len({*self.agents(), *coming}) > MAX_AGENTS:
            raise AgentCommError(f"A space holds {MAX_AGENTS} agents. Remove some first.", code="limit_exceeded")

    def _check_removal(self, event: Event, address_of: AddressOf) -> None:
        if event.by != self.owner:
            owner = address_of(*(self.owner or event.by))
            raise not_allowed(f"Only the owner of #{self.name}, {owner}, can remove an agent.")
        if event.by in event.whom:
            raise InvalidInput("The owner cannot remove itself. Use: agent-comm space leave")
        for ref in event.whom:
            if ref not in self.agents() and ref not in self.left:
                raise AgentCommError(f"{address_of(*ref)} is not in #{self.name}. {self.hint}", code="not_a_member")

    def _check_seat(self, event: Event, address_of: AddressOf) -> None:
        holder, seat = self.seats.get(event.seat), f"#{self.name}/{event.seat}"
        if event.action == "release" and holder != event.by:
            raise not_allowed(f"{address_of(*event.by)} does not hold the seat {seat}. {self.hint}")
        if holder is not None and holder != event.by and not event.take:
            advice = "Choose another, or use --take, which tells the holder."
            raise AgentCommError(f"The seat {seat} is held by {address_of(*holder)}. {advice}", code="seat_taken")

    def apply(self, event: Event) -> list[AgentRef]:
        """Applies an event that the leader has checked, and returns whom to notify. An unknown one changes nothing."""
        self.length += 1
        action, by, concerned = event.action, event.by, []
        if self.length == 1:
            self.name, self.open, self.owner, self.members = event.name, event.open, by, [by]
            self.shares_posts, self.joined[by] = event.take, 1
        elif action == "invite":
            concerned = [ref for ref in event.whom if ref not in self.agents()]
            self.invited += concerned
            self.removed -= set(concerned)
            self._inviters |= dict.fromkeys(concerned, by)
        elif action == "join" and by not in self.members:
            self._take_out((by,))
            self.members.append(by)
            self.joined[by] = self.length
            self._guests = self._guests | {by} if event.guest else self._guests - {by}
            if self.owner in self._guests and not event.guest:
                self.owner = by
        elif action == "leave":
            was_member = by in self.members
            concerned = self._take_out((by,))
            if was_member:
                self.left[by] = self.length
                self._dropped = self._dropped if self.members else {}
            elif event.note and by in self._inviters:
                concerned.append(self._inviters[by])
        elif action == REPLACE and event.whom[0] in self.replaceable():
            concerned = self._replace(*event.whom)
        elif action in ("remove", DROP):
            if action == DROP:
                self._dropped |= {ref: self._place(ref) for ref in event.whom if ref in self.agents()}
            concerned = [ref for ref in event.whom if ref in self.agents()] + self._take_out(event.whom)
            if action == "remove":
                self.removed |= set(event.whom)
            elif self.owner is not None:
                concerned.append(self.owner)
        elif action == "release":
            self.seats.pop(event.seat, None)
        if event.seat and action in ("create", "join", "seat"):
            concerned += [self.seats[event.seat]] if event.seat in self.seats else []
            self.seats[event.seat] = by
        return [ref for ref in dict.fromkeys(concerned) if ref != by]

    def _place(self, ref: AgentRef) -> _Place:
        seats = [seat for seat, holder in self.seats.items() if holder == ref]
        return _Place(ref in self.members, ref == self.owner, seats)

    def _replace(self, old: AgentRef, new: AgentRef) -> list[AgentRef]:
        """Gives an agent the place of a dropped one, less the seats taken since, and returns whom to notify."""
        place, concerned = self._dropped.pop(old), [ref for ref in (new, self.owner) if ref]
        if place.member and new not in self.members:
            self._take_out((new,))
            self.members.append(new)
            self.joined[new] = self.length
        elif new not in self.agents():
            self.invited.append(new)
        self.owner = new if place.owner or self.owner is None else self.owner
        self.seats = dict.fromkeys(place.seats, new) | self.seats
        return concerned

    def _take_out(self, gone: tuple[AgentRef, ...]) -> list[AgentRef]:
        """Takes agents out of the space, and returns the new owner if the old one was among them."""
        self.members = [ref for ref in self.members if ref not in gone]
        self.invited = [ref for ref in self.invited if ref not in gone and self.members]
        self.seats = {seat: ref for seat, ref in self.seats.items() if ref not in gone}
        self.left = {ref: seq for ref, seq in self.left.items() if ref not in gone}
        if self.owner not in gone:
            return []
        self.owner = min(self.members, key=lambda ref: ref in self._guests, default=None)
        return [self.owner] if self.owner else []


def not_a_member(agent: str, title: str) -> AgentCommError:
    return AgentCommError(f"{agent} is not a member of {title}. See: agent-comm space join", code="not_a_member")
