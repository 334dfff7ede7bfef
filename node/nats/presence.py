"""Who is connected to the cluster, at a cost to each node that does not grow with the mesh.

One node *calls the roll*. Every other answers it alone, and learns from the roll who came and went. Any member takes
over when the roll falls silent, and of two callers the one with the higher id gives way. Nothing here is stored, and
nothing recorded can be played back: a node follows a caller only once it has echoed that node's nonce, a roll counts
only if it is the next, and an answer counts only for the time of the roll that it names.
"""

import math
import os
import random
from collections import Counter
from dataclasses import dataclass, field

from agent_comm.crypto.encoding import Fields, dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.node.federation.protocol import Broker, Exchange
from agent_comm.node.mesh.membership import MEMBER
from agent_comm.node.nats.consumer import DROPPED
from agent_comm.node.nats.wire import Draft, Posting, Replays, mailbox

EVERYONE = "all"
PERIOD_SECONDS = 10.0
LAPSE_SECONDS = 25.0

_SILENCE_SECONDS = 14.0
_GATHER_SECONDS = 0.5
# A new caller goes on listing those that the last one did for this long, while they find it.
_GRACE_SECONDS = 6.0
_PREFIX = 16


@dataclass
class _Term:
    """One node's time as the caller."""

    caller: str
    id: str
    number: int = 0
    present: set[str] = field(default_factory=set)
    rolled_at: float = -math.inf
    ended: bool = False


