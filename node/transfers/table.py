"""A relay's open transfers, and the writing that they cause. It reads the spool and the disk, and never a network.

Use it from the protocol's thread. Whatever may wait for the disk or the write lock goes through `in_thread`.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agent_comm.crypto.errors import Refused
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.attachments import folders
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.store import INCOMING
from agent_comm.node.mail.queries import TRANSFER_PROGRESS
from agent_comm.node.settings import MIB
from agent_comm.node.spool.database import Row, Snapshot
from agent_comm.node.transfers import partial as partials
from agent_comm.node.transfers import progress, ranges, store, unpacking
from agent_comm.node.transfers.original import Original
from agent_comm.node.transfers.partial import Partial
from agent_comm.node.transfers.progress import Held
from agent_comm.node.transfers.reporting import Report, Reporting
from agent_comm.node.transfers.transfer import Incoming, Outgoing
from agent_comm.node.transfers.wire import Key

log = logging.getLogger(__name__)

# Runs a function, in a thread if there is an event loop to keep free, and returns its result.
InThread = Callable[[Callable[[], Any]], Awaitable[Any]]

# Of the transfers between two nodes, the first so many are open, and as many others, which change after the seconds.
# One that a peer has asked for, or whose blocks move, stays open for a while.
_MAX_OPEN = 128
_PAGE_SECONDS = 20.0
_KEEP_SECONDS = 60.0
_SWEEP_SECONDS = 600.0
_RETRY_SECONDS = 2.0
_FOLLOW_BYTES = 16 * MIB

_OLD_HUB = "runs a release that holds no files. Upgrade it."
_NO_PORT = "cannot be dialled from here, and so cannot be given files. Open its port."

# By message, destination and holder. None removes the row.
_Progress = dict[tuple[int, str, str], Held | None]


def for_peers(error: AgentCommError) -> str:
    """An error's text, unless it is the spool's own. That names a path, which is no business of a peer's."""
    is_spools = error.message.startswith("The spool ")
    return f"Its spool cannot be written ({error.code}). Run agent-comm doctor there." if is_spools else error.message


