"""The life of one message for one recipient. No I/O: the time is handed in.

The rules:
- `acked` is final, and an ack counts however late it comes.
- Only the node that holds the inbox says `failed` or `expired`. When the TTL ends with no receipt from there,
  the sender says `unconfirmed`, and any later receipt corrects that.
- `cancelled` means that no reader had it. Cancelled mail that a reader had is never offered again, and ends `failed`
  unless that reader acks it.
- A message that is being worked on does not expire under its reader.
- A `held` delivery is on its recipient's node, and is offered to no reader: it is mail for later, or a pool's task
  that is being cancelled. It is shown and reported as `queued`.
- An *assignment* is the delivery of a pool's task to one worker. It has one attempt, and then is `expired`: the task
  is back in its pool. It is `failed` only if the worker refuses it, or gives the task up for good.
- Nothing assigns a status but `Delivery._move`, from the table below. An event without an entry changes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from agent_comm.node.errors import LEASE_RAN_OUT
from agent_comm.node.settings import DAY

Status = Literal[
    "outbound", "relayed", "held", "queued", "leased", "unconfirmed", "failed", "expired", "acked", "cancelled"
]

OPEN: tuple[Status, ...] = ("outbound", "relayed", "queued", "leased")
IN_TRANSIT: tuple[Status, ...] = ("outbound", "relayed")
UNDELIVERED: tuple[Status, ...] = ("unconfirmed", "failed", "expired")
DEAD: tuple[Status, ...] = ("failed", "expired")
REPORTED: tuple[Status, ...] = ("queued", "acked", "failed", "expired", "cancelled")
# Those that are shown, least advanced first. A message's own status is the first that one of its deliveries has, so
# it is `cancelled` only if all of them are.
STATUSES: tuple[Status, ...] = (*OPEN, *UNDELIVERED, "acked", "cancelled")

_NOT_ACKED: tuple[Status, ...] = (*IN_TRANSIT, "queued", *UNDELIVERED, "cancelled")

# event: (the statuses in which it counts, the status that follows)
TRANSITIONS: dict[str, tuple[tuple[Status, ...], Status]] = {
    # On the recipient's node
    "refuse": (("queued", "held"), "failed"),
    "dismiss": (("queued",), "failed"),
    "hold": (("queued", "leased"), "held"),
    "fall_due": (("held",), "queued"),
    "lease": (("queued",), "leased"),
    "ack": (("queued", "leased", "failed", "expired"), "acked"),
    "worker_acks": (("held", "queued", "leased", "failed", "expired"), "acked"),
    "return": (("leased",), "queued"),
    "exhaust": (("leased",), "failed"),
    "expire": (("held", "queued", "leased"), "expired"),
    "requeue": (DEAD, "queued"),
    "cancel": (("held", "queued", "leased", *DEAD), "cancelled"),
    "stop": (("held", "queued"), "failed"),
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
    "receipt_cancelled": (_NOT_ACKED, "cancelled"),
}

# How a cancel stands while the status is not `cancelled`: the outcome is not known yet; a reader had the message; or
# one may have had it.
Cancel = Literal["requested", "reader_told", "uncertain"]
CANCELS: tuple[Cancel, ...] = ("requested", "reader_told", "uncertain")

# In case a receipt was lost, a sender asks about a delivery: first after FIRST_ASK_SECONDS, then at doubling
# intervals, until ASK_FOR_SECONDS after its TTL.
FIRST_ASK_SECONDS = 300.0
ASK_FOR_SECONDS = 30 * DAY

NOT_PICKED_UP = "The worker did not poll for it in time."
_HAD_ARRIVED = "It had arrived, and may or may not have been read. "
_STOPPED: dict[Cancel, str] = {
    "reader_told": "It was cancelled after a reader had it, and is not offered again.",
    "uncertain": "It was cancelled, and is not offered again. It may have been read before that.",
}


def overall(statuses: Iterable[Status]) -> Status:
    """A message's own status, from those of its deliveries."""
    return min(map(shown, statuses), key=STATUSES.index)


