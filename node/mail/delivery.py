"""The life of one message for one recipient. No I/O: the time is handed in.

The rules:
- `acked` is final, and an ack counts however late it comes.
- Only the node that holds the inbox says `failed` or `expired`. When the TTL ends with no receipt from there,
  the sender says `unconfirmed`, and any later receipt corrects that.
- A message that is being worked on does not expire under its reader.
- Nothing assigns a status but `Delivery._move`, from the table below. An event without an entry changes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from agent_comm.node.errors import LEASE_RAN_OUT
from agent_comm.node.settings import DAY

Status = Literal["outbound", "relayed", "queued", "leased", "unconfirmed", "failed", "expired", "acked"]

# Least advanced first. A message's own status is the first of these that one of its deliveries has.
STATUSES: tuple[Status, ...] = ("outbound", "relayed", "queued", "leased", "unconfirmed", "failed", "expired", "acked")
IN_TRANSIT: tuple[Status, ...] = ("outbound", "relayed")
UNDELIVERED: tuple[Status, ...] = ("unconfirmed", "failed", "expired")
DEAD: tuple[Status, ...] = ("failed", "expired")
REPORTED: tuple[Status, ...] = ("queued", "acked", "failed", "expired")

_NOT_ACKED: tuple[Status, ...] = ("outbound", "relayed", "queued", "unconfirmed", "failed", "expired")

# event: (the statuses in which it counts, the status that follows)
TRANSITIONS: dict[str, tuple[tuple[Status, ...], Status]] = {
    # On the recipient's node
    "refuse": (("queued",), "failed"),
    "dismiss": (("queued",), "failed"),
    "lease": (("queued",), "leased"),
    "ack": (("queued", "leased", "failed", "expired"), "acked"),
    "return": (("leased",), "queued"),
    "exhaust": (("leased",), "failed"),
    "expire": (("queued", "leased"), "expired"),
    "requeue": (DEAD, "queued"),
    # On the sender's node, if that is another one
    "hub_holds": (("outbound",), "relayed"),
    "hub_lost": (("relayed",), "outbound"),
    "give_up": (IN_TRANSIT, "unconfirmed"),
    "destination_gone": ((*IN_TRANSIT, "queued"), "unconfirmed"),
    "destination_lost": (("relayed", "queued"), "outbound"),
    "send_on": (("unconfirmed",), "outbound"),
    "send_on_here": (("unconfirmed",), "queued"),
    "resend": (UNDELIVERED, "outbound"),
    "receipt_queued": (_NOT_ACKED, "queued"),
    "receipt_acked": (_NOT_ACKED, "acked"),
    "receipt_failed": (_NOT_ACKED, "failed"),
    "receipt_expired": (_NOT_ACKED, "expired"),
}

# In case a receipt was lost, a sender asks about a delivery: first after FIRST_ASK_SECONDS, then at doubling
# intervals, until ASK_FOR_SECONDS after its TTL.
FIRST_ASK_SECONDS = 300.0
ASK_FOR_SECONDS = 30 * DAY

_HAD_ARRIVED = "It had arrived, and may or may not have been read. "


def overall(statuses: Iterable[Status]) -> Status:
    """A message's own status, from those of its deliveries."""
    return min(statuses, key=STATUSES.index)


def reported(status: Status) -> Status:
    """The status that a sender on another node is told."""
    return "queued" if status == "leased" else status


