"""The mail that a bridge holds. Its leases are renewed, and watched for word that the work is no longer wanted."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import inbox, responder
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.pulse import Pulse
from agent_comm.node.mail.queries import Among
from agent_comm.node.spool.database import Spool
from agent_comm.node.spool.doorbell import Doorbell

log = logging.getLogger(__name__)


class Leases:
    def __init__(self, spool: Spool, agent: str) -> None:
        self._spool, self._agent = spool, agent
        self._pulse = Pulse(spool)
        # Both by id. A message has the attempt of its latest lease.
        self._held: dict[str, Message] = {}
        self._stops: dict[str, asyncio.Future[None]] = {}
        self._renewal_seconds = min(spool.settings.lease_seconds / 4, 60)
        self._renewed_at = time.monotonic()

    def take(self, but_in: list[str]) -> Message | None:
        """Leases the next message that is in none of these conversations, and is not being worked on already."""
        among = Among(but_in, inside=False) if but_in else None
        while taken := inbox.poll(self._spool, self._agent, 1, among=among, pulse=self._pulse):
            message = self._held[taken[0].id] = taken[0]
            if message.id not in self._stops:
                self._stops[message.id] = asyncio.get_running_loop().create_future()
                return message
        return None

    def stop_of(self, message: Message) -> asyncio.Future[None]:
        """It is done once the message's sender has cancelled it, or another worker has finished it."""
        return self._stops[message.id]

    def drop(self, message: Message) -> Message:
        """Stops renewing a lease, and returns the message with the attempt under which to end it."""
        self._stops.pop(message.id, None)
        return self._held.pop(message.id, message)

    def renew(self) -> None:
        self._renewed_at = time.monotonic()
        try:
            if self._held:
                kept = responder.keep_leases(self._spool, self._agent, self._held.values(), self._pulse)
                self._held = {message.id: message for message in kept}
        except AgentCommError as error:
            log.warning("%s", error)

    def renew_if_due(self, *_: object) -> None:
        """Also called while a reply's files are copied, which holds up the event loop and may outlast a lease."""
        if time.monotonic() - self._renewed_at >= self._renewal_seconds:
            self.renew()

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        with inbox.bell(self._spool, self._agent) as bell:
            task = asyncio.create_task(self._keep(bell))
            try:
                yield
            finally:
                task.cancel()
                await asyncio.wait([task])

    async def _keep(self, bell: Doorbell) -> None:
        while True:
            await bell.wait_async(max(self._renewed_at + self._renewal_seconds - time.monotonic(), 0))
            try:
                self._look()
            except AgentCommError as error:
                log.warning("%s", error)
            self.renew_if_due()

    def _look(self) -> None:
        if not self._held:
            return
        news = responder.news_of(self._spool, self._agent, self._held)
        for id in news.stopped:
            if not self._stops[id].done():
                self._stops[id].set_result(None)
        if news.given_again:
            self.renew()
