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

# The time-out of a call that `forward_now` makes. It is short, since someone waits for the command to end.
_INLINE_SECONDS = 5.0
# These HTTP statuses refuse the one message. Any other may be transient, and would meet the next message too.
_PERMANENT = (400, 409, 413, 422)


def work(spool: Spool, stream: Stream, keep_going: Callable[[], bool], seconds: float = api_client.SECONDS) -> None:
    """Forwards until the stream is empty. If the relay cannot be used now, notes why on the mail and raises."""
    with _connection(spool, stream, seconds) as relay:
        while keep_going() and (jobs := forwarding.jobs(spool, stream)):
            for job in jobs:
                if keep_going():
                    _run(spool, relay, job)


def forward_now(spool: Spool, ids: list[str]) -> None:
    """Makes one short attempt to forward these messages and those ahead of them. What fails stays in the outbox."""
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
def _connection(spool: Spool, stream: Stream, seconds: float) -> Iterator[api_client.ApiClient]:
    try:
        agent, keys = forwarding.credentials(spool, stream)
        if not keys:
            cause = f"{agent} has no valid secret for {stream.url}. Give it one: agent-comm relay import-secret {agent}"
            raise AgentCommError(cause, code="no_secret")
        with contextlib.closing(api_client.ApiClient(stream.url, agent, keys, seconds)) as relay:
            yield relay
    except AgentCommError as error:
        forwarding.postpone(spool, stream, error.message)
        raise


def _run(spool: Spool, relay: api_client.ApiClient, job: Job) -> None:
    delivery = _send(relay, job.document, job.ids) if job.document else _ask(relay, job.ids)
    forwarding.record(spool, job, delivery)


def _send(relay: api_client.ApiClient, document: Json, ids: list[str]) -> Json:
    """Sends a message and returns its status. A further id is used only if the last copy failed or expired."""
    for id in ids:
        try:
            answer = relay.send(document | {"id": id}, {api_client.FORWARDED: "agent-comm"})
        except api_client.RelayRefusal as refusal:
            if refusal.status not in _PERMANENT:
                raise
            return {"status": "failed", "last_error": refusal.message}
        delivery = _ask(relay, [id]) if answer.get("duplicate") else {"status": "queued"}
        if delivery is None:
            raise relay.garbled("it calls the message a repeat, but does not have it")
        if delivery["status"] not in ("failed", "expired", "cancelled"):
            return delivery
        ended = delivery
    return ended


def _ask(relay: api_client.ApiClient, ids: list[str]) -> Json | None:
    """The status of the latest copy of a message that the relay has, if it has any."""
    for id in reversed(ids):
        try:
            if deliveries := relay.deliveries(id):
                return deliveries[0]
        except api_client.RelayRefusal as refusal:
            # The id is someone else's there, so no message of ours has it.
            if refusal.code != "not_your_message":
                raise
    return None
