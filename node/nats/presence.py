"""Who is connected to the cluster, at a cost to each node that does not grow with the mesh.

One node is the *coordinator*, and sends a heartbeat (`roll`) that says who came and went. Every other node answers it
alone (`here`). Any member takes over when the heartbeat stops, and of two coordinators the one with the higher id gives
way. Nothing here is stored, and nothing recorded can be played back: a node follows a coordinator only once that has
echoed its nonce (`hello`, `list`), a heartbeat counts only if it is the next, and an answer counts only for the time of
the heartbeat that it names.
"""

import math
import os
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from agent_comm.crypto.encoding import loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.schema import UNICODE, Integer, LongText, Text, convert
from agent_comm.node.federation.presence import Broker
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.mesh.membership import MEMBER
from agent_comm.node.nats.consumer import DROPPED
from agent_comm.node.nats.wire import ReplayFilter, StreamMessage, UnsignedMessage, mailbox

EVERYONE = "all"
PERIOD_SECONDS = 10.0
LAPSE_SECONDS = 25.0

_SILENCE_SECONDS = 14.0
_GATHER_SECONDS = 0.5
# A new coordinator goes on listing those that the last one did for this long, while they find it.
_GRACE_SECONDS = 6.0
# Nodes are listed by this much of their id.
_PREFIX = 16

_Token = Annotated[str, UNICODE, msgspec.Meta(max_length=64)]


class _Hello(msgspec.Struct):
    nonce: _Token


class _List(_Hello):
    term: _Token
    number: Integer
    came: list[LongText] = []


class _Roll(msgspec.Struct, omit_defaults=True):
    term: Text
    number: Integer
    came: list[LongText] = []
    went: list[LongText] = []
    ask: bool = False
    last: bool = False


class _Here(msgspec.Struct, omit_defaults=True):
    term: Text
    number: Integer
    leaving: bool = False


_KINDS: dict[type[msgspec.Struct], str] = {_Hello: "hello", _List: "list", _Roll: "roll", _Here: "here"}
_SCHEMAS = {kind: schema for schema, kind in _KINDS.items()}


@dataclass
class _Term:
    """One node's time as the coordinator."""

    coordinator: str
    id: str
    number: int = 0
    present: set[str] = field(default_factory=set)
    beat_at: float = -math.inf
    ended: bool = False


