"""Notifying persons of their mail. Each target has a task of its own, so that a slow service holds up no other."""

import asyncio
import logging
import time
from functools import partial

from agent_comm.node.errors import AgentCommError
from agent_comm.node.person import notifications, notify_failures, notify_pacing, notify_targets
from agent_comm.node.person.notifications import Outgoing
from agent_comm.node.person.notify_targets import Target
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.doorbell import Doorbell
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import cancel_until_done, retry_forever, running
from agent_comm.transports import notifier

log = logging.getLogger(__name__)

# Without a ring the spool is read this seldom, only in case one was lost.
_LOOK_SECONDS = 15.0


async def run(relay: Relay) -> None:
    with relay.spool.doorbell(notify_targets.BELL) as bell:
        await retry_forever(lambda: _follow_targets(relay, bell))


async def _follow_targets(relay: Relay, bell: Doorbell) -> None:
    tasks: dict[str, asyncio.Task[object]] = {}
    async with running() as start:
        while True:
            with relay.spool.read() as db:
                targets = {target.id: target for target in notify_targets.every(db)}
            for id in tasks.keys() - targets.keys():
                cancel_until_done(tasks.pop(id))
            for id in targets.keys() - tasks.keys():
                tasks[id] = start(_serve(relay, targets[id]))
            await _wait(bell, _LOOK_SECONDS)


async def _serve(relay: Relay, target: Target) -> None:
    with relay.spool.doorbell(doorbell.inbox(target.person)) as bell:
        last_error = ""
        while True:
            try:
                due = await asyncio.to_thread(notifications.due, relay.spool, target.id)
                last_error = ""
            except AgentCommError as error:
                if error.message != last_error:
                    log.warning("Notifications for %s wait. %s", target.person, error)
                last_error, due = error.message, _LOOK_SECONDS
            if isinstance(due, Outgoing):
                await _send(relay, due)
            elif await _wait(bell, min(due, _LOOK_SECONDS)):
                # Nothing is due before a lull, so a flood of mail need not cause a read for each message.
                await asyncio.sleep(notify_pacing.LULL_SECONDS)
                bell.clear()


async def _send(relay: Relay, outgoing: Outgoing) -> None:
    target = outgoing.target
    failure = await notifier.send(outgoing)
    what = f"{target.person} through {target.service} ({target.id})"
    if not failure:
        log.info("Notified %s.", what)
    elif str(failure) != target.failure:
        log.warning("Cannot notify %s, and will try again. %s %s", what, *notify_failures.explain(failure))
    # Only the write is repeated: starting over on a full disk would send the same notification without end.
    await retry_forever(lambda: relay.guard.run(partial(notifications.record, relay.spool, outgoing, failure)))


async def _wait(bell: Doorbell, seconds: float) -> bool:
    """Waits for a ring, also beyond the second after which a doorbell gives up. Returns whether one came."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if await bell.wait_async(left):
            return True
    return False
