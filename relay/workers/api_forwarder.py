"""Keeps mail moving to agents that were registered with another relay's URL."""

import contextlib
import logging
import threading

from agent_comm.node.agentspool import forwarding
from agent_comm.node.agentspool.forwarding import Stream
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.backoff import backoff
from agent_comm.node.spool import doorbell
from agent_comm.relay.context import Relay
from agent_comm.transports.http import api_forwarder

log = logging.getLogger(__name__)


async def run(relay: Relay) -> None:
    """Starts a thread for each stream with mail, so that a silent relay holds up neither other work nor our exit."""
    threads: dict[Stream, threading.Thread] = {}
    stopped = threading.Event()
    with relay.spool.doorbell(doorbell.OUTBOUND) as bell, contextlib.ExitStack() as on_exit:
        on_exit.callback(stopped.set)
        while True:
            threads = {stream: thread for stream, thread in threads.items() if thread.is_alive()}
            with contextlib.suppress(AgentCommError):
                for stream in set(forwarding.streams(relay.spool)) - threads.keys():
                    threads[stream] = threading.Thread(target=_drain, args=(relay, stream, stopped), daemon=True)
                    threads[stream].start()
            await bell.wait_async()


def _drain(relay: Relay, stream: Stream, stopped: threading.Event) -> None:
    failures, last_error = 0, ""
    while not stopped.is_set():
        try:
            api_forwarder.work(relay.spool, stream, lambda: not stopped.is_set())
            return
        except AgentCommError as error:
            if error.code == "closed":
                return
            if error.message != last_error:
                log.warning("Mail from %s waits. %s", stream.sender, error)
            last_error = error.message
        stopped.wait(backoff(failures))
        failures += 1
