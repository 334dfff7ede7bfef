"""The order of the steps in a call, written once for the relay and the simulation.

These coroutines await only what they are handed, so they need no event loop: the relay hands them HTTP and threads,
and the simulation hands them a queue of packets.
"""

import contextlib
import logging
from collections.abc import Awaitable, Callable

import msgspec

from agent_comm.crypto import signatures
from agent_comm.crypto.errors import Refused
from agent_comm.node import counters
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.auth import UNKNOWN_CALLER, UNKNOWN_CHALLENGE, Declined, RequestVerifier, Response
from agent_comm.node.federation.ordering import Until
from agent_comm.node.federation.protocol import RequestKind, SyncProtocol
from agent_comm.node.federation.wire import PROXY_LIMIT, SYNC_PATH, Acks, Sync

log = logging.getLogger(__name__)

# Given a path, a body and a timeout, makes a signed call and returns the response's body. A refusal raises Declined.
Post = Callable[[str, bytes, float], Awaitable[bytes]]
# Given a peer and its sync, commits the records and envelopes with receiver.py, then refreshes the protocol.
Store = Callable[[str, Sync], Awaitable[Acks]]
# Waits until a condition holds or the seconds are over, and returns whether the caller is still connected.
Wait = Callable[[Callable[[], bool], float], Awaitable[bool]]


class Driver:
    def __init__(
        self, protocol: SyncProtocol, store: Store, clock: Callable[[], float], until: Until | None = None
    ) -> None:
        """`clock` only dates signatures. Without `until`, a batch that comes out of order is left for a repeat."""
        self._protocol, self._commit, self._clock, self._until = protocol, store, clock, until
        self._verifier = RequestVerifier(lambda: protocol.keys.identity)

    async def _store(self, node: str, sync: Sync) -> Acks:
        protocol, order, acks = self._protocol, self._protocol.arrival_order(node), None
        if sync.records:
            sync.records = protocol.throttle.admit(protocol.roster, node, sync.records, protocol.timer())
        # A stranger's request must not wait, since one that is being answered is outside the limits on connections.
        if self._until and node in protocol.roster.peers:
            await order.await_turn(sync, self._until)
        try:
            if not order.may_store(sync):
                return await self._commit(node, msgspec.structs.replace(sync, envelopes=[]))
            return (acks := await self._commit(node, sync))
        finally:
            order.note(sync, acks)

    async def connect(self, node: str, url: str, post: Post) -> None:
        """Makes the handshake. A peer that does not know this node yet is shown its chain of admissions."""
        try:
            await self.call(node, "handshake", post)
        except Declined as refusal:
            if refusal.code != UNKNOWN_CALLER or not self._protocol.introduce(node):
                raise
            await self.call(node, "handshake", post)
        self._protocol.connected(node, url)

    async def call(self, node: str, kind: RequestKind, post: Post, wait: float = 0) -> Sync | None:
        """Makes one request, and stores and returns its response. Returns None if nothing was pushed."""
        if (request := self._protocol.next_request(node, kind, wait)) is None:
            return None
        body = request.encode()
        try:
            body = await post(SYNC_PATH, body, request.wait + self._protocol.answer_timeout(node, len(body)))
        except AgentCommError as error:
            if error.code != PROXY_LIMIT or not request.envelopes:
                raise
            # The peer is as reachable as before, so the connection stays.
            self._protocol.refused_by_proxy(node, request)
            return None
        response = self._protocol.receive_response(node, request, body)
        self._protocol.acknowledge(node, await self._store(node, response))
        return response

    async def fail(self, node: str, error: Exception) -> None:
        """Starts the back-off after `connect` or `call` has raised, and stores the records that explain a refusal."""
        refusal = error if isinstance(error, Declined) else None
        self._protocol.disconnected(node, f"It refused this node: {error}" if refusal else str(error))
        if refusal and refusal.records:
            with contextlib.suppress(AgentCommError):
                await self._store(node, Sync("", 0, [], refusal.records))

    async def serve(
        self,
        path: str,
        headers: signatures.Headers,
        read_body: Callable[[int, str], Awaitable[bytes]],
        handle: Callable[[str, bytes], Awaitable[bytes]],
    ) -> Response:
        """Checks a POST's signature, has `handle` answer its signer and body, and signs the answer or the refusal.

        The headers are checked first, as the signer decides the limit. `read_body` gets that, and its setting's name.
        """
        protocol, signed, is_peer = self._protocol, None, False
        try:
            signed = signatures.verify_request("POST", path, headers)
            protocol.refresh()
            is_peer = signed.signer in protocol.roster.peers
            setting = "request_bytes" if is_peer else "stranger_request_bytes"
            body = await read_body(getattr(protocol.spool.settings.limits, setting), setting)
            self._verifier.check(signed, body)
            answer = await handle(signed.signer, body)
            return self._verifier.respond(signed, signed.signer in protocol.roster.peers, 200, answer, self._clock())
        except AgentCommError as error:
            if error.code != UNKNOWN_CHALLENGE:
                counters.refusals["call", error.code] += 1
                log.log(logging.DEBUG if isinstance(error, Refused) else logging.WARNING, "Refused a call: %s", error)
            return self._verifier.refuse(signed, is_peer, error, self._clock())

    async def answer(self, node: str, body: bytes, *, wait: Wait) -> bytes:
        """Handles a sync request: stores it, lets a pull wait for news, and returns the response."""
        protocol, request = self._protocol, Sync.decode(body)
        acks, to_pull = await self._store(node, request), request.pull
        if protocol.receive_request(node, request):
            with protocol.long_poll(node) as is_superseded:
                is_there = await wait(lambda: is_superseded() or protocol.should_respond(node), request.wait)
                # A peer pulls once at a time, so a newer pull means that this one's connection died silently.
                # Nothing is put in flight for a caller that has gone.
                to_pull = is_there and not is_superseded()
        return protocol.next_response(node, acks, to_pull=to_pull)
