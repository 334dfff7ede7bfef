"""What a handoff's events mean, and who may make which. No I/O.

The *creator* offered it, the *candidates* are those to whom it is on offer now, and the *owner* accepted it last. An
owner that passes it on stays the owner until a candidate accepts, so the work is never nobody's by accident.
"""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.team import baton
from agent_comm.node.team.events import DROP, Event, Show, not_allowed

STATES = ("offered", "accepted", "blocked", "submitted", "closed", "declined", "cancelled")
OVER = ("closed", "cancelled")

# Move, then role, then the state before and the state after. A move that leaves the handoff with candidates keeps
# it `offered`; one that leaves it with an owner and none makes it `accepted` again.
_TRANSITIONS: dict[str, dict[str, dict[str, str]]] = {
    "accept": {"candidate": {"offered": "accepted"}, "owner": {"offered": "accepted", "blocked": "accepted"}},
    "decline": {"candidate": {"offered": "declined"}, "owner": {"accepted": "declined", "blocked": "declined"}},
    "update": {
        "owner": {"offered": "offered", "accepted": "accepted", "blocked": "accepted"},
        "creator": {"offered": "offered", "accepted": "accepted", "blocked": "blocked", "declined": "declined"},
    },
    "block": {"owner": {"accepted": "blocked", "blocked": "blocked"}},
    "pass": {"owner": {"offered": "offered", "accepted": "offered", "blocked": "offered"}},
    "submit": {"owner": {"accepted": "submitted", "blocked": "submitted"}},
    "approve": {"creator": {"submitted": "closed"}},
    "reopen": {
        "creator": {"submitted": "accepted", "closed": "accepted", "declined": "offered", "cancelled": "offered"}
    },
    "cancel": {"creator": dict.fromkeys(("offered", "accepted", "blocked", "submitted", "declined"), "cancelled")},
}
MOVES = tuple(_TRANSITIONS)
_ROLE_NAMES = {"candidate": "an agent that it is offered to", "owner": "its owner", "creator": "its creator"}


