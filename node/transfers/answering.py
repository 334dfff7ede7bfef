"""Answering a peer's `blocks` call. The caller decides what moves and when, so nothing is kept between calls."""

from functools import partial

from agent_comm.crypto.errors import Refused
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import hub, receiver
from agent_comm.node.transfers import progress, ranges, wire
from agent_comm.node.transfers.table import TransferTable, for_peers
from agent_comm.node.transfers.transfer import Incoming, Outgoing
from agent_comm.node.transfers.wire import MAX_SEGMENTS, UNKNOWN_TRANSFER, Head


async def answer(table: TransferTable, peer: str, body: bytes) -> bytes:
    """Returns the response. A refusal that time can mend is in the response, and only a bad request raises."""
    receiver.check_membership(table.protocol.roster, peer)
    request, block = Head.decode(body)
    response, me = Head(*request.key), table.protocol.roster.me
    if request.take is None:
        is_allowed = peer == request.origin or (request.destination == me and table.protocol.roster.is_hub(peer))
    else:
        is_allowed = peer == request.destination
    if not is_allowed or request.origin == request.destination:
        raise Refused("The caller has no such part in that transfer.", code="not_allowed")
    try:
        if request.take is not None:
            return response.encode(await _give(table, _known(table, request), request, response))
        await _take(table, peer, request, block, response)
    except AgentCommError as error:
        if error.code == Refused.code:
            raise
        response.error, response.message = error.code, for_peers(error)
    return response.encode()


def _known(table: TransferTable, request: Head) -> Outgoing | Incoming:
    if (transfer := table.find(request.key)) is None:
        raise Refused("The transfer is not known here.", code=UNKNOWN_TRANSFER)
    return transfer


async def _give(table: TransferTable, transfer: Outgoing | Incoming, request: Head, response: Head) -> bytes:
    """Answers a destination that downloads, from its origin or from a hub."""
    error = request.error and progress.said_by(table.protocol.roster.name(request.destination), request.message)
    await table.forget_damaged(transfer, request.damaged)
    have, block = transfer.content.have, b""
    try:
        if request.take and request.first < have.bit_length() and have >> request.first & 1:
            count = ranges.first_run(have >> request.first, min(request.take, MAX_SEGMENTS))[1]
            block = await table.in_thread(partial(transfer.content.read, request.first, count))
    except AgentCommError as failure:
        error = failure.message
        raise
    finally:
        table.note(transfer, request.destination, ranges.from_wire(request.have, transfer.whole), error)
    response.first, response.have = request.first, ranges.to_wire(have)
    return block


async def _take(table: TransferTable, peer: str, request: Head, block: memoryview, response: Head) -> None:
    """Answers an origin or a hub that uploads."""
    is_held = request.destination != table.protocol.roster.me
    if is_held and request.release:
        if isinstance(held := table.find(request.key), Incoming):
            await table.drop(held)
        return
    if is_held:
        await _hold(table, request)
    if not isinstance(transfer := _known(table, request), Incoming) or request.size != transfer.size:
        raise Refused("The request does not match its transfer.")
    try:
        if peer != request.origin:
            table.note(transfer, peer, ranges.from_wire(request.have, transfer.whole))
        if block:
            await table.store_block(transfer, peer, request.first, block)
        elif transfer.content.have != transfer.whole:
            table.check_space(transfer)
        elif transfer.error:
            raise AgentCommError(transfer.error)
    finally:
        response.have = ranges.to_wire(transfer.content.have)
        response.damaged = ranges.to_wire(transfer.damaged.pop(peer, 0))


async def _hold(table: TransferTable, request: Head) -> None:
    """Makes room for a transfer at this hub or, from time to time, renews it."""
    spool, held, now = table.protocol.spool, table.find(request.key), table.protocol.timer()
    if isinstance(held, Incoming) and now - held.renewed_at < wire.RENEW_SECONDS / 2:
        return
    if not request.size:
        raise Refused("The request does not say how large its transfer is.")

    def write() -> None:
        if held is None:
            # An origin that is over its quota asks again and again, which must not take the write lock each time.
            with spool.read() as db:
                hub.check_transfer(db, request.origin, request.destination, request.size)
        with spool.write() as tx:
            hub.hold_transfer(tx, *request.key, request.size, request.priority)

    await table.in_thread(write)
    if isinstance(held := table.find(request.key), Incoming):
        held.renewed_at = now