class RollCall:
    """For one connection. What it has to say gathers in `outgoing`, and `broker.online` is its result."""

    def __init__(self, exchange: Exchange, broker: Broker, counts: Counter[tuple[str, str]]) -> None:
        self._exchange, self._broker, self._counts = exchange, broker, counts
        self._mesh, self._me = exchange.roster.mesh, exchange.roster.me
        self.topics = EVERYONE, mailbox(self._me)
        self.outgoing: list[Draft] = []
        self._replays = Replays()
        self._term = _Term("", "", ended=True)
        self._nonce, self._nonce_at = "", -math.inf
        self._shown: object = None
        # As the caller: when each recent roll went out, and the time of the last that each node answered
        self._rolls: dict[int, float] = {}
        self._heard: dict[str, float] = {}
        self._ask_at = self._tell_at = math.inf
        self._greet(EVERYONE)
        self._take_over_at = exchange.timer() + 1 + self._hesitation()

    @property
    def _calling(self) -> bool:
        return self._term.caller == self._me

    def _hesitation(self) -> float:
        return random.uniform(0, min(1 + len(self._exchange.links) / 20, 4))

    def _rank(self, node: str) -> tuple[bool, str]:
        return self._exchange.roster.membership.role(node) != MEMBER, node

    def _say(self, topic: str, kind: str, **fields: object) -> None:
        self.outgoing.append(Draft(topic, kind, dumps({name: v for name, v in fields.items() if v}).encode()))

    def is_due(self) -> bool:
        due = min(self._ask_at, self._tell_at) if self._calling else self._take_over_at
        return bool(self.outgoing) or self._exchange.timer() >= due or self._shown != self._view()

    def _view(self) -> object:
        return self._term.id, self._term.number, self._exchange.roster.membership, self._is_current(LAPSE_SECONDS)

    def _is_current(self, seconds: float) -> bool:
        return self._exchange.timer() - self._term.rolled_at < seconds

    def tick(self) -> None:
        now = self._exchange.timer()
        if not self._calling and now >= self._take_over_at:
            inherited = self._term.present - {self._term.caller[:_PREFIX]} if self._is_current(LAPSE_SECONDS) else ()
            self._heard = dict.fromkeys(inherited, now - LAPSE_SECONDS + _GRACE_SECONDS)
            self._term, self._rolls, self._ask_at = _Term(self._me, os.urandom(8).hex()), {}, now
        if self._calling and now >= min(self._ask_at, self._tell_at):
            self._roll(now)
        self._shown = self._view()
        present = self._term.present if self._is_current(LAPSE_SECONDS) else set()
        self._broker.online = frozenset(node for node in self._exchange.links if node[:_PREFIX] in present)

    def _roll(self, now: float) -> None:
        term, ask = self._term, now >= self._ask_at
        self._heard = {node: at for node, at in self._heard.items() if now - at < LAPSE_SECONDS}
        self._rolls = {number: at for number, at in self._rolls.items() if now - at < LAPSE_SECONDS}
        before, term.present = term.present, {*self._heard, self._me[:_PREFIX]}
        term.number, term.rolled_at, self._tell_at = term.number + 1, now, math.inf
        self._rolls[term.number] = now
        if ask:
            self._ask_at = now + PERIOD_SECONDS
        came, went = sorted(term.present - before), sorted(before - term.present)
        self._say(EVERYONE, "roll", term=term.id, number=term.number, came=came, went=went, ask=ask)

    def leave(self) -> None:
        term = self._term
        if self._calling:
            self._say(EVERYONE, "roll", term=term.id, number=term.number + 1, went=[self._me[:_PREFIX]], last=True)
        elif not term.ended:
            self._say(mailbox(term.caller), "here", term=term.id, number=term.number, leaving=True)

    def hear(self, topic: str, data: bytes) -> None:
        handlers = {"hello": self._hello, "list": self._list, "roll": self._rolled, "here": self._here}
        try:
            posting = Posting.read(data, self._mesh, topic)
            if posting.signer == self._me or posting.kind not in handlers:
                return
            posting.check_signer(self._exchange.roster)
            self._replays.check(posting)
            handlers[posting.kind](posting.signer, Fields(loads(posting.body([]))))
        except Refused as error:
            self._counts[DROPPED, error.code] += 1

    # As the caller

    def _hello(self, node: str, said: Fields) -> None:
        if self._calling:
            term, nonce = self._term, said.text("nonce", maximum=64)
            self._say(mailbox(node), "list", nonce=nonce, term=term.id, number=term.number, came=sorted(term.present))

    def _here(self, node: str, said: Fields) -> None:
        at, short = self._rolls.get(said.integer("number")), node[:_PREFIX]
        if not self._calling or said.text("term") != self._term.id or at is None:
            return
        if said.flag("leaving"):
            self._heard.pop(short, None)
        else:
            self._heard[short] = max(at, self._heard.get(short, at))
        if (short in self._heard) != (short in self._term.present):
            self._tell_soon()

    def _tell_soon(self) -> None:
        self._tell_at = self._term.rolled_at + _GATHER_SECONDS

    # As any other

    def _would_follow(self, node: str) -> bool:
        """A member never takes a guest's word for who is online."""
        if self._rank(node)[0] and not self._rank(self._me)[0]:
            return False
        led = self._calling or (not self._term.ended and self._is_current(_SILENCE_SECONDS - 1))
        return not led or self._rank(node) <= self._rank(self._term.caller)

    def _greet(self, topic: str) -> None:
        now = self._exchange.timer()
        if not self._nonce or now - self._nonce_at > PERIOD_SECONDS:
            self._nonce, self._nonce_at = os.urandom(8).hex(), now
        self._say(topic, "hello", nonce=self._nonce)

    def _list(self, node: str, said: Fields) -> None:
        fresh = self._nonce and self._exchange.timer() - self._nonce_at < LAPSE_SECONDS
        if fresh and said.text("nonce") == self._nonce and self._would_follow(node):
            term = _Term(node, said.text("term", maximum=64), said.integer("number"), set(said.texts("came")))
            if term.id != self._term.id or term.number > self._term.number:
                self._term = term
                self._follow(answer=True)

    def _rolled(self, node: str, said: Fields) -> None:
        term, number, now = self._term, said.integer("number"), self._exchange.timer()
        same = (node, said.text("term")) == (term.caller, term.id)
        if same and number <= term.number:
            return
        if same and number == term.number + 1 and self._is_current(LAPSE_SECONDS):
            term.present = term.present.difference(said.texts("went")).union(said.texts("came"))
            term.number, term.ended = number, said.flag("last")
            self._follow(answer=said.flag("ask"))
        elif not self._would_follow(node):
            if self._calling:
                self._tell_soon()
        elif not said.flag("last"):
            self._greet(mailbox(node))
            self._take_over_at = max(self._take_over_at, min(now, self._nonce_at) + 2)

    def _follow(self, *, answer: bool) -> None:
        term = self._term
        term.rolled_at = self._exchange.timer()
        self._take_over_at = term.rolled_at + _SILENCE_SECONDS * (not term.ended) + self._hesitation()
        if answer:
            self._say(mailbox(term.caller), "here", term=term.id, number=term.number)
