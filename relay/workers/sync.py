"""The sync worker: it watches the spool, keeps a dialer for each chosen peer, and runs housekeeping."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from functools import partial

from agent_comm.node.agents import presence_file
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.housekeeping import Housekeeper
from agent_comm.node.federation.presence import Presence, write_to_file
from agent_comm.node.spool import doorbell, lock_holder
from agent_comm.node.spool.errors import Busy
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import cancel_until_done, retry_forever, running
from agent_comm.relay.workers.dialer import Dialer

log = logging.getLogger(__name__)

# Lets new mail leave first, and lets confirms gather, so that they take few turns at the write lock.
_HOUSEKEEPING_DELAY_SECONDS = 0.2
# What only the clock changes (a TTL, an agent falling idle) is looked for this often.
_IDLE_HOUSEKEEPING_SECONDS = 2.5
_CHOOSE_SECONDS = 1.0


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    housekeeper = Housekeeper(relay.protocol)
    with relay.spool.doorbell(doorbell.RELAY) as bell, relay.spool.doorbell(doorbell.PROMPT) as prompt:
        watching = retry_forever(lambda: _watch(relay, bell, prompt))
        async with running(watching, _dial(relay), _keep_house(relay, housekeeper)):
            yield
    await relay.guard.close()
    with contextlib.suppress(AgentCommError):
        await asyncio.to_thread(housekeeper.run, {})


async def _watch(relay: Relay, bell: doorbell.Doorbell, prompt: doorbell.Doorbell) -> None:
    """Refreshes the protocol whenever a doorbell rings or lingering rows are due."""
    protocol, ticked_at, housekept_at = relay.protocol, -math.inf, -math.inf
    presence: dict[str, Presence] = {}
    while True:
        relay.refresh()
        # Yield, so that the dialers woken by `refresh()` send before this loop waits again.
        await asyncio.sleep(0)
        rung = await bell.wait_async(max(protocol.linger_seconds(), 0.001))
        if prompt.clear() or ((throttle := protocol.throttle_seconds()) and await prompt.wait_async(throttle)):
            protocol.flush()
        now, before = protocol.timer(), presence
        if now - ticked_at >= doorbell.LOOK_SECONDS / 2:
            # A large mesh leaves presence to housekeeping, which looks at every peer in any case.
            ticked_at, presence = now, {} if protocol.is_large else protocol.presence()
            protocol.tick()
        if rung or presence != before or now - housekept_at >= _IDLE_HOUSEKEEPING_SECONDS:
            housekept_at = now
            relay.housekeeping_wanted.set()


async def _dial(relay: Relay) -> None:
    """Keeps a dialer running for each chosen peer."""
    protocol = relay.protocol
    dialers: dict[str, tuple[Dialer, asyncio.Task[object]]] = {}

    def is_stale() -> bool:
        return protocol.roster is not roster or (protocol.is_large and len(protocol.pending()) != pending)

    async with running() as start:
        while True:
            roster, pending, chosen = protocol.roster, len(protocol.pending()), protocol.choose_peers()
            for node, (dialer, task) in list(dialers.items()):
                if node not in chosen or not dialer.is_current():
                    cancel_until_done(task)
                    protocol.disconnected(node)
                    del dialers[node]
            for node in chosen.keys() - dialers.keys():
                dialer = Dialer(relay, node, chosen[node])
                dialers[node] = dialer, start(dialer.run())
            if protocol.is_large:
                # The mail of a peer that was deferred may now go through NATS.
                relay.notify_waiters()
            await relay.until(is_stale, _CHOOSE_SECONDS if protocol.is_large else None)


async def _keep_house(relay: Relay, housekeeper: Housekeeper) -> None:
    presence: dict[str, Presence] = {}
    last_error = ""
    while True:
        await relay.housekeeping_wanted.wait()
        await asyncio.sleep(_HOUSEKEEPING_DELAY_SECONDS)
        relay.housekeeping_wanted.clear()
        before, presence = presence, relay.protocol.presence()
        _log_changes(relay, before, presence)
        try:
            if relay.guard.is_stalled:
                await relay.guard.recover()
                relay.notify_waiters()
            await relay.guard.run(partial(housekeeper.run, presence))
            if last_error:
                presence_file.remove(relay.spool.home)
            last_error = ""
        except AgentCommError as error:
            await relay.guard.run(partial(write_to_file, relay.spool, relay.protocol.presence()))
            if error.message != last_error:
                log.warning("%s", await relay.guard.run(partial(_for_the_log, relay, error)))
            last_error = error.message
            if isinstance(error, Busy):
                relay.housekeeping_wanted.set()


def _for_the_log(relay: Relay, error: AgentCommError) -> str:
    """The log stays on this device, so unlike the relay's errors it may name the lock's holder."""
    holder = lock_holder.find(relay.spool.home) if isinstance(error, Busy) else None
    return f"Nothing can be stored. {holder.cause} {holder.remedy}" if holder else error.message


def _log_changes(relay: Relay, before: dict[str, Presence], after: dict[str, Presence]) -> None:
    for node, now in after.items():
        was = before.get(node) or Presence(False, None, now.error if relay.protocol.is_large else None, None)
        if (was.online, was.error) != (now.online, now.error):
            state = "online" if now.online else "offline"
            log.info("%s is %s.%s", relay.protocol.roster.name(node), state, f" {now.error}" if now.error else "")