@dataclass(slots=True)
class Delivery:
    """One message for one recipient. Each method is an event, and returns whether it changed anything."""

    id: int
    message: int
    origin: str
    node: str
    agent: str
    status: Status
    attempt: int
    max_attempts: int
    lease_until: float | None
    available_at: float | None
    expires_at: float
    generation: int
    revision: int
    noticed: bool
    last_error: str | None
    created_at: float
    updated_at: float
    # Of its message
    sender: str = ""
    notice: bool = False

    def _move(self, event: str) -> bool:
        sources, target = TRANSITIONS[event]
        if self.status not in sources:
            return False
        self.status = target
        self.lease_until = self.available_at = None
        return True

    def is_for(self, node: str, agent: str) -> bool:
        """Whether it is that agent's mail, which a refused delivery never was."""
        return (self.node, self.agent) == (node, agent) and self.max_attempts > 0

    @property
    def reported(self) -> Status:
        return reported(self.status)

    @property
    def due_at(self) -> float | None:
        """The time at which its lease or TTL runs out, if one is running."""
        if self.status == "leased":
            return self.lease_until
        if self.status in IN_TRANSIT or (self.status == "queued" and not self.node):
            return self.expires_at
        return None

    def next_ask(self, now: float) -> float | None:
        """When the sender should ask its destination again, in case a receipt was lost."""
        if not self.node or self.status in (*IN_TRANSIT, "acked") or now > self.expires_at + ASK_FOR_SECONDS:
            return None
        return now + max(FIRST_ASK_SECONDS, now - self.created_at)

    def tick(self, now: float) -> bool:
        due = self.due_at
        if due is None or due > now:
            return False
        if self.status == "leased":
            return self.end_lease(now)
        if self.node:
            self.last_error = "The TTL ended with no word from the destination."
            return self._move("give_up")
        return self._move("expire")

    def refuse(self, why: str) -> bool:
        """Fails a new delivery that its recipient may not be given. It has no attempts, and so was never its mail."""
        if not self._move("refuse"):
            return False
        self.max_attempts, self.last_error = 0, why
        return True

    def lease(self, now: float, seconds: float) -> bool:
        if not self._move("lease"):
            return False
        self.attempt += 1
        self.lease_until = now + seconds
        return True

    def lease_again(self, now: float, seconds: float) -> bool:
        """Gives a lapsed lease back to the reader that is still at work on it, which is no new attempt."""
        if self.last_error != LEASE_RAN_OUT or not self._move("lease"):
            return False
        self.lease_until, self.last_error = now + seconds, None
        return True

    def renew(self, now: float, seconds: float) -> bool:
        if self.lease_until is None:
            return False
        self.lease_until = max(self.lease_until, now + seconds)
        return True

    def end_lease(self, now: float) -> bool:
        """Takes the message back from a reader whose lease has run out, or who is known to be gone."""
        return self.status == "leased" and self._take_back(now, LEASE_RAN_OUT)

    def release(self, attempt: int, why: str | None = None) -> bool:
        """Undoes a lease whose message never reached its reader."""
        if attempt != self.attempt or not self._move("return"):
            return False
        self.attempt, self.last_error = self.attempt - 1, why or self.last_error
        return True

    def ack(self) -> bool:
        return self.attempt > 0 and self._move("ack")

    def read(self) -> bool:
        """Acknowledges mail that a person was shown, which needs no lease."""
        if not self.max_attempts or not self._move("ack"):
            return False
        self.attempt = max(self.attempt, 1)
        return True

    def dismiss(self, why: str) -> bool:
        """Fails a question that a person will not answer."""
        if not self._move("dismiss"):
            return False
        self.last_error = why
        return True

    def withdraw(self, why: str) -> bool:
        """Ends a question that its asker no longer needs, unless a reader holds it. The asker gets no notice."""
        self.noticed = True
        if not self.node and self.status == "queued":
            self.last_error = why
            self._move("expire")
        return True

    def nack(self, now: float, error: str | None, attempt: int | None = None, delay: float = 0) -> bool:
        if self.status != "leased" or (attempt is not None and attempt < self.attempt):
            return False
        self._take_back(now, error)
        if delay and self.due_at is not None:
            self.available_at = now + delay
        return True

    def _take_back(self, now: float, error: str | None) -> bool:
        self.last_error = error
        if self.attempt >= self.max_attempts:
            return self._move("exhaust")
        return self._move("expire" if self.expires_at <= now else "return")

    def retry(self, expires_at: float, attempts: int) -> bool:
        """Starts it again. The attempt count is not reset, so that a nack from before the retry is seen to be old."""
        if not self._move("resend" if self.node else "requeue"):
            return False
        self.expires_at = expires_at
        self.max_attempts = self.attempt + attempts
        self.noticed = False
        if self.node:
            self.generation += 1
            self.revision = 0
        return True

    def repeated(self, generation: int, expires_at: float, attempts: int, *, is_over: bool = False) -> bool:
        """Takes a second copy of the message. It counts only with a higher generation, which marks a sender's retry.

        One that `is_over`, as a closed question is, keeps its status, and reports that anew.
        """
        if generation <= self.generation:
            return False
        self.generation = generation
        if not is_over and not self.retry(expires_at, attempts):
            self.expires_at = max(self.expires_at, expires_at)
        return True

    def hub_holds(self) -> bool:
        return self._move("hub_holds")

    def hub_lost(self) -> bool:
        return self._move("hub_lost")

    def destination_gone(self) -> bool:
        """Gives up on a destination that has left the mesh. Even mail that had arrived is now of unknown fate."""
        arrived = _HAD_ARRIVED * (self.status == "queued")
        if not self._move("destination_gone"):
            return False
        self.revision, self.last_error = 0, f"{arrived}The two nodes are no longer in one mesh."
        return True

    @property
    def had_arrived(self) -> bool:
        """Whether it was in the inbox of a destination that has since left the mesh."""
        return (self.last_error or "").startswith(_HAD_ARRIVED)

    def send_on(self, node: str, agent: str, expires_at: float, attempts: int) -> bool:
        """Starts anew toward another inbox, in place of one that is gone. No receipt from there can come any more."""
        if not self._move("send_on" if node else "send_on_here"):
            return False
        self.node, self.agent, self.expires_at = node, agent, expires_at
        self.attempt, self.max_attempts, self.noticed, self.last_error = 0, attempts, False, None
        self.generation, self.revision = self.generation + 1, 0
        return True

    def destination_lost(self) -> bool:
        """Sends again to a destination that was restored: its earlier receipts no longer hold."""
        self.revision = 0
        self._move("destination_lost")
        return True

    def is_missed(self, generation: int) -> bool:
        """Whether a destination that has seen only this generation (-1 for none) must be sent the message again."""
        return generation < self.generation and self.status in ("queued", "unconfirmed")

    def receive(self, receipt: "Receipt") -> bool:
        """Applies a receipt. An ack always counts; any other counts only if it is newer than the last one."""
        newer = (receipt.generation, receipt.revision) > (self.generation, self.revision)
        if not (newer or receipt.status == "acked") or not self._move(f"receipt_{receipt.status}"):
            return False
        self.generation, self.revision = receipt.generation, receipt.revision
        self.attempt, self.max_attempts, self.last_error = receipt.attempt, receipt.max_attempts, receipt.error
        return True


@dataclass(slots=True)
class Receipt:
    """A delivery's whole state, as its destination tells it."""

    status: Status
    generation: int
    revision: int
    attempt: int
    max_attempts: int
    error: str | None
