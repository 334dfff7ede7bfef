"""The calling side of transfers: which block goes to or comes from one peer next, and what its answer means.

A node uploads what it has for a peer that it has dialled. It downloads only from a peer that has not dialled it, and
so cannot upload. A call without a block asks what the other side has; every answer says that anew, so a transfer
resumes at its first missing segment whatever was lost. A transfer is never given up here: it ends with its mail.
"""

import math
from dataclasses import dataclass, field
from functools import partial

from agent_comm.crypto.segments import SEALED_BYTES
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.backoff import backoff
from agent_comm.node.federation.driver import Post
from agent_comm.node.federation.pacing import Pacer
from agent_comm.node.federation.wire import PROXY_LIMIT, answer_timeout
from agent_comm.node.transfers import progress, ranges, wire
from agent_comm.node.transfers.original import SOURCE_DAMAGED
from agent_comm.node.transfers.table import TransferTable
from agent_comm.node.transfers.transfer import Incoming, Outgoing
from agent_comm.node.transfers.wire import BLOCKS_PATH, MAX_SEGMENTS, UNKNOWN_TRANSFER, Head, Key

MAX_CALLS = 8

# A window is sent as this many blocks, so that the link is not idle while the answer to one is on its way.
_BLOCKS_A_WINDOW = 6
# A peer with nothing to move is asked again after half the time for which that has been so, within these bounds.
_MIN_ASK_SECONDS, _MAX_ASK_SECONDS = 0.005, 3.0
# A destination that does not know a transfer may have finished it, and a hub cannot tell.
_MAX_UNKNOWN_SECONDS = 30.0
# Between origin and destination, what a hub holds is left to that hub for as long as the destination gains segments.
_HUB_SECONDS = 5.0

_LOOK_SECONDS = 0.5


def new_pacer() -> Pacer:
    return Pacer(2 * SEALED_BYTES, SEALED_BYTES, MAX_CALLS * MAX_SEGMENTS * SEALED_BYTES)


