"""Taking the outbox's mail to relays' URLs, and asking them what became of it. Repeating any step is harmless."""

import contextlib
import time
from collections.abc import Callable, Iterator

from agent_comm.crypto.encoding import Json
from agent_comm.node.agentspool import forwarding
from agent_comm.node.agentspool.forwarding import Job, Stream
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Spool
from agent_comm.transports.http import api_client

# Someone is waiting for the command to end.
_INLINE_SECONDS = 5.0
# These are about the one message. Any other refusal may pass, and would meet the next message too.
_FINAL = (400, 409, 413, 422)


def work(spool: Spool, stream: Stream, go_on: Callable[[], bool], seconds: float = api_client.SECONDS) -> None:
    """Until the stream is empty. Raises if the relay cannot be used now, after noting why on the mail that waits."""
    with _connection(spool, stream, seconds) as relay:
        while go_on() and (jobs := forwarding.jobs(spool, stream)):
            for job in jobs:
                if go_on():
                    _run(spool, relay, job)


def forward_now(spool: Spool, ids: list[str]) -> None:
    """One short try for these messages and those ahead of them. What fails stays in the outbox."""
    deadline = time.monotonic() + 2 * _INLINE_SECONDS
    jobs = [entry for id in ids for entry in forwarding.open_jobs(spool, id)]
    for stream in dict.fromkeys(stream for stream, job in jobs if job.document):
        with contextlib.suppress(AgentCommError):
            work(spool, stream, lambda: time.monotonic() < deadline, _INLINE_SECONDS)
    for stream, job in jobs:
        if not job.document and time.monotonic() < deadline:
            with contextlib.suppress(AgentCommError), _connection(spool, stream, _INLINE_SECONDS) as relay:
                _run(spool, relay, job)


@contextlib.contextmanager
def _connection(spool: Spool, stream: Stream, seconds: float) -> Iterator[api_client.Connection]:
    try:
        agent, keys = forwarding.credentials(spool, stream)
        if not keys:
            raise AgentCommError(
                f"{agent} has no valid secret for {stream.url}. Give it one: agent-comm relay import-secret {agent}",
                code="no_secret",
            )
        with contextlib.closing(api_client.Connection(stream.url, agent, keys, seconds)) as relay:
            yield relay
    except AgentCommError as error:
        forwarding.postpone(spool, stream, error.message)
        raise


def _run(spool: Spool, relay: api_client.Connection, job: Job) -> None:
    state = _hand_over(relay, job.document, job.ids) if job.document else _ask(relay, job.ids)
    forwarding.record(spool, job, state)


def _hand_over(relay: api_client.Connection, document: Json, ids: list[str]) -> Json:
    """A further id is used only if the copy under the one before has ended badly, so nobody gets it twice."""
    for id in ids:
        try:
            answer = relay.send(document | {"id": id}, {api_client.FORWARDED: "agent-comm"})
        except api_client.RelayRefusal as refusal:
            if refusal.status not in _FINAL:
                raise
            return {"status": "failed", "last_error": refusal.message}
        state = _ask(relay, [id]) if answer.get("duplicate") else {"status": "queued"}
        if state is None:
            raise relay.garbled("it calls the message a repeat, but does not have it")
        if state["status"] not in ("failed", "expired"):
            return state
        ended = state
    return ended


def _ask(relay: api_client.Connection, ids: list[str]) -> Json | None:
    for id in reversed(ids):
        try:
            deliveries = relay.deliveries(id)
        except api_client.RelayRefusal as refusal:
            # The id is someone else's there, so no message of ours has it.
            if refusal.code != "not_your_message":
                raise
            deliveries = None
        if deliveries:
            return deliveries[0]
    return None
