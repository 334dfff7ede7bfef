"""The forwarding loop: it watches the spool, keeps a dialer for each chosen peer, and has the chores done."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator

from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.housekeeping import Chores
from agent_comm.node.federation.peer_selection import Circle
from agent_comm.node.federation.protocol import Presence
from agent_comm.node.spool import doorbell
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import dismiss, retry_forever, running
from agent_comm.relay.workers.dialer import Dialer

log = logging.getLogger(__name__)

# Lets marks gather, so that they take few turns at the write lock.
_CHORE_PAUSE_SECONDS = 0.2
# What only the clock changes (a TTL, an agent falling idle) is looked for this often.
_IDLE_CHORE_SECONDS = 2.5
_CHOOSE_SECONDS = 1.0


@contextlib.asynccontextmanager
async def service(relay: Relay) -> AsyncIterator[None]:
    chores = Chores(relay.exchange)
    with relay.spool.doorbell(doorbell.RELAY) as bell, relay.spool.doorbell(doorbell.PROMPT) as prompt:
        async with running(retry_forever(lambda: _watch(relay, bell, prompt)), _dial(relay), _do_chores(relay, chores)):
            yield
    with contextlib.suppress(AgentCommError):
        await asyncio.to_thread(chores.run, {})


async def _watch(relay: Relay, bell: doorbell.Doorbell, prompt: doorbell.Doorbell) -> None:
    exchange, ticked, chored = relay.exchange, -math.inf, -math.inf
    presence: dict[str, Presence] = {}
    while True:
        relay.refresh()
        # What that has woken goes first.
        await asyncio.sleep(0)
        rung = await bell.wait_async(max(exchange.next_look(), 0.001))
        if prompt.clear() or ((pace := exchange.pace()) and await prompt.wait_async(pace)):
            exchange.hurry()
        now, before = exchange.timer(), presence
        if now - ticked >= doorbell.LOOK_SECONDS / 2:
            # A large mesh leaves it to the chores, which look at every peer in any case.
            ticked, presence = now, {} if exchange.is_large else exchange.presence()
            exchange.tick()
        if rung or presence != before or now - chored >= _IDLE_CHORE_SECONDS:
            chored = now
            relay.chores_wanted.set()


async def _dial(relay: Relay) -> None:
    exchange, circle = relay.exchange, Circle(relay.exchange)
    dialers: dict[str, tuple[Dialer, asyncio.Task[object]]] = {}
    async with running() as start:
        while True:
            known, owed, chosen = exchange.roster, len(exchange.owed), circle.choose()
            for node, (dialer, task) in list(dialers.items()):
                if exchange.links.get(node) is not dialer.link or node not in chosen:
                    dismiss(task)
                    exchange.hung_up(node)
                    del dialers[node]
            for node in chosen - dialers.keys():
                dialer = Dialer(relay, node, exchange.links[node])
                dialers[node] = dialer, start(dialer.run())
            if exchange.passed_over:
                relay.stir()

            def is_stale(known: object = known, owed: int = owed) -> bool:
                return exchange.roster is not known or (len(exchange.owed) != owed and exchange.is_large)

            await relay.until(is_stale, _CHOOSE_SECONDS if exchange.is_large else None)


async def _do_chores(relay: Relay, chores: Chores) -> None:
    told: dict[str, Presence] = {}
    trouble = ""
    while True:
        await relay.chores_wanted.wait()
        # What rang is on its way by then, and has had the processor to itself.
        await asyncio.sleep(_CHORE_PAUSE_SECONDS)
        relay.chores_wanted.clear()
        presence = relay.exchange.presence()
        _log_changes(relay, told, presence)
        told = presence
        try:
            await asyncio.to_thread(chores.run, presence)
            trouble = ""
        except AgentCommError as error:
            if error.message != trouble:
                log.warning("%s", error)
            trouble = error.message


def _log_changes(relay: Relay, before: dict[str, Presence], after: dict[str, Presence]) -> None:
    for node, now in after.items():
        was = before.get(node) or Presence(False, None, now.error if relay.exchange.is_large else None, None)
        if (was.online, was.error) != (now.online, now.error):
            state = "online" if now.online else "offline"
            log.info("%s is %s.%s", relay.exchange.roster.name(node), state, f" {now.error}" if now.error else "")