def block_segments(pacer: Pacer, in_flight: int, limit: int) -> int:
    """How many segments the next block may have. It is 0 while the window is full."""
    count = min(max(pacer.window // _BLOCKS_A_WINDOW // SEALED_BYTES, 1), limit)
    return count if not in_flight or in_flight + count * SEALED_BYTES <= pacer.window else 0


@dataclass(slots=True)
class _Job:
    """One transfer on this link."""

    gained_at: float
    gained: int = 0
    """What the receiving side had at `gained_at`."""
    is_current: bool = False
    """Whether the peer's last answer said what it has, with no error."""
    ask_at: float = -math.inf
    calls: int = 0
    uploading: int = 0
    leaves_to_hubs: bool = True
    is_whole_at_hub: bool = False
    # How many calls have failed since a block last moved, and why, if that is worth telling
    failures: int = 0
    error: str | None = None


@dataclass(slots=True)
class _Direction:
    pacer: Pacer = field(default_factory=new_pacer)
    in_flight: int = 0
    max_segments: int = MAX_SEGMENTS


@dataclass(frozen=True, slots=True)
class Call:
    """A call that `Link.run` must make. Without a transfer, it releases `key` at a hub."""

    key: Key
    transfer: Outgoing | Incoming | None = None
    first: int = 0
    count: int = 0
    in_flight: int = 0


class Link:
    """Transfers over one connection to a peer. Use it from the protocol's thread."""

    def __init__(self, table: TransferTable, peer: str) -> None:
        self._table, self._protocol, self._peer = table, table.protocol, peer
        self._jobs: dict[Outgoing | Incoming, _Job] = {}
        self._up, self._down = _Direction(), _Direction()
        self._under_way: set[Call] = set()
        self._release_at = -math.inf
        self.idle_seconds: float | None = None
        """After `next_call` has given None: when to try again even if nothing has changed."""

    # Choosing

    def next_call(self) -> Call | None:
        """The next call to make. It counts as under way from now on."""
        now, table = self._protocol.timer(), self._table
        # Whether a destination is out of reach, or a peer calls, changes with the clock alone.
        self.idle_seconds = _LOOK_SECONDS if table.open or table.releases else None
        if len(self._jobs) > 2 * len(table.open):
            kept = set(table.open)
            self._jobs = {transfer: job for transfer, job in self._jobs.items() if job.calls or transfer in kept}
        if len(self._under_way) >= MAX_CALLS:
            return None
        if call := (self._next_release() if now >= self._release_at else None) or self._next_block(now):
            self._under_way.add(call)
        return call

    def _next_release(self) -> Call | None:
        calls = map(Call, self._table.releases.get(self._peer, ()))
        return next((call for call in calls if call not in self._under_way), None)

    def _next_block(self, now: float) -> Call | None:
        for transfer in filter(self._concerns_peer, self._table.open):
            job = self._jobs.get(transfer) or self._jobs.setdefault(transfer, _Job(now))
            if job.is_whole_at_hub and not self._is_whole_at_hub(transfer):
                job.is_whole_at_hub, job.ask_at = False, now
            direction = self._direction(transfer)
            if not (count := block_segments(direction.pacer, direction.in_flight, self._max_segments(direction))):
                continue
            if job.is_current and self._peer in transfer.holders and (wanted := self._wanted(transfer, job, now)):
                first, count = ranges.first_run(wanted, count)
                self._mark(transfer, job, first, count, 1)
                return Call(transfer.key, transfer, first, count, direction.in_flight)
            if not job.calls and job.ask_at <= now:
                job.calls += 1
                return Call(transfer.key, transfer)
            if not job.calls and self.idle_seconds:
                self.idle_seconds = min(self.idle_seconds, job.ask_at - now)
        return None

    def _is_download(self, transfer: Outgoing | Incoming) -> bool:
        return transfer.key.destination == self._protocol.roster.me

    def _direction(self, transfer: Outgoing | Incoming) -> _Direction:
        return self._down if self._is_download(transfer) else self._up

    def _max_segments(self, direction: _Direction) -> int:
        limit = self._protocol.request_limit(self._peer if direction is self._up else self._protocol.roster.me)
        return min(direction.max_segments, wire.segments_within(limit))

    def _concerns_peer(self, transfer: Outgoing | Incoming) -> bool:
        protocol, peer, key = self._protocol, self._peer, transfer.key
        if self._is_download(transfer):
            may_hold = peer == key.origin or protocol.roster.is_hub(peer)
            return may_hold and protocol.takes_transfers(peer) and not protocol.is_calling(peer)
        if not protocol.takes_transfers(key.destination):
            return False
        if peer == key.destination:
            return True
        is_for_hub = isinstance(transfer, Outgoing) and protocol.goes_through(peer, key.destination)
        return is_for_hub and protocol.takes_transfers(peer)

    def _is_whole_at_hub(self, transfer: Outgoing | Incoming) -> bool:
        node = transfer.key.destination
        is_hub = self._peer != node and not self._is_download(transfer)
        return is_hub and transfer.at(self._peer) | transfer.at(node) == transfer.whole

    def _wanted(self, transfer: Outgoing | Incoming, job: _Job, now: float) -> int:
        """The segments that could move now."""
        origin, _, destination = transfer.key
        if isinstance(transfer, Incoming) and self._is_download(transfer):
            received = transfer.content.have
            wanted = transfer.at(self._peer) & ~received & ~transfer.fetching
        else:
            received = transfer.at(self._peer) | transfer.at(destination)
            wanted = transfer.content.have & ~received & ~job.uploading
        if received != job.gained:
            job.gained, job.gained_at = received, now
        if {origin, destination} == {self._peer, self._protocol.roster.me} and job.leaves_to_hubs:
            job.leaves_to_hubs = bool(job.calls) or now - job.gained_at < _HUB_SECONDS
            wanted &= ~transfer.at_others(self._peer)
        return wanted

    def _mark(self, transfer: Outgoing | Incoming, job: _Job, first: int, count: int, sign: int) -> None:
        """Counts a call and its segments as in flight (1), or as no longer so (-1)."""
        job.calls += sign
        self._direction(transfer).in_flight += sign * count * SEALED_BYTES
        if isinstance(transfer, Incoming) and self._is_download(transfer):
            transfer.fetching ^= ranges.run(first, count)
        else:
            job.uploading ^= ranges.run(first, count)

    # Calling

    async def run(self, call: Call, post: Post) -> None:
        """Makes a call. Its failure only slows the link down: whether the peer is gone, the sync finds out."""
        transfer = call.transfer
        try:
            if transfer is None:
                await self._release(call.key, post)
            elif isinstance(transfer, Incoming) and self._is_download(transfer):
                await self._download(call, transfer, post)
            else:
                await self._upload(call, transfer, post)
        except AgentCommError as error:
            self._failed(call, error)
        finally:
            self._end(call)

    def close(self) -> None:
        """Frees what was chosen and never run, so that another link may download it."""
        for call in list(self._under_way):
            self._end(call)

    def _end(self, call: Call) -> None:
        if call in self._under_way:
            self._under_way.remove(call)
            self._table.version += 1
            if call.transfer:
                self._mark(call.transfer, self._jobs[call.transfer], call.first, call.count, -1)

    async def _exchange(self, call: Call, request: Head, block: bytes, post: Post) -> tuple[Head, memoryview]:
        # After a failure, a link may be slower than any before, and still make progress.
        failures = self._jobs[call.transfer].failures if call.transfer else 0
        seconds = answer_timeout(call.count * SEALED_BYTES << min(failures, 6))
        began = self._protocol.timer()
        answer = Head.decode(await post(BLOCKS_PATH, request.encode(block), seconds))
        if call.transfer:
            self._direction(call.transfer).pacer.answered(call.in_flight, began, self._protocol.timer())
        if call.transfer and call.count:
            job, call.transfer.used_at = self._jobs[call.transfer], began
            job.failures, job.error = 0, None
        return answer

    async def _release(self, key: Key, post: Post) -> None:
        response, _ = await self._exchange(Call(key), Head(*key, release=True), b"", post)
        if response.error:
            raise AgentCommError(response.message, code=response.error)
        self._table.released(self._peer, key)

    async def _upload(self, call: Call, transfer: Outgoing | Incoming, post: Post) -> None:
        table, job = self._table, self._jobs[transfer]
        request = Head(*call.key, transfer.size, transfer.priority, call.first)
        request.have = ranges.to_wire(transfer.content.have) if isinstance(transfer, Incoming) else []
        block = await table.in_thread(partial(transfer.content.read, call.first, call.count)) if call.count else b""
        response, _ = await self._exchange(call, request, block, post)
        have = ranges.from_wire(response.have, transfer.whole)
        await table.forget_damaged(transfer, response.damaged)
        if response.error == UNKNOWN_TRANSFER:
            # Its item is still on the way or, if the transfer is over, its receipt.
            self._rest(job, _MAX_UNKNOWN_SECONDS if isinstance(transfer, Incoming) else _MAX_ASK_SECONDS, current=False)
            return
        if call.count:
            # Answers overtake each other, so only an answer with nothing else in flight can take segments away.
            have |= transfer.at(self._peer)
        error = response.error and progress.said_by(self._protocol.roster.name(self._peer), response.message)
        table.note(transfer, self._peer, have, error or job.error)
        is_stored = not ranges.run(call.first, call.count) & ~have
        self._rest(job, _MAX_ASK_SECONDS, current=is_stored and not error)
        if self._is_whole_at_hub(transfer) and not error:
            # Should a report say otherwise, the hub is asked again before anything is sent.
            job.is_whole_at_hub, job.is_current = True, False
            job.ask_at = self._protocol.timer() + wire.RENEW_SECONDS
        elif have == transfer.whole:
            # It is being opened, which rarely finds that something must go again.
            job.ask_at = max(job.ask_at, self._protocol.timer() + _MAX_ASK_SECONDS / 3)

    async def _download(self, call: Call, transfer: Incoming, post: Post) -> None:
        table, job = self._table, self._jobs[transfer]
        if transfer.content.have != transfer.whole:
            try:
                table.check_space(transfer)
            except AgentCommError:
                job.is_current = False
        request = Head(*call.key, first=call.first, take=0 if transfer.error else call.count)
        request.have, request.damaged = map(
            ranges.to_wire, (transfer.content.have, transfer.damaged.pop(self._peer, 0))
        )
        if transfer.error:
            request.error, request.message = "not_stored", transfer.error
        response, block = await self._exchange(call, request, b"", post)
        table.note(transfer, self._peer, ranges.from_wire(response.have, transfer.whole))
        if block and response.first == call.first and len(block) <= call.count * SEALED_BYTES:
            await table.store_block(transfer, self._peer, call.first, block)
        is_stored = not ranges.run(call.first, call.count) & ~transfer.content.have
        self._rest(job, _MAX_ASK_SECONDS, current=is_stored and not (response.error or transfer.error))

    def _rest(self, job: _Job, max_seconds: float, *, current: bool) -> None:
        """Sets when to ask the peer again, should there be nothing to move."""
        now = self._protocol.timer()
        # However many transfers wait, they cause only a few calls a second.
        longest = max(max_seconds, len(self._jobs) / 4)
        job.is_current, job.ask_at = current, now + min(max((now - job.gained_at) / 2, _MIN_ASK_SECONDS), longest)

    def _failed(self, call: Call, error: AgentCommError) -> None:
        transfer, now = call.transfer, self._protocol.timer()
        if error.code == PROXY_LIMIT and call.count > 1:
            self._up.max_segments = min(self._up.max_segments, call.count // 2)
            return
        if transfer is None:
            self._release_at = now + _MAX_ASK_SECONDS
            return
        # The transfer backs off by itself, so that one whose calls always fail holds up no other.
        job = self._jobs[transfer]
        job.is_current, job.ask_at, job.failures = False, now + backoff(job.failures), job.failures + 1
        if call.count and error.code != SOURCE_DAMAGED:
            self._direction(transfer).pacer.lost()
        is_lasting = error.code in (SOURCE_DAMAGED, PROXY_LIMIT) or job.failures > MAX_CALLS
        if isinstance(transfer, Outgoing) and is_lasting:
            job.error = error.message
            self._table.note(transfer, self._peer, transfer.at(self._peer), job.error)