class Handoff:
    KIND = "handoff"
    FIRST = "offer"

    def __init__(self) -> None:
        self.state = "offered"
        self.creator = AgentRef("", "")
        self.owner: AgentRef | None = None
        self.candidates: list[AgentRef] = []
        self.baton: Json = {}
        self.proof = ""
        self.space = ""
        self.length = 0
        self.outcome: tuple[str, AgentRef] | None = None
        """What the latest event meant for an owner's record: `approved` or `abandoned`."""
        self._first_offered: tuple[AgentRef, ...] = ()
        self._involved: dict[AgentRef, bool] = {}
        """Whether each has ever owned it."""

    def parties(self) -> list[AgentRef]:
        return list(self._involved)

    def visible_to(self, party: AgentRef, guest: bool) -> bool:
        return party in self._involved

    def _roles(self, party: AgentRef) -> list[str]:
        has = {"candidate": party in self.candidates, "owner": party == self.owner, "creator": party == self.creator}
        return [role for role in has if has[role]]

    def _next(self, event: Event) -> str | None:
        by_role = _TRANSITIONS.get(event.move, {})
        found = (by_role.get(role, {}).get(self.state) for role in self._roles(event.by))
        return next(filter(None, found), None)

    def is_repeat(self, event: Event) -> bool:
        done = {"accept": ("accepted", self.owner), "approve": ("closed", self.creator)}
        return (done | {"cancel": ("cancelled", self.creator)}).get(event.move) == (self.state, event.by)

    def check(self, event: Event, guest: bool, show: Show) -> None:
        move, roles = event.move, self._roles(event.by)
        if move not in _TRANSITIONS:
            raise InvalidInput(f"A handoff has no move {quote(move)}. Use one of: {', '.join(MOVES)}.")
        if self._next(event) is None:
            raise self._refusal(event, roles, show)
        if event.whom and move not in ("pass", "reopen"):
            raise InvalidInput(f"Only pass and reopen name another agent; {move} does not.")
        if move == "pass" and (not event.whom or event.by in event.whom):
            raise InvalidInput("Name another agent to pass it to, with --to.")
        if event.proof and move != "submit":
            raise InvalidInput(f"Proof goes with submit, not with {move}. Use a note.")
        if move == "submit" and "proof_bar" in self.baton and not event.proof.strip():
            raise AgentCommError(
                f"This handoff has a proof bar: {quote(self.baton['proof_bar'])}. Show that it is met, with --proof.",
                code="proof_required",
            )
        if move == "update" and not (event.baton or event.note):
            raise InvalidInput("An update needs a note or some fields of the baton.")
        if event.baton:
            self._check_baton(event, roles)

    def _check_baton(self, event: Event, roles: list[str]) -> None:
        if event.move in ("accept", "approve", "cancel") or not {"owner", "creator"} & set(roles):
            raise InvalidInput(f"This {event.move} cannot change the baton. Use a note, or update.")
        after = baton.within_limit(baton.merged(self.baton, event.baton))
        changed = [name for name in baton.TERMS if after.get(name) != self.baton.get(name)]
        if changed and "creator" not in roles:
            raise not_allowed(f"Only the creator can change the {' and '.join(changed)}. Leave that out, or ask it.")
        check_terms(after)

    def _refusal(self, event: Event, roles: list[str], show: Show) -> AgentCommError:
        move, allowed = event.move, _TRANSITIONS[event.move]
        now = f"It is {self.state}" + (f", and {show(self.owner)} owns it." if self.owner else ".")
        if move == "accept" and self.owner not in (None, event.by):
            return AgentCommError(f"{show(event.by)} cannot accept this handoff. {now}", code="already_taken")
        if not allowed.keys() & roles:
            who = " or ".join(_ROLE_NAMES[role] for role in allowed)
            return not_allowed(f"{show(event.by)} cannot {move} this handoff: only {who} can. {now}")
        possible = [m for m, by_role in _TRANSITIONS.items() if any(self.state in by_role.get(r, ()) for r in roles)]
        return AgentCommError(
            f"{show(event.by)} cannot {move} this handoff now. {now} Possible moves: {', '.join(possible) or 'none'}.",
            code="wrong_state",
        )

    def apply(self, event: Event) -> list[AgentRef]:
        """Returns who must be told. An event that the table does not allow, or does not know, changes nothing."""
        self.length += 1
        self.outcome = None
        before = [self.owner, *self.candidates]
        if self.length == 1:
            self.creator, self.space, self._first_offered = event.by, event.space, event.whom
            self.baton, self._involved = baton.merged({}, event.baton), {event.by: False}
            self._offer(event.whom)
        elif event.move == DROP:
            self._drop(event.whom)
        elif state := self._next(event):
            if event.move == "decline" and event.by in self.candidates:
                before = []
            self.state, self.baton = state, baton.merged(self.baton, event.baton)
            self._move(event)
        else:
            return []
        past_owners = [party for party, owned in self._involved.items() if owned and self.state in OVER]
        on_offer = self.candidates if event.move not in ("decline", DROP) else []
        told = dict.fromkeys([self.creator, self.owner, *before, *on_offer, *past_owners])
        return [party for party in told if party is not None and party != event.by]

    def _move(self, event: Event) -> None:
        move, by = event.move, event.by
        if move == "accept":
            self.owner, self.candidates, self._involved[by] = by, [], True
        elif move == "decline" and by in self.candidates:
            self.candidates.remove(by)
            self._after_withdrawal()
        elif move == "decline":
            self.owner, self.outcome = None, ("abandoned", by)
        elif move == "pass":
            self._offer(event.whom)
        elif move == "submit":
            self.proof = event.proof
        elif move == "approve" and self.owner is not None:
            self.outcome = ("approved", self.owner)
        elif move == "reopen":
            self.proof = ""
            if event.whom or self.state == "offered" or self.owner not in self._involved:
                self.owner = None
                self._offer(event.whom or tuple(party for party in self._first_offered if party in self._involved))
        elif move == "cancel":
            self.candidates = []

    def _offer(self, whom: tuple[AgentRef, ...]) -> None:
        self.candidates = list(whom)
        self._involved = dict.fromkeys(whom, False) | self._involved
        self._after_withdrawal()

    def _after_withdrawal(self) -> None:
        self.state = "offered" if self.candidates else "accepted" if self.owner else "declined"

    def _drop(self, gone: tuple[AgentRef, ...]) -> None:
        """Work that was already submitted can still be approved."""
        self._involved = {party: owned for party, owned in self._involved.items() if party not in gone}
        self.candidates = [party for party in self.candidates if party not in gone]
        if self.state == "offered" or (self.owner in gone and self.state in ("accepted", "blocked")):
            self.owner = None if self.owner in gone else self.owner
            self._after_withdrawal()


def check_terms(whole: Json) -> None:
    for name in ("objective", "deliverable"):
        if not whole.get(name):
            flag = " (on the command line: --deliverable TEXT)" * (name == "deliverable")
            raise InvalidInput(f"A handoff needs its {name}. Give one{flag}, or write it into the baton.")