class TransferTable:
    def __init__(self, protocol: SyncProtocol, in_thread: InThread) -> None:
        self.protocol, self.in_thread = protocol, in_thread
        self.open: list[Outgoing | Incoming] = []
        """In the order in which they take the link."""
        self.releases: dict[str, dict[Key, int]] = {}
        """By hub: the transfers that have ended and that it still holds, each with its message."""
        self.version = 0
        """It rises whenever there may be something new to do."""
        self.stopping = threading.Event()
        self._spool, self._timer = protocol.spool, protocol.timer
        self._by_key: dict[Key, Outgoing | Incoming] = {}
        self._unwritten: _Progress = {}
        self._errors: dict[Key, str | None] = {}
        self._opening: set[Key] = set()
        self._has_ended = False
        self._swept_at = -math.inf

    # Loading

    def refresh(self) -> None:
        """Notices what this and other processes have committed."""
        now, found = self._timer(), list[Outgoing | Incoming | None]()
        with self._spool.read() as db:
            pages = _MAX_OPEN, int(now // _PAGE_SECONDS)
            found += [self._outgoing(db, row) for row in db.rows(store.SOME_OUTGOING, *pages)]
            found += map(self._incoming, db.rows(store.SOME_INCOMING, *pages))
            listed = {transfer.key for transfer in found if transfer}
            used = [key for key, transfer in self._by_key.items() if now - transfer.used_at < _KEEP_SECONDS]
            found += [self._load(db, key) for key in used if key not in listed]
            self._read_ended(db)
        self._by_key = {transfer.key: transfer for transfer in found if transfer}
        self.open = sorted(self._by_key.values(), key=lambda transfer: transfer.rank)
        me = self.protocol.roster.me
        self._explain_useless_hubs()
        held = (pair for transfer in self.open if transfer.key.origin == me for pair in transfer.holders.items())
        awaited = {key.origin for key in self._by_key if key.destination == me}
        self.protocol.note_transfers(awaited, {holder: each.error for holder, each in held if each.error})
        self.version += bool(self.open or self.releases)

    def _explain_useless_hubs(self) -> None:
        """Says why files wait whose destination is away, if every hub in reach is one that cannot be given them."""
        protocol = self.protocol
        waiting = [each for each in self.open if isinstance(each, Outgoing) and each.content.has_files]
        hubs = [hub for hub in protocol.roster.peers if waiting and protocol.roster.is_hub(hub)]
        hubs = list(filter(protocol.is_direct, hubs))
        for transfer in waiting if hubs and not any(map(protocol.holds_transfers, hubs)) else ():
            if protocol.goes_through(hubs[0], node := transfer.key.destination) and not transfer.at(BROKER):
                why = _NO_PORT if protocol.takes_transfers(hubs[0]) else _OLD_HUB
                self.note(transfer, node, transfer.at(node), f"The hub {protocol.roster.name(hubs[0])} {why}")

    def find(self, key: Key) -> Outgoing | Incoming | None:
        """The transfer that a peer has named, if it is open."""
        if key not in self._by_key:
            with self._spool.read() as db:
                if (loaded := self._load(db, key)) is None:
                    return None
            self._by_key[key] = loaded
            self.open.append(loaded)
        self._by_key[key].used_at = self._timer()
        return self._by_key[key]

    def _load(self, db: Snapshot, key: Key) -> Outgoing | Incoming | None:
        if key.origin == self.protocol.roster.me:
            row = db.row(store.OUTGOING, key.destination, key.id)
            return self._outgoing(db, row) if row else None
        row = db.row(INCOMING, *self._stored(key))
        return self._incoming(row) if row and key.destination else None

    def _stored(self, key: Key) -> Key:
        """A key as the table `incoming` has it."""
        return key._replace(destination="") if key.destination == self.protocol.roster.me else key

    def _outgoing(self, db: Snapshot, row: Row) -> Outgoing:
        key, message = Key(self.protocol.roster.me, row["id"], row["node"]), row["message"]
        transfer = self._by_key.get(key)
        if not isinstance(transfer, Outgoing):
            transfer = Outgoing(key, row["size"], row["priority"], message, Original(self._spool, row))
        stored = db.rows(TRANSFER_PROGRESS, message, key.destination)
        holders = {holder: Held(ranges.from_bytes(segments), error) for holder, segments, error in stored}
        for holder in transfer.holders:
            if unwritten := self._unwritten.get((message, key.destination, holder)):
                holders[holder] = unwritten
        transfer.holders = holders
        return transfer

    def _incoming(self, row: Row) -> Incoming:
        key = Key(row["origin"], row["id"], row["destination"] or self.protocol.roster.me)
        transfer = self._by_key.get(key)
        if isinstance(transfer, Incoming) and transfer.seq == row["seq"]:
            return transfer
        content = Partial(self._spool.home, key, row["size"], row["key"])
        return Incoming(key, row["size"], row["priority"], row["seq"], content, row["error"], Reporting(self._timer()))

    def _read_ended(self, db: Snapshot) -> None:
        self.releases = {}
        for message, id, destination, holder in db.rows(store.ENDED_PROGRESS, 16 * _MAX_OPEN):
            if holder in (destination, BROKER) or not self.protocol.takes_transfers(holder):
                self._unwritten[message, destination, holder] = None
            elif self._unwritten.get((message, destination, holder), True):
                self.releases.setdefault(holder, {})[Key(self.protocol.roster.me, id, destination)] = message
        self._has_ended = db.row(store.ANY_ENDED_INCOMING, db.now) is not None

    # What calls and NATS have brought

    def note(self, transfer: Outgoing | Incoming, holder: str, segments: int, error: str | None = None) -> None:
        """Notes what a holder has, and why it gets no more."""
        before = transfer.holders.get(holder)
        if before is None or (before.segments, before.error) != (segments, error):
            transfer.holders[holder] = held = Held(segments, error, self.protocol.epoch(holder))
            if isinstance(transfer, Outgoing):
                self._unwritten[transfer.content.message, transfer.key.destination, holder] = held
            self.version += 1

    def forget_holder(self, holder: str) -> None:
        """Drops what is known of a holder that has lost its data. The spool's rows are the caller's to delete."""
        self._unwritten = {place: held for place, held in self._unwritten.items() if place[2] != holder}
        for transfer in self.open:
            transfer.holders.pop(holder, None)

    def released(self, hub: str, key: Key) -> None:
        if (message := self.releases.get(hub, {}).pop(key, None)) is not None:
            self._unwritten[message, key.destination, hub] = None

    def check_space(self, transfer: Incoming) -> None:
        """Raises, and has the origin told, unless the disk has room for the rest of a transfer."""
        try:
            transfer.content.check_space()
        except AgentCommError as error:
            self._set_error(transfer, for_peers(error))
            raise
        if transfer.content.have != transfer.whole:
            self._set_error(transfer, None)

    def _set_error(self, transfer: Incoming, error: str | None) -> None:
        if error != transfer.error:
            transfer.error = self._errors[transfer.key] = error
            self.version += 1
            if error:
                log.warning("A transfer from %s waits. %s", self.protocol.roster.name(transfer.key.origin), error)

    async def store_block(self, transfer: Incoming, holder: str, first: int, block: memoryview) -> None:
        """Stores a block that came from a holder."""
        self.check_space(transfer)
        try:
            damaged = await self.in_thread(partial(transfer.content.write, first, block))
        except Refused:
            raise
        except AgentCommError as error:
            self._set_error(transfer, for_peers(error))
            transfer.retry_at = self._timer() + _RETRY_SECONDS
            raise
        transfer.arrived_at = transfer.used_at = self._timer()
        transfer.reporting.note_block(self._timer(), is_damaged=bool(damaged))
        if damaged:
            transfer.damaged[holder] = transfer.damaged.get(holder, 0) | damaged
            self.note(transfer, holder, transfer.at(holder) & ~damaged)
        self.version += 1

    def note_backlog(self) -> None:
        """Notes that NATS is being read from far behind, so that no transfer yet counts as stalled."""
        for transfer in self.open:
            if isinstance(transfer, Incoming):
                transfer.reporting.defer_stall(self._timer())

    async def forget_damaged(self, transfer: Outgoing | Incoming, damaged: ranges.Ranges) -> None:
        """Takes a destination's word that segments which this hub gave it do not open."""
        if damaged and isinstance(transfer, Incoming):
            await self.in_thread(partial(transfer.content.forget, ranges.from_wire(damaged, transfer.whole)))

    async def drop(self, transfer: Incoming) -> None:
        def work() -> None:
            with self._spool.write() as tx:
                tx.execute(store.DELETE_INCOMING, *transfer.key)
            transfer.content.remove()

        await self.in_thread(work)
        self._forget(transfer)

    def _forget(self, transfer: Incoming) -> None:
        self._by_key.pop(transfer.key, None)
        self.open = [other for other in self.open if other is not transfer]

    # Delivering

    def _unopened(self) -> list[Incoming]:
        """The transfers for this node that nobody is opening."""
        found = [each for each in self.open if isinstance(each, Incoming) and each.content.cipher]
        return [each for each in found if each.key not in self._opening and each.retry_at <= self._timer()]

    def take_whole(self, at_once: int) -> Incoming | None:
        """A whole transfer to hand to `deliver`, unless so many are being delivered already."""
        for transfer in self._unopened() if len(self._opening) < at_once else ():
            if transfer.content.have == transfer.whole:
                self._opening.add(transfer.key)
                return transfer
        return None

    def take_arriving(self) -> Incoming | None:
        """A large transfer for `deliver` to open as its blocks come, which saves seconds at its end."""
        for transfer in () if self._opening else self._unopened():
            is_moving = transfer.content.have & 1 and self._timer() - transfer.arrived_at < 1
            if is_moving and transfer.size >= _FOLLOW_BYTES and not transfer.was_followed:
                transfer.was_followed = True
                self._opening.add(transfer.key)
                return transfer
        return None

    async def deliver(self, transfer: Incoming) -> None:
        """Stores or refuses the message of a transfer that was taken. If segments are lacking, it is taken again."""
        work = partial(unpacking.deliver, self._spool, transfer.key, transfer.content, self.stopping)
        try:
            if await self.in_thread(work):
                self._forget(transfer)
        except AgentCommError as error:
            self._set_error(transfer, for_peers(error))
            transfer.retry_at = self._timer() + _RETRY_SECONDS
        finally:
            self._opening.discard(transfer.key)
            self.version += 1

    # Writing

    def _due_report(self, transfer: Incoming, now: float) -> Report | None:
        """Only a destination reports, and only to an origin that is out of reach."""
        if not transfer.content.cipher or self.protocol.is_direct(transfer.key.origin):
            return None
        gone = [holder for holder in transfer.holders if not self.protocol.is_direct(holder)]
        return transfer.reporting.due(
            transfer.whole, transfer.content.have, transfer.at_others(*gone), transfer.error, now
        )

    async def save(self) -> None:
        """Writes progress, errors and reports, and removes what has ended. It takes the write lock only for those."""
        arriving = [transfer for transfer in self.open if isinstance(transfer, Incoming)]
        for transfer in arriving:
            # Through NATS no block comes to find out that there is room again, until the origin is told so.
            if transfer.error and transfer.retry_at <= self._timer():
                with contextlib.suppress(AgentCommError):
                    self.check_space(transfer)
        now, unwritten, errors = self._timer(), self._unwritten.copy(), self._errors.copy()
        reports = {transfer: due for transfer in arriving if (due := self._due_report(transfer, now))}

        def write() -> None:
            with self._spool.write() as tx:
                for (message, destination, holder), held in unwritten.items():
                    if held is None:
                        tx.execute(store.DELETE_PROGRESS, message, destination, holder)
                    else:
                        progress.write(tx, message, destination, holder, held)
                for key, error in errors.items():
                    tx.execute(store.SET_INCOMING_ERROR, error, *self._stored(key))
                for transfer, report in reports.items():
                    progress.report(tx, transfer.key, report)
                tx.execute(store.DELETE_ENDED_INCOMING, tx.now)

        if unwritten or errors or reports or self._has_ended:
            await self.in_thread(write)
        self._unwritten = {
            place: held for place, held in self._unwritten.items() if unwritten.get(place, 0) is not held
        }
        self._errors = {key: error for key, error in self._errors.items() if errors.get(key, 0) != error}
        for transfer, report in reports.items():
            transfer.reporting.sent(report, now)
        if self._has_ended or now - self._swept_at >= _SWEEP_SECONDS:
            self._has_ended, self._swept_at = False, now
            await self.in_thread(self._sweep)

    def _sweep(self) -> None:
        # A file's time may lag the clock.
        began = time.time() - 2
        with self._spool.read() as db:
            me = db.meta("node")
            kept = [Key(origin, id, destination or me) for origin, id, destination in db.rows(store.INCOMING_KEYS)]
        partials.remove_others(self._spool.home, kept, began)
        with folders.storage_errors():
            folders.remove_abandoned(self._spool.home, began)
