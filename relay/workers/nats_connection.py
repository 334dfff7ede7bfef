"""Staying connected to a NATS cluster, and exchanging heartbeats there."""

import asyncio
import contextlib
import logging
from functools import partial

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.backoff import STABLE_SECONDS, backoff
from agent_comm.node.federation.presence import Broker
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.nats.presence import PresenceTracker
from agent_comm.node.nats.publisher import Publisher
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import running, together
from agent_comm.relay.workers.nats_stream import Recheck, StreamWorker
from agent_comm.transports.nats.connection import NatsClient
from agent_comm.transports.nats.options import Access

log = logging.getLogger(__name__)

# One connection a node is cheap to try, and all its mail may hang on it: at most 8 s between tries.
_MAX_FAILURES = 5
# A cluster gets this long to bring up enough servers for all the stream's copies.
_STARTING_SECONDS = 30.0


class NatsWorker:
    """Connects to the cluster again and again, for as long as the node is in a mesh."""

    def __init__(self, relay: Relay, servers: tuple[str, ...]) -> None:
        self._relay, self._protocol, self._servers = relay, relay.protocol, servers
        self._access = Access(relay.spool)
        self._broker = Broker(error="This node is still connecting to NATS.")
        relay.protocol.use_broker(self._broker)
        self._logged = ""

    def _has_left(self, before: Roster) -> bool:
        """Whether the node is now in another mesh or in none, or is no longer a restricted guest and reads more."""
        now = self._protocol.roster
        is_widened = before.me in before.membership.restricted and now.me not in now.membership.restricted
        return not now.inside or (now.mesh, now.me) != (before.mesh, before.me) or is_widened

    async def run(self) -> None:
        while True:
            await self._relay.until(lambda: self._protocol.roster.inside)
            publisher = Publisher(self._protocol, self._broker)
            try:
                async with running(self._stay_connected(publisher)):
                    await self._relay.until(partial(self._has_left, self._protocol.roster))
            finally:
                with contextlib.suppress(AgentCommError):
                    await asyncio.to_thread(publisher.save)

    async def _stay_connected(self, publisher: Publisher) -> None:
        failures = 0
        while True:
            began = self._protocol.timer()
            try:
                await self._connect(publisher)
            except* Exception as errors:
                self._failed(errors)
            failures = 0 if self._protocol.timer() - began > 2 * _STARTING_SECONDS else failures + 1
            await asyncio.sleep(backoff(min(failures, _MAX_FAILURES)))

    def _failed(self, errors: BaseException) -> None:
        error = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, AgentCommError):
            # A failure here must not stop mail over direct connections.
            log.error("Unexpected failure with NATS", exc_info=errors)
            error = AgentCommError(f"Unexpected failure with NATS: {type(error).__name__}.")
        self._broker.error = error.message
        self._relay.counts["nats_failed", error.code] += 1
        self._log(logging.WARNING, f"{error.message} Mail waits, and this relay keeps trying.")

    def _log(self, level: int, text: str) -> None:
        if text != self._logged:
            log.log(level, "%s", text)
        self._logged = text

    async def _connect(self, publisher: Publisher) -> None:
        connection = await NatsClient.open(self._access, self._servers, self._protocol.roster.mesh)
        try:
            stream = StreamWorker(self._relay, connection, publisher)
            await stream.subscribe()
            await together(
                connection.fail_when_closed(), self._track_presence(connection), self._use_stream(connection, stream)
            )
        finally:
            self._broker.online = frozenset()
            await connection.close()

    async def _use_stream(self, connection: NatsClient, stream: StreamWorker) -> None:
        """The connection, and so presence, outlasts the stream's failures, such as an election."""
        failures, worked_at = 0, self._protocol.timer()
        while True:
            began = None
            try:
                timed_out = self._protocol.timer() - worked_at >= _STARTING_SECONDS
                survey = await connection.ensure_stream(self._access.cluster, allow_fewer=timed_out)
                await stream.start()
                began, self._broker.error = self._protocol.timer(), None
                copies = "1 copy" if survey.replicas == 1 else f"{survey.replicas} copies"
                self._log(logging.INFO, f"Using NATS at {connection.url}. The cluster keeps {copies} of the stream.")
                await stream.run()
            except* Recheck:
                log.debug("Checking the NATS stream anew")
            except* AgentCommError as errors:
                self._failed(errors)
            if began is not None:
                worked_at = self._protocol.timer()
                failures = 0 if worked_at - began > STABLE_SECONDS else failures
            await asyncio.sleep(backoff(min(failures, _MAX_FAILURES - 1)))
            failures += 1

    async def _track_presence(self, connection: NatsClient) -> None:
        presence = PresenceTracker(self._protocol, self._broker, self._relay.counts)
        identity = self._protocol.keys.identity

        def receive(topic: str, data: bytes) -> None:
            presence.receive(topic, data)
            if presence.is_due():
                self._relay.notify_waiters()

        async def flush() -> None:
            while presence.outgoing:
                await connection.say(identity, presence.outgoing.pop(0))

        for topic in presence.topics:
            await connection.on_live(topic, receive)
        try:
            while True:
                await self._relay.until(presence.is_due)
                presence.tick()
                await flush()
        except asyncio.CancelledError:
            presence.leave()
            with contextlib.suppress(AgentCommError):
                await flush()
            raise
