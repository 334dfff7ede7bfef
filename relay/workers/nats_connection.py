"""Staying connected to a NATS cluster, and answering its roll call."""

import asyncio
import contextlib
import logging

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.peer import backoff
from agent_comm.node.federation.protocol import Broker
from agent_comm.node.nats.presence import RollCall
from agent_comm.node.nats.publisher import Custody
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import running, together
from agent_comm.relay.workers.nats_stream import Recheck, Streaming
from agent_comm.transports.nats.connection import Connection
from agent_comm.transports.nats.options import Access

log = logging.getLogger(__name__)

# One connection a node is cheap to try, and all its mail may hang on it: at most 8 s between tries.
_MAX_FAILURES = 5
# A cluster gets this long to bring up enough servers for all the stream's copies.
_STARTING_SECONDS = 30.0
_SETTLED_SECONDS = 5.0


class _Moved(Exception):
    """The node is now in another mesh, or in none."""


class Fleet:
    def __init__(self, relay: Relay, servers: tuple[str, ...]) -> None:
        self._relay, self._exchange, self._servers = relay, relay.exchange, servers
        self._access = Access(relay.spool)
        self._broker = relay.exchange.broker = Broker(error="This node is still connecting to NATS.")
        self._logged = ""

    def _standing(self) -> tuple[str, str, bool]:
        known = self._exchange.roster
        return known.mesh, known.me, known.inside

    async def run(self) -> None:
        while True:
            await self._relay.until(lambda: self._exchange.roster.inside)
            standing, custody = self._standing(), Custody(self._exchange, self._broker)
            try:
                async with running(self._stay_connected(custody)):
                    await self._relay.until(lambda standing=standing: self._standing() != standing)  # type: ignore[misc]
                    raise _Moved
            except* _Moved:
                pass
            finally:
                with contextlib.suppress(AgentCommError):
                    await asyncio.to_thread(custody.save)

    async def _stay_connected(self, custody: Custody) -> None:
        failures = 0
        while True:
            began = self._exchange.timer()
            try:
                await self._converse(custody)
            except* Exception as errors:
                self._failed(errors)
            failures = 0 if self._exchange.timer() - began > 2 * _STARTING_SECONDS else failures + 1
            await asyncio.sleep(backoff(min(failures, _MAX_FAILURES)))

    def _failed(self, errors: BaseException) -> None:
        error = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, AgentCommError):
            # Trouble here must not stop mail over direct links.
            log.error("Unexpected failure with NATS", exc_info=errors)
            error = AgentCommError(f"Unexpected failure with NATS: {type(error).__name__}.")
        self._broker.error = error.message
        self._relay.counts["nats_failed", error.code] += 1
        self._log(logging.WARNING, f"{error.message} Mail waits, and this relay keeps trying.")

    def _log(self, level: int, text: str) -> None:
        if text != self._logged:
            log.log(level, "%s", text)
        self._logged = text

    async def _converse(self, custody: Custody) -> None:
        connection = await Connection.open(self._access, self._servers, self._exchange.roster.mesh)
        try:
            streaming = Streaming(self._relay, connection, custody, self._broker)
            await streaming.subscribe()
            await together(
                connection.fail_when_closed(), self._answer_roll(connection), self._use_stream(connection, streaming)
            )
        finally:
            self._broker.online = frozenset()
            await connection.close()

    async def _use_stream(self, connection: Connection, streaming: Streaming) -> None:
        """The connection, and so presence, outlasts the stream's troubles, such as an election."""
        failures, worked_at = 0, self._exchange.timer()
        while True:
            began = None
            try:
                patient = self._exchange.timer() - worked_at < _STARTING_SECONDS
                survey = await connection.ensure_stream(self._access.cluster, settle_for_fewer=not patient)
                await streaming.start()
                began, self._broker.error = self._exchange.timer(), None
                copies = "1 copy" if survey.replicas == 1 else f"{survey.replicas} copies"
                self._log(logging.INFO, f"Using NATS at {connection.url}. The cluster keeps {copies} of the stream.")
                await streaming.run()
            except* Recheck:
                log.debug("Checking the NATS stream anew")
            except* AgentCommError as errors:
                self._failed(errors)
            if began is not None:
                worked_at = self._exchange.timer()
                failures = 0 if worked_at - began > _SETTLED_SECONDS else failures
            await asyncio.sleep(backoff(min(failures, _MAX_FAILURES - 1)))
            failures += 1

    async def _answer_roll(self, connection: Connection) -> None:
        roll, identity = RollCall(self._exchange, self._broker, self._relay.counts), self._exchange.keys.identity

        def hear(topic: str, data: bytes) -> None:
            roll.hear(topic, data)
            if roll.is_due():
                self._relay.stir()

        async def speak() -> None:
            while roll.outgoing:
                await connection.say(identity, roll.outgoing.pop(0))

        for topic in roll.topics:
            await connection.on_live(topic, hear)
        try:
            while True:
                await self._relay.until(roll.is_due)
                roll.tick()
                await speak()
        except asyncio.CancelledError:
            roll.leave()
            with contextlib.suppress(AgentCommError):
                await speak()
            raise