class PresenceTracker:
    """Presence over one connection. The messages to send gather in `outgoing`, and `broker.online` is the result."""

    def __init__(self, protocol: SyncProtocol, broker: Broker, counts: Counter[tuple[str, str]]) -> None:
        self._protocol, self._broker, self._counts = protocol, broker, counts
        self._mesh, self._me = protocol.roster.mesh, protocol.roster.me
        self.topics = EVERYONE, mailbox(self._me)
        self.outgoing: list[UnsignedMessage] = []
        self._replays = ReplayFilter()
        self._term = _Term("", "", ended=True)
        self._nonce, self._nonce_at = "", -math.inf
        self._shown: object = None
        # As the coordinator: when each recent heartbeat went out, and the time of the last that each node answered
        self._beats: dict[int, float] = {}
        self._heard: dict[str, float] = {}
        self._ask_at = self._tell_at = math.inf
        self._say_hello(EVERYONE)
        self._take_over_at = protocol.timer() + 1 + self._jitter()

    @property
    def _coordinating(self) -> bool:
        return self._term.coordinator == self._me

    def _jitter(self) -> float:
        return random.uniform(0, min(1 + len(self._protocol.roster.peers) / 20, 4))

    def _rank(self, node: str) -> tuple[bool, str]:
        return self._protocol.roster.membership.role(node) != MEMBER, node

    def _say(self, topic: str, body: msgspec.Struct) -> None:
        self.outgoing.append(UnsignedMessage(topic, _KINDS[type(body)], msgspec.json.encode(body)))

    def is_due(self) -> bool:
        """Whether there is something to send, or for `tick` to do."""
        due = min(self._ask_at, self._tell_at) if self._coordinating else self._take_over_at
        return bool(self.outgoing) or self._protocol.timer() >= due or self._shown != self._view()

    def _view(self) -> object:
        """All that `broker.online` depends on."""
        return self._term.id, self._term.number, self._protocol.roster.membership, self._is_current(LAPSE_SECONDS)

    def _is_current(self, seconds: float) -> bool:
        return self._protocol.timer() - self._term.beat_at < seconds

    def _present(self) -> set[str]:
        return self._term.present if self._is_current(LAPSE_SECONDS) else set()

    def tick(self) -> None:
        now = self._protocol.timer()
        if not self._coordinating and now >= self._take_over_at:
            inherited = self._present() - {self._term.coordinator[:_PREFIX]}
            self._heard = dict.fromkeys(inherited, now - LAPSE_SECONDS + _GRACE_SECONDS)
            self._term, self._beats, self._ask_at = _Term(self._me, os.urandom(8).hex()), {}, now
        if self._coordinating and now >= min(self._ask_at, self._tell_at):
            self._beat(now)
        self._shown = self._view()
        present = self._present()
        self._broker.online = frozenset(node for node in self._protocol.roster.peers if node[:_PREFIX] in present)

    def _beat(self, now: float) -> None:
        term, ask = self._term, now >= self._ask_at
        self._heard = {node: at for node, at in self._heard.items() if now - at < LAPSE_SECONDS}
        self._beats = {number: at for number, at in self._beats.items() if now - at < LAPSE_SECONDS}
        before, term.present = term.present, {*self._heard, self._me[:_PREFIX]}
        term.number, term.beat_at, self._tell_at = term.number + 1, now, math.inf
        self._beats[term.number] = now
        if ask:
            self._ask_at = now + PERIOD_SECONDS
        came, went = sorted(term.present - before), sorted(before - term.present)
        self._say(EVERYONE, _Roll(term.id, term.number, came, went, ask))

    def leave(self) -> None:
        term = self._term
        if self._coordinating:
            self._say(EVERYONE, _Roll(term.id, term.number + 1, went=[self._me[:_PREFIX]], last=True))
        elif not term.ended:
            self._say(mailbox(term.coordinator), _Here(term.id, term.number, leaving=True))

    def receive(self, topic: str, data: bytes) -> None:
        try:
            message = StreamMessage.read(data, self._mesh, topic)
            if message.signer == self._me or message.head.kind not in _SCHEMAS:
                return
            message.check_signer(self._protocol.roster)
            self._replays.check(message)
            match said := convert(loads(message.body([])), _SCHEMAS[message.head.kind]):
                case _List():
                    self._on_list(message.signer, said)
                case _Roll():
                    self._on_heartbeat(message.signer, said)
                case _Here():
                    self._on_here(message.signer, said)
                case _Hello() if self._coordinating:
                    term = self._term
                    self._say(mailbox(message.signer), _List(said.nonce, term.id, term.number, sorted(term.present)))
        except Refused as error:
            self._counts[DROPPED, error.code] += 1

    # As the coordinator

    def _on_here(self, node: str, said: _Here) -> None:
        at, short = self._beats.get(said.number), node[:_PREFIX]
        if not self._coordinating or said.term != self._term.id or at is None:
            return
        if said.leaving:
            self._heard.pop(short, None)
        else:
            self._heard[short] = max(at, self._heard.get(short, at))
        if (short in self._heard) != (short in self._term.present):
            self._tell_soon()

    def _tell_soon(self) -> None:
        self._tell_at = self._term.beat_at + _GATHER_SECONDS

    # As a follower

    def _would_follow(self, node: str) -> bool:
        """A member never takes a guest's word for who is online."""
        if self._rank(node)[0] and not self._rank(self._me)[0]:
            return False
        led = self._coordinating or (not self._term.ended and self._is_current(_SILENCE_SECONDS - 1))
        return not led or self._rank(node) <= self._rank(self._term.coordinator)

    def _say_hello(self, topic: str) -> None:
        now = self._protocol.timer()
        if not self._nonce or now - self._nonce_at > PERIOD_SECONDS:
            self._nonce, self._nonce_at = os.urandom(8).hex(), now
        self._say(topic, _Hello(self._nonce))

    def _on_list(self, node: str, said: _List) -> None:
        fresh = self._nonce and self._protocol.timer() - self._nonce_at < LAPSE_SECONDS
        if fresh and said.nonce == self._nonce and self._would_follow(node):
            term = _Term(node, said.term, said.number, set(said.came))
            if term.id != self._term.id or term.number > self._term.number:
                self._term = term
                self._follow(answer=True)

    def _on_heartbeat(self, node: str, said: _Roll) -> None:
        term, number, now = self._term, said.number, self._protocol.timer()
        same = (node, said.term) == (term.coordinator, term.id)
        if same and number <= term.number:
            return
        if same and number == term.number + 1 and self._is_current(LAPSE_SECONDS):
            term.present = term.present.difference(said.went).union(said.came)
            term.number, term.ended = number, said.last
            self._follow(answer=said.ask)
        elif not self._would_follow(node):
            if self._coordinating:
                self._tell_soon()
        elif not said.last:
            self._say_hello(mailbox(node))
            self._take_over_at = max(self._take_over_at, min(now, self._nonce_at) + 2)

    def _follow(self, *, answer: bool) -> None:
        term = self._term
        term.beat_at = self._protocol.timer()
        self._take_over_at = term.beat_at + _SILENCE_SECONDS * (not term.ended) + self._jitter()
        if answer:
            self._say(mailbox(term.coordinator), _Here(term.id, term.number))
