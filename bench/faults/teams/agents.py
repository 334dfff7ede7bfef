"""Each node's member of spaces and handoffs.

Both are *logs* of events, which their home puts in order. Each command carries a serial number as its *mark*: in a
space as the name of a seat, and in a handoff as its note.
"""

import time
from collections.abc import Callable
from typing import Any

from agent_comm import Message
from faults.agent import LEASE_SECONDS, Agent, Watch, attempt, main, persist, say
from faults.topology import NODES

Seen = dict[str, Any] | None

# A member has at most so many of its own handoffs open.
_WINDOW = 6
# A space is used until it has this many events. Its owner then creates another.
_EVENTS_IN_A_SPACE = 40
# Another node's command, or a restore, can come between a look and the command that follows from it.
_OVERTAKEN = (
    *("already_taken", "wrong_state", "not_allowed", "not_a_member"),
    *("home_gone", "unknown_space", "unknown_handoff", "unknown_agent"),
)


class Member(Agent):
    """It offers work to one or two others and approves it, does the work that it wins, and joins every space."""

    workload = "teams"

    def run(self) -> None:
        self.client, self.address = self.connect("member"), f"member@{self.node}"
        self.watch = Watch(self, self._look, _has_ended)
        for entry in self.earlier():
            for key in entry.get("handoffs") or filter(None, [entry.get("key")]):
                self.watch.add(key)
        while True:
            self._read_mail()
            if not self.is_sending or self.chance.random() < 0.2:
                self._discover()
            for key in self.watch.turn():
                if (seen := self.watch.seen[key]) and not _has_ended(seen) and not seen.get("pending"):
                    {"ho": self._work, "sp": self._take_part}.get(seen["type"], lambda *_: None)(key, seen)
            self._begin()
            time.sleep(self.chance.uniform(0.2, 0.6))

    def _read_mail(self) -> None:
        since, mail = time.monotonic(), persist(self.client.poll, 200, LEASE_SECONDS)
        posts = [[int(message.body), message.id] for message in mail if not message.notice]
        about = [id for m in mail if m.notice and (id := (m.payload_data or {}).get("handoff_id"))]
        for id in about:
            self.watch.add(id)
        if mail:
            say("read", since=since, posts=posts, handoffs=about, refusals=list(filter(None, map(_refusal, mail))))
            persist(self.client.ack, *(message.id for message in mail))
            say("acked")

    def _discover(self) -> None:
        """Finds the spaces of others, and a handoff whose offer was cut short by a kill."""
        for handoff in persist(self.client.handoffs.list, "submitted"):
            self.watch.add(handoff["handoff_id"])
        for space in persist(self.client.spaces.list):
            if (key := _space(space["space"])) not in self.watch.seen or self.watch.seen[key] is None:
                self.watch.add(key)

    def _look(self, key: str) -> Seen:
        """None for what this node does not know."""
        if key.startswith("msg_"):
            deliveries = persist(self.client.status, key)["deliveries"]
            statuses = {self._full(each["recipient_agent_id"]): each["status"] for each in deliveries}
            return {"type": "post", "statuses": statuses} if statuses else None
        is_space = key.startswith("#")
        call, options = (self.client.spaces.history, {"limit": 1}) if is_space else (self.client.handoffs.show, {})
        if (shown := attempt(_OVERTAKEN, call, key, **options)) is None:
            return self._from_outside(key) if is_space else None
        return {
            "type": "sp" if is_space else "ho",
            "events": [[e["move"], self._full(e["by"]), _mark(e)] for e in shown["events"]],
            "pending": bool(shown["pending"]),
            "ended": bool(shown.get("ended")),
            "state": shown.get("state"),
        }

    def _from_outside(self, key: str) -> Seen:
        """Only its members see a space's events."""
        for space in persist(self.client.spaces.list):
            if _space(space["space"]) == key and not space.get("ended"):
                return {"type": "sp", "events": [], "pending": space["pending"] or space["standing"] == "member"}
        return None

    def _full(self, address: str) -> str:
        return address if "@" in address else f"{address}@{self.node}"

    def _do(self, key: str | None, move: str, call: Callable[[str], Any]) -> None:
        """Runs a command with a new mark. One that begins a log returns its key."""
        mark = self.serials()
        say("doing", key=key, move=move, mark=mark)
        result = attempt(_OVERTAKEN, call, f"m{mark}")
        if result is None:
            say("refused", mark=mark)
            return
        key = key or result
        say("did", key=key, mark=mark, yours=isinstance(result, dict) and result.get("yours"))
        self.watch.add(key)

    def _begin(self) -> None:
        own = [(key, seen) for key in self.watch.open if (seen := self.watch.seen[key]) and self._is_own(seen)]
        kinds = [seen["type"] for _, seen in own]
        if kinds.count("ho") < _WINDOW and self.begins(0.4):
            to = ",".join(f"member@{node}" for node in self.chance.sample(self._others, self.chance.choice((1, 2))))
            self._do(None, "offer", lambda mark: self.client.handoffs.offer(to, "Work", deliverable="It", note=mark))
        if "sp" not in kinds and self.is_sending:
            self._do(None, "create", lambda m: self.client.spaces.create(m, open=True, seat=m) and _space(m))

    @property
    def _others(self) -> list[str]:
        return [node for node in NODES if node != self.node]

    def _is_own(self, seen: dict[str, Any]) -> bool:
        return bool(seen.get("events")) and seen["events"][0][1] == self.address

    def _work(self, key: str, seen: dict[str, Any]) -> None:
        own = [move for move, by, _ in seen["events"] if by == self.address]
        move = {
            ("offered", None): "accept",
            ("accepted", "accept"): "update",
            ("accepted", "update"): "submit",
            ("submitted", "offer"): "approve",
        }.get((seen["state"], own[-1] if own else None))
        if move:
            self._do(key, move, lambda mark: getattr(self.client.handoffs, move)(key, mark))

    def _take_part(self, key: str, seen: dict[str, Any]) -> None:
        spaces = self.client.spaces
        if not any(by == self.address for _, by, _ in seen["events"]):
            self._do(key, "join", lambda mark: spaces.join(key, seat=mark))
        elif self.begins(0.04):
            self._do(key, "seat", lambda mark: spaces.seat(key, mark))
        elif self.begins(0.06) and len({by for _, by, _ in seen["events"]}) > 1:
            others = sorted({by for _, by, _ in seen["events"]} - {self.address})
            say("posting", mark=(mark := self.serials()), space=key, members=others)
            if id := attempt(_OVERTAKEN, self.client.send, key, str(mark)):
                say("posted", mark=mark, key=id)
                self.watch.add(id)


def _space(name: str) -> str:
    """Its name is a mark, so it needs no home to be told apart."""
    return f"#{name.lstrip('#').partition('@')[0]}"


def _refusal(message: Message) -> tuple[str, str] | None:
    """The log and the move, if this is a notice that a command was refused."""
    data = message.payload_data or {}
    if message.notice and data.get("event") == "refused":
        return data.get("handoff_id") or _space(data["space"]), message.body.split()[1]
    return None


def _mark(event: dict[str, Any]) -> int | None:
    text = event.get("seat") or event.get("note") or ""
    return int(text[1:]) if text[1:].isdecimal() else None


def _has_ended(seen: Seen) -> bool:
    if seen is None or seen.get("ended"):
        return True
    if seen["type"] == "post":
        return set(seen["statuses"].values()) <= {"acked", "failed"}
    return not seen.get("pending") and (seen.get("state") == "closed" or len(seen["events"]) >= _EVENTS_IN_A_SPACE)


if __name__ == "__main__":
    main(member=Member)
