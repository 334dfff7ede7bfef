"""What a handoff's events mean, and who may run which command. No I/O.

The *creator* offered it, the *candidates* are those to whom it is on offer now, and the *owner* accepted it last. An
owner that passes it on stays the owner until a candidate accepts, so the work is never nobody's by accident.
"""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.team import baton
from agent_comm.node.team.events import DROP, REASSIGN, RECALL, REPLACE, AddressOf, Event, not_allowed

STATES = ("offered", "accepted", "blocked", "submitted", "closed", "declined", "cancelled")
FINISHED = ("closed", "cancelled")
# The states in which somebody has the work, or is asked to take it
UNDER_WAY = ("offered", "accepted", "blocked")
# The most agents that one handoff may name in all its offers and passes. One command names at most MAX_AGENTS.
MAX_INVOLVED = 1024
_SETTING_DEADLINE = ("offer", "update", "reopen")

# Command, then role, then the state before and the state after. A command that leaves the handoff with candidates keeps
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
COMMANDS = tuple(_TRANSITIONS)
_ROLE_NAMES = {"candidate": "an agent that it is offered to", "owner": "its owner", "creator": "its creator"}


class Handoff:
    KIND = "handoff"
    FIRST = "offer"

    def __init__(self) -> None:
        self.state = "offered"
        self.creator = AgentRef(LOCAL, "")
        self.owner: AgentRef | None = None
        self.candidates: list[AgentRef] = []
        self.baton: Json = {}
        self.proof = ""
        self.space = ""
        self.length = 0
        self.due_at: float | None = None
        self.deadline_event = ""  # the id of the event that set `due_at`
        self.raced: set[AgentRef] = set()  # those who have had a rival since they last accepted or declined
        self.outcome: tuple[str, AgentRef] | None = None  # set by an event that approves or abandons an owner's work
        self._first_offered: tuple[AgentRef, ...] = ()
        self._involved: dict[AgentRef, bool] = {}  # every agent that it has named, and whether that one has owned it
        self._interrupted: list[AgentRef] = []  # dropped as owner or candidate, with no new owner or offer since

    @property
    def is_under_way(self) -> bool:
        return self.state in UNDER_WAY

    def agents(self) -> list[AgentRef]:
        return list(self._involved)

    def participants(self) -> list[AgentRef]:
        """The agents whose nodes may move it."""
        roles = [ref for ref in (self.creator, self.owner, *self.candidates) if ref]
        return [ref for ref, owned in self._involved.items() if owned or ref in roles]

    def asked(self) -> list[AgentRef]:
        """The agents whose answer it awaits."""
        return self.candidates

    def rivals(self, ref: AgentRef) -> list[AgentRef]:
        """The candidates that may accept before this agent does, be it one of them or an owner that has passed."""
        return [other for other in self.candidates if other != ref]

    def replaceable(self) -> list[AgentRef]:
        return [] if self.state in FINISHED else list(dict.fromkeys([self.creator, *self._interrupted]))

    def visible_to(self, ref: AgentRef, guest: bool) -> bool:
        return ref in self._involved

    def _roles(self, ref: AgentRef) -> list[str]:
        has = {"candidate": ref in self.candidates, "owner": ref == self.owner, "creator": ref == self.creator}
        return [role for role in has if has[role]]

    def commands_of(self, ref: AgentRef) -> list[str]:
        """The commands that an agent's roles allow in the present state."""
        return [action for action in COMMANDS if self._next_state(Event(action, ref, id=""))]

    def _next_state(self, event: Event) -> str | None:
        by_role = _TRANSITIONS.get(event.action, {})
        found = (by_role.get(role, {}).get(self.state) for role in self._roles(event.by))
        return next(filter(None, found), None)

    def is_repeat(self, event: Event) -> bool:
        done = {"accept": ("accepted", self.owner), "approve": ("closed", self.creator)}
        return (done | {"cancel": ("cancelled", self.creator)}).get(event.action) == (self.state, event.by)

    def check(self, event: Event, guest: bool, address_of: AddressOf) -> None:
        action, roles = event.action, self._roles(event.by)
        if action not in _TRANSITIONS:
            raise InvalidInput(f"A handoff has no command {quote(action)}. Use one of: {', '.join(COMMANDS)}.")
        if self._next_state(event) is None:
            raise self._refusal(event, roles, address_of)
        if event.whom and action not in ("pass", "reopen"):
            raise InvalidInput(f"Only pass, reassign and reopen name another agent; {action} does not.")
        if len(self._involved.keys() | event.whom) > max(MAX_INVOLVED, len(self._involved)):
            cause = f"A handoff names at most {MAX_INVOLVED:,} agents in all."
            raise InvalidInput(f"{cause} Name fewer new ones, or start another handoff.", code="limit_exceeded")
        if event.sets_deadline and "creator" not in roles:
            raise not_allowed("Only the creator can change the deadline. Ask it, in a note.")
        if event.sets_deadline and action not in _SETTING_DEADLINE:
            raise InvalidInput(f"A deadline goes with offer, update, reassign or reopen, not with {action}.")
        if action == "pass" and (not event.whom or event.by in event.whom):
            raise InvalidInput("Name another agent to pass it to, with --to.")
        if event.proof and action != "submit":
            raise InvalidInput(f"Proof goes with submit, not with {action}. Use a note.")
        if action == "submit" and "proof_bar" in self.baton and not event.proof.strip():
            cause = f"This handoff has a proof bar: {quote(self.baton['proof_bar'])}."
            raise AgentCommError(f"{cause} Show that it is met, with --proof.", code="proof_required")
        if action == "update" and not (event.changed or event.note):
            raise InvalidInput("An update needs a note, a deadline or some fields of the baton.")
        if event.baton:
            self._check_baton(event, roles)

    def _check_baton(self, event: Event, roles: list[str]) -> None:
        if event.action in ("accept", "approve", "cancel") or not {"owner", "creator"} & set(roles):
            raise InvalidInput(f"This {event.action} cannot change the baton. Use a note, or update.")
        after = baton.within_limit(baton.merged(self.baton, event.baton))
        changed = [name for name in baton.TERMS if after.get(name) != self.baton.get(name)]
        if changed and "creator" not in roles:
            raise not_allowed(f"Only the creator can change the {' and '.join(changed)}. Leave that out, or ask it.")
        check_terms(after)

    def _refusal(self, event: Event, roles: list[str], address_of: AddressOf) -> AgentCommError:
        action, allowed, actor = event.action, _TRANSITIONS[event.action], address_of(*event.by)
        now = f"It is {self.state}" + (f", and {address_of(*self.owner)} owns it." if self.owner else ".")
        if action == "accept" and self.owner not in (None, event.by):
            return AgentCommError(f"{actor} cannot accept this handoff. {now}", code="already_taken")
        if not allowed.keys() & roles:
            who = " or ".join(_ROLE_NAMES[role] for role in allowed)
            return not_allowed(f"{actor} cannot {action} this handoff: only {who} can. {now}")
        remedy = f"Possible commands: {', '.join(self.commands_of(event.by)) or 'none'}."
        return AgentCommError(f"{actor} cannot {action} this handoff now. {now} {remedy}", code="wrong_state")

    def apply(self, event: Event) -> list[AgentRef]:
        """Applies an event and returns whom to notify. One that the table does not allow or know changes nothing."""
        self.length += 1
        self.outcome = None
        before = [self.owner, *self.candidates]
        if self.length == 1:
            self.creator, self.space, self._first_offered = event.by, event.space, event.whom
            self.baton, self._involved = baton.merged({}, event.baton), {event.by: False}
            self._offer(event.whom)
            self._set_deadline(event)
        elif event.action == DROP:
            self._drop(event.whom)
        elif event.action == REPLACE and event.whom[0] in self.replaceable():
            before = []
            self._replace(*event.whom)
        elif state := self._next_state(event):
            # Those from whom a reassignment has just recalled the work were told then.
            is_recalled = event.shown_action == REASSIGN and self.state == "cancelled"
            if is_recalled or (event.action == "decline" and event.by in self.candidates):
                before = []
            self.state, self.baton = state, baton.merged(self.baton, event.baton)
            self._apply_command(event)
            self._set_deadline(event)
        else:
            return []
        is_over = self.state in FINISHED and event.shown_action != RECALL
        past_owners = [ref for ref, owned in self._involved.items() if owned and is_over]
        on_offer = self.candidates if event.action not in ("decline", DROP) else []
        if event.action == REPLACE:
            on_offer = [ref for ref in on_offer if ref in event.whom]
        concerned = dict.fromkeys([self.creator, self.owner, *before, *on_offer, *past_owners])
        return [ref for ref in concerned if ref is not None and ref != event.by]

    def _set_deadline(self, event: Event) -> None:
        if event.sets_deadline and event.by == self.creator:
            self.due_at, self.deadline_event = event.due_at, event.id

    def _apply_command(self, event: Event) -> None:
        action, by = event.action, event.by
        if action in ("accept", "decline"):
            self.raced.discard(by)
        if action in ("accept", "pass", "submit", "reopen", "cancel"):
            self._interrupted = []
        if action == "accept":
            self.owner, self.candidates, self._involved[by] = by, [], True
        elif action == "decline" and by in self.candidates:
            self.candidates.remove(by)
            self._derive_state()
        elif action == "decline":
            self.owner, self.outcome = None, ("abandoned", by)
        elif action == "pass":
            self._offer(event.whom)
        elif action == "submit":
            self.proof = event.proof
        elif action == "approve" and self.owner is not None:
            self.outcome = ("approved", self.owner)
        elif action == "reopen":
            self.proof = ""
            if event.whom or self.state == "offered" or self.owner not in self._involved:
                self.owner = None
                self._offer(event.whom or tuple(ref for ref in self._first_offered if ref in self._involved))
        elif action == "cancel":
            self.candidates = []

    def _offer(self, whom: tuple[AgentRef, ...]) -> None:
        self.candidates = list(whom)
        self.raced.update(ref for ref in (self.owner, *whom) if ref and self.rivals(ref))
        self._involved = dict.fromkeys(whom, False) | self._involved
        self._derive_state()

    def _derive_state(self) -> None:
        self.state = "offered" if self.candidates else "accepted" if self.owner else "declined"

    def _replace(self, old: AgentRef, new: AgentRef) -> None:
        """Makes an agent the creator in place of another, or offers it the work that the other had or was offered."""
        self._first_offered = tuple(dict.fromkeys(new if ref == old else ref for ref in self._first_offered))
        if old == self.creator:
            self.creator, self._involved = new, {new: False} | self._involved
        if old in self._interrupted:
            self._interrupted.remove(old)
            if new != self.owner:
                self._offer(tuple(dict.fromkeys([*self.candidates, new])))

    def _drop(self, gone: tuple[AgentRef, ...]) -> None:
        """Takes out the agents of a dropped node. Work that one of them has submitted can still be approved."""
        if self.is_under_way:
            self._interrupted += [ref for ref in gone if ref == self.owner or ref in self.candidates]
        self._involved = {ref: owned for ref, owned in self._involved.items() if ref not in gone}
        self.candidates = [ref for ref in self.candidates if ref not in gone]
        if self.state == "offered" or (self.owner in gone and self.state in ("accepted", "blocked")):
            self.owner = None if self.owner in gone else self.owner
            self._derive_state()


def check_terms(whole: Json) -> None:
    """Raises unless a whole baton has the two fields that every handoff needs."""
    typed = {"objective": "handoff offer FROM TO OBJECTIVE", "deliverable": "--deliverable TEXT, or --branch BRANCH"}
    for name, how in typed.items():
        if not whole.get(name):
            remedy = f"Give one (on the command line: {how}), or write it into the baton."
            raise InvalidInput(f"A handoff needs its {name}. {remedy}")
