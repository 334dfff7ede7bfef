"""Transfers through NATS: which block to publish next, and storing one that has been read.

Blocks have a topic of their own for each destination, so that its mail is never read behind them. The stream drops its
oldest entries when it is full, so an origin stays only so far ahead of what the destination has reported.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from agent_comm.crypto.errors import Refused
from agent_comm.crypto.segments import SEALED_BYTES
from agent_comm.node.agents.directory import BROKER
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.presence import Broker
from agent_comm.node.nats import store, wire
from agent_comm.node.nats.wire import UnsignedMessage
from agent_comm.node.settings import NatsSettings
from agent_comm.node.transfers import link, ranges
from agent_comm.node.transfers.original import SOURCE_DAMAGED
from agent_comm.node.transfers.reporting import REPORT_BYTES
from agent_comm.node.transfers.table import TransferTable
from agent_comm.node.transfers.transfer import Incoming, Outgoing
from agent_comm.node.transfers.wire import Head, Key

# A destination reads its mail over the same connection, and so may wait for one such block.
_MAX_SEGMENTS = 4
_MAX_IN_FLIGHT = 16
# How far an origin goes ahead of a destination that is online, and what share of the stream one that is away may fill
_AHEAD_BYTES = 4 * REPORT_BYTES
_STREAM_SHARE = 4
_RETRY_SECONDS = 60.0
# A block that the stream has held for longer is part of a backlog.
_BACKLOG_SECONDS = 5.0
_WAITS = "NATS holds as much for that node as it may: a quarter of nats.stream_bytes. The rest follows once it is back."


@dataclass(frozen=True, slots=True)
class Block:
    transfer: Outgoing
    first: int
    count: int
    in_flight: int


class BlockPublisher:
    """It lasts until the next fencing check fails. Use it from the protocol's thread."""

    def __init__(self, table: TransferTable, broker: Broker, destinations: Callable[[], list[str]]) -> None:
        self._table, self._protocol, self._broker, self._destinations = table, table.protocol, broker, destinations
        self._share = self._protocol.spool.settings.table("nats", NatsSettings()).stream_bytes // _STREAM_SHARE
        self._pacer = link.new_pacer()
        self._under_way: set[Block] = set()
        self._announced: set[Key] = set()
        self._retry_at: dict[Key, float] = {}

    def next_block(self) -> Block | None:
        """The next block for `publish`. It counts as under way from now on."""
        in_flight = sum(block.count for block in self._under_way) * SEALED_BYTES
        count = link.block_segments(self._pacer, in_flight, _MAX_SEGMENTS)
        if not count or len(self._under_way) >= _MAX_IN_FLIGHT:
            return None
        transfers, ahead = self._transfers(), Counter[str]()
        for transfer in transfers:
            unread = (transfer.at(BROKER) | self._publishing(transfer)) & ~transfer.at(transfer.key.destination)
            ahead[transfer.key.destination] += unread.bit_count() * SEALED_BYTES
        for transfer in transfers:
            node = transfer.key.destination
            wanted = transfer.whole & ~(transfer.at(BROKER) | transfer.at(node) | self._publishing(transfer))
            if not wanted or not self._is_announced(transfer):
                continue
            is_online = node in self._broker.online
            if ahead[node] < (min(self._share, _AHEAD_BYTES) if is_online else self._share):
                first, count = ranges.first_run(wanted, count)
                self._under_way.add(block := Block(transfer, first, count, in_flight + count * SEALED_BYTES))
                return block
            self._table.note(transfer, BROKER, transfer.at(BROKER), None if is_online else _WAITS)
        return None

    def _transfers(self) -> list[Outgoing]:
        outgoing = [transfer for transfer in self._table.open if isinstance(transfer, Outgoing)]
        keys, now = {transfer.key for transfer in outgoing}, self._protocol.timer()
        self._announced &= keys
        self._retry_at = {key: at for key, at in self._retry_at.items() if at > now}
        nodes = set(filter(self._protocol.takes_transfers, self._destinations())) if outgoing else set()
        due = (each for each in outgoing if each.key.destination in nodes and each.key not in self._retry_at)
        # A destination drops the blocks of a transfer that it cannot store, so those do not count as ahead of it.
        return [each for each in due if not each.error_at(each.key.destination)]

    def _publishing(self, transfer: Outgoing) -> int:
        return sum(ranges.run(block.first, block.count) for block in self._under_way if block.transfer is transfer)

    def _is_announced(self, transfer: Outgoing) -> bool:
        """Whether the stream has the transfer's item. A destination drops a block that comes before that."""
        if transfer.key not in self._announced:
            with self._protocol.spool.read() as db:
                if db.row(store.IS_ANNOUNCED, transfer.content.message, transfer.key.destination, BROKER):
                    self._announced.add(transfer.key)
        return transfer.key in self._announced

    async def publish(self, block: Block, post: Callable[[UnsignedMessage], Awaitable[object]]) -> None:
        table, transfer = self._table, block.transfer
        try:
            sealed = await table.in_thread(partial(transfer.content.read, block.first, block.count))
            body, began = Head(*transfer.key, first=block.first).encode(sealed), self._protocol.timer()
            await post(UnsignedMessage(wire.blocks(transfer.key.destination), wire.BLOCK, body))
            self._pacer.answered(block.in_flight, began, self._protocol.timer())
            table.note(transfer, BROKER, transfer.at(BROKER) | ranges.run(block.first, block.count))
        except AgentCommError as error:
            if error.code != SOURCE_DAMAGED:
                raise
            self._retry_at[transfer.key] = self._protocol.timer() + _RETRY_SECONDS
            table.note(transfer, BROKER, transfer.at(BROKER), error.message)
        finally:
            self._under_way.remove(block)


async def store_block(
    table: TransferTable, signer: str, body: bytes, held: float, read_mail: Callable[[], Awaitable[None]]
) -> None:
    """Stores a block from the stream, or raises Refused. `read_mail` stores all the mail that came before it."""
    head, block = Head.decode(body)
    if (head.origin, head.destination) != (signer, table.protocol.roster.me):
        raise Refused("The block is not from its publisher to this node.", code="misplaced")
    if held > _BACKLOG_SECONDS:
        table.note_backlog()
    if table.find(head.key) is None:
        await read_mail()
    if not (isinstance(transfer := table.find(head.key), Incoming) and block):
        return
    try:
        await table.store_block(transfer, BROKER, head.first, block)
    except Refused:
        raise
    except AgentCommError:
        # The origin is told of the full disk, and later that the block is missing.
        return