def shown(status: Status) -> Status:
    return "queued" if status == "held" else status


def reported(status: Status) -> Status:
    """The status that a sender on another node is told."""
    return "queued" if status in ("leased", "held") else status


def addressed(deliveries: "list[Delivery]") -> "list[Delivery]":
    """Of one message's deliveries, those that stand for it: all but a task's assignments, unless there is no other."""
    return [delivery for delivery in deliveries if delivery.pool is None] or deliveries


@dataclass(slots=True)
class Delivery:
    """One message for one recipient. Each method is an event, and returns whether it changed anything.

    spool/models/mail.py says what the fields mean.
    """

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
    # Most mail has none of these.
    pool: str | None = None
    holder: str | None = None
    cancel: Cancel | None = None
    not_before: float | None = None
    not_before_uptime: str | None = None
    pulse_until: float | None = None

    def _move(self, event: str) -> bool:
        sources, target = TRANSITIONS[event]
        if self.status not in sources:
            return False
        self.status = target
        self.lease_until = self.available_at = self.pulse_until = None
        return True

    def is_for(self, node: str, agent: str) -> bool:
        """Whether it is that agent's mail. A refused or cancelled delivery never was, and a held one is not yet."""
        return (self.node, self.agent) == (node, agent) and self.max_attempts > 0 and self.status != "held"

    @property
    def reported(self) -> Status:
        return reported(self.status)

    @property
    def reports_to(self) -> str:
        """The node that gets its receipts, if it is another one."""
        return self.origin if self.pool is None else self.pool

    @property
    def is_addressed(self) -> bool:
        """Whether `addressed` would keep it. A task's author and its pool each have the task's own delivery."""
        return self.pool is None or bool(self.pool and self.origin)

    @property
    def needs_sending(self) -> bool:
        """Whether its destination has yet to answer the message, or the cancel that takes the message's place."""
        return self.status in IN_TRANSIT or self.cancel == "requested"

    @property
    def is_cancelled(self) -> bool:
        """Whether its sender has cancelled it, with whatever outcome."""
        return self.cancel is not None or self.status == "cancelled"

    @property
    def is_started(self) -> bool:
        """Whether an assignment's worker has polled it."""
        return 0 < self.max_attempts <= self.attempt

    @property
    def may_be_in_use(self) -> bool:
        """Whether a reader may have it or still get it. One whose lease has run out may be at work all the same."""
        return self.status in (*OPEN, "unconfirmed") or (self.status in DEAD and self.last_error == LEASE_RAN_OUT)

    @property
    def due_at(self) -> float | None:
        """The time at which the clock alone will change its status, if it will."""
        if self.status == "leased":
            return min(self.lease_until or 0, self.pulse_until) if self.pulse_until else self.lease_until
        if self.status in IN_TRANSIT or (self.status == "queued" and not self.node):
            return self.expires_at
        return (self.not_before or self.expires_at) if self.status == "held" else None

    def next_ask(self, now: float) -> float | None:
        """When the sender should ask its destination again, in case a receipt was lost."""
        if not self.node or self.status in (*IN_TRANSIT, "acked", "cancelled"):
            return None
        if now > self.expires_at + ASK_FOR_SECONDS:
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
        if self.not_before and self.expires_at > now and self._move("fall_due"):
            self.available_at, self.not_before, self.not_before_uptime = now, None, None
            return True
        if self.pool is not None:
            self.last_error = self.last_error or NOT_PICKED_UP
        return self._move("expire")

    def postpone(self, seconds: float) -> bool:
        """Moves the end of its TTL, and the time that it waits for, so many seconds later."""
        self.expires_at += seconds
        self.not_before = self.not_before and self.not_before + seconds
        return True

    def refuse(self, why: str) -> bool:
        """Fails a new delivery that its recipient may not be given. It has no attempts, and so was never its mail."""
        if not self._move("refuse"):
            return False
        self.max_attempts, self.last_error = 0, why
        return True

    def lease(self, now: float, seconds: float) -> bool:
        if not self._move("lease"):
            return False
        # An assignment's one attempt has the number that its pool gave it.
        self.attempt = self.attempt + 1 if self.pool is None else self.max_attempts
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

    def pulse(self, until: float) -> bool:
        """Ends the lease at this time, unless the reader's process gives another sign of life before."""
        if self.lease_until is None:
            return False
        self.pulse_until = until
        return True

    def end_lease(self, now: float) -> bool:
        """Takes the message back from a reader whose lease has run out, or who is known to be gone."""
        return self.status == "leased" and self._take_back(now, LEASE_RAN_OUT)

    def release(self, attempt: int, why: str | None = None) -> bool:
        """Undoes a lease whose message never reached its reader."""
        if attempt != self.attempt or not self._move("return"):
            return False
        self.attempt, self.last_error = self.attempt - 1, why or self.last_error
        if self.cancel == "requested":
            self._move("hold")
        elif self.cancel:
            self.stop(self.cancel)
        return True

    def decline(self) -> bool:
        """Ends an assignment that its worker has not polled, and will not."""
        if self.status != "queued":
            return False
        self.last_error = "The worker stopped before it had started."
        return self._move("expire")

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
        if not self.node and self.status in ("queued", "held"):
            self.last_error = why
            self._move("expire")
        return True

    def nack(self, now: float, error: str | None, attempt: int | None = None, delay: float = 0) -> bool:
        if self.status != "leased" or (attempt is not None and attempt < self.attempt):
            return False
        self._take_back(now, error)
        # An assignment passes the delay on to its pool.
        if delay and (self.due_at is not None or self.pool is not None):
            self.available_at = now + delay
        return True

    def abandon(self, error: str | None, attempt: int) -> bool:
        """Fails a leased message at once, whatever attempts it has left."""
        if attempt != self.attempt or not self._move("exhaust"):
            return False
        self.max_attempts, self.last_error = self.attempt, error
        return True

    def _take_back(self, now: float, error: str | None) -> bool:
        self.last_error = error
        if self.cancel == "requested":
            return self._move("hold")
        if self.cancel:
            self.last_error = _STOPPED[self.cancel]
            return self._move("exhaust")
        if self.pool is None and self.attempt >= self.max_attempts:
            return self._move("exhaust")
        return self._move("expire" if self.expires_at <= now or self.pool is not None else "return")

    def retry(self, expires_at: float, attempts: int) -> bool:
        """Starts it again. The attempt count is not reset, so that a nack from before the retry is seen to be old."""
        if self.cancel or not self._move("resend" if self.node else "requeue"):
            return False
        self.expires_at = expires_at
        self.max_attempts = self.attempt + attempts
        self.noticed = False
        if self.node:
            self.generation += 1
            self.revision = 0
        elif self.not_before:
            self._move("hold")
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

    # Cancelling

    def request_cancel(self) -> bool:
        """Notes a cancel whose outcome another node, or a pool's workers, must tell. It is offered to nobody now."""
        if self.status == "acked" or self.is_cancelled:
            return False
        self.cancel = "requested"
        if not self.node:
            self.not_before = self.not_before_uptime = None
            if self.status == "queued":
                self._move("hold")
        return True

    def cancel_unread(self, why: str | None = None) -> bool:
        """Cancels mail of which the caller knows that no reader had it."""
        if not self._move("cancel"):
            return False
        self.attempt, self.max_attempts, self.last_error = 0, 0, why
        self.cancel = self.holder = self.not_before = self.not_before_uptime = None
        return True

    def stop(self, outcome: Cancel) -> bool:
        """Cancels mail that a reader had, or may have had. One that holds it now keeps its lease, and can still ack."""
        if self.status in ("acked", "cancelled"):
            return False
        self.cancel = outcome
        if self._move("stop"):
            self.last_error = _STOPPED[outcome]
        return True

    # Of a task, on its pool's node

    def assign(self, holder: str, attempt: int) -> bool:
        """Gives a task to a worker. Its lease has no end, since the assignment says when the worker has lost it."""
        if not self._move("lease"):
            return False
        self.holder, self.attempt = holder, attempt
        return True

    def unassign(self, now: float, assignment: "Delivery") -> bool:
        """Takes a task back from its holder, whose assignment has ended. That costs an attempt if it had started."""
        if self.status != "leased":
            return False
        self.holder, error = None, assignment.last_error
        if not assignment.is_started:
            return self.release(self.attempt)
        if assignment.status == "failed" and not self.cancel:
            return self.abandon(error, self.attempt)
        return self.nack(now, error, delay=max((assignment.available_at or 0) - now, 0))

    def finish(self, holder: str, attempt: int) -> bool:
        """Counts the first ack of a task."""
        if not self._move("worker_acks"):
            return False
        self.holder, self.attempt, self.last_error = holder, max(self.attempt, attempt), None
        self.cancel = None if self.cancel == "requested" else self.cancel
        return True

    def number(self, now: float, attempt: int) -> bool:
        """Gives a new or repeated assignment the number of its attempt."""
        if self.status not in ("outbound", "queued"):
            return False
        self.max_attempts, self.last_error = max(attempt, self.attempt + 1), None
        # Waking goes by this, since a repeated assignment has an old id.
        self.available_at = None if self.node else now
        return True

    # On the sender's node, if that is another one

    def hub_holds(self) -> bool:
        return not self.cancel and self._move("hub_holds")

    def hub_lost(self) -> bool:
        return self._move("hub_lost")

    def destination_gone(self) -> bool:
        """Gives up on a destination that has left the mesh. Even mail that had arrived is now of unknown fate."""
        arrived = _HAD_ARRIVED * (self.status == "queued")
        if was_cancelling := self.cancel == "requested":
            self.cancel = "uncertain"
        if not self._move("destination_gone"):
            return was_cancelling
        self.revision, self.last_error = 0, f"{arrived}The two nodes are no longer in one mesh."
        return True

    def destination_silent(self, why: str) -> bool:
        """Stops counting on an assignment whose node has fallen silent. A later receipt corrects that."""
        if not self._move("destination_gone"):
            return False
        self.revision, self.last_error = max(self.revision - 1, 0), why
        return True

    @property
    def had_arrived(self) -> bool:
        """Whether it was in the inbox of a destination that has since left the mesh."""
        return (self.last_error or "").startswith(_HAD_ARRIVED)

    def send_on(self, node: str, agent: str, expires_at: float, attempts: int) -> bool:
        """Starts anew toward another inbox, in place of one that is gone. No receipt from there can come any more."""
        if not self._move("send_on" if node else "send_on_here"):
            return False
        self.node, self.agent, self.expires_at, self.holder = node, agent, expires_at, None
        self.attempt, self.max_attempts, self.noticed, self.last_error = 0, attempts, False, None
        self.generation, self.revision = self.generation + 1, 0
        if self.not_before and not node:
            self._move("hold")
        return True

    def destination_lost(self) -> bool:
        """Sends again to a destination that was restored: its earlier receipts no longer hold."""
        self.revision = 0
        if self.is_cancelled:
            self.cancel = "requested"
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
        self.holder, self.available_at = receipt.holder, receipt.available_at
        self.cancel = receipt.cancel or (None if self.status in ("acked", "cancelled") else self.cancel)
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
    holder: str | None = None
    cancel: Cancel | None = None
    available_at: float | None = None

    def doubt(self) -> None:
        """Weakens a `cancelled` from a node that was restored, and so may have forgotten a reader."""
        self.status, self.cancel, self.error = "failed", "uncertain", _STOPPED["uncertain"]
