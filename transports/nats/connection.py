"""Calls to a NATS cluster: one JetStream stream that is written at its end and read by position, and live subjects.

It makes no JetStream consumers. A node keeps its own checkpoint, so the cluster holds no state for it, and a node
needs no right to change or delete anything.
"""

import asyncio
import contextlib
import random
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

import msgspec

from agent_comm.crypto import schema
from agent_comm.crypto.encoding import Json, dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import Identity
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.nats import wire
from agent_comm.node.nats.checkpoint import Extent
from agent_comm.node.nats.wire import StreamEntry, StreamMessage, UnsignedMessage
from agent_comm.node.settings import DAY, NatsSettings
from agent_comm.transports.http.client import explain
from agent_comm.transports.nats.options import Access

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

STREAM = "AGENT_COMM"
UNREACHABLE = "nats_unreachable"
NO_STREAM = "nats_no_stream"

_KEPT, _RING, _LIVE = "agentcomm.kept", "agentcomm.ring", "agentcomm.live"
_CONNECT_SECONDS = 5
_CALL_SECONDS = 8.0
_RECENT_SECONDS = 180.0
_PING_SECONDS = 15
_NO_JETSTREAM = (
    "NATS has no JetStream for this account. Start the server with jetstream enabled (nats-server -js), and allow it "
    "for the account."
)
# JetStream's own error codes
_NO_MESSAGE, _STREAM_MISSING, _STREAM_EXISTS, _NOT_CLUSTERED = 10037, 10059, 10058, 10074
_TOO_FEW_SERVERS, _NO_STORAGE, _DISABLED = (10005, 10023), (10047, 10028), (10039, 10076)


# JetStream's answers, as far as they are read


class _Error(msgspec.Struct):
    err_code: schema.Integer = 0
    description: schema.Text = ""


class _Config(msgspec.Struct):
    retention: schema.Text
    num_replicas: schema.Integer
    republish: Json = {}


class _State(msgspec.Struct):
    messages: schema.Integer
    first_seq: schema.Integer
    last_seq: schema.Integer
    last_ts: schema.Text = ""


class _Cluster(msgspec.Struct):
    leader: schema.Text = ""


class _Stored(msgspec.Struct):
    """An entry of the stream. The answer to a publication has only `seq`."""

    seq: schema.Integer
    time: schema.Text = ""
    data: bytes = b""


class _JetStreamError(AgentCommError):
    def __init__(self, number: int, description: str) -> None:
        self.number = number
        remedy = " Lower nats.stream_bytes in config.toml, or give the servers more." * (number in _NO_STORAGE)
        if number in _DISABLED:
            super().__init__(_NO_JETSTREAM, code="nats_no_jetstream")
        else:
            code = NO_STREAM if number == _STREAM_MISSING else "nats_refused"
            super().__init__(f"NATS says: {quote(description)}.{remedy}", code=code)


@dataclass(frozen=True)
class StreamInfo:
    extent: Extent
    leader: str
    replicas: int


def _new_client(closed: asyncio.Event) -> "Client":
    from nats.aio.client import Client

    class TolerantClient(Client):
        # Anyone can publish a header or reply subject that nats-py cannot parse. Its read loop would end without
        # calling error_cb, and no public hook runs before the parsing, so this private method is overridden.
        async def _process_msg(self, *arguments: Any, **named: Any) -> None:
            with contextlib.suppress(ValueError, LookupError):
                await super()._process_msg(*arguments, **named)

        # This stands in for closed_cb, which nats-py never calls if writing its last bytes fails.
        async def _close(self, *arguments: Any, **named: Any) -> None:
            with contextlib.suppress(OSError, RuntimeError):
                await super()._close(*arguments, **named)
            closed.set()

    return TolerantClient()


def _abandon(client: Any) -> None:
    """Aborts a client's socket and ends its subscriptions' tasks, through private attributes.

    nats-py has no public way. If its last bytes cannot be written, `close` never finishes; and by then the client
    counts as closed, so a second `close` does nothing and `unsubscribe` raises.
    """
    with contextlib.suppress(AttributeError):
        client._transport._io_writer.transport.abort()
    with contextlib.suppress(AttributeError):
        for subscription in client._subs.values():
            subscription._stop_processing()


class NatsClient:
    """A connection to one server, for one mesh. It never reconnects: what a broken one sent must be checked anew."""

    def __init__(self, mesh: str) -> None:
        self.url, self._secure = "", False
        self._closed = asyncio.Event()
        self._client = _new_client(self._closed)
        self._mesh = mesh
        self._errors: list[Exception] = []
        # Each recent time-out doubles the next, so that a slow network gets the largest entries through in the end.
        self._timed_out_at: deque[float] = deque(maxlen=3)

    @classmethod
    async def open(cls, access: Access, servers: Sequence[str], mesh: str) -> Self:
        """Connects to one of the given servers, tried in random order, and never to one that they advertise."""
        failures = {}
        for url in random.sample(list(servers), len(servers)):
            connection = cls(mesh)
            try:
                await connection._connect(url, access.options(url))
                return connection
            except BaseException as error:
                await connection.close()
                if not isinstance(error, AgentCommError):
                    raise
                failures[url] = error
        code = next((error.code for error in failures.values() if error.code != UNREACHABLE), UNREACHABLE)
        causes = dict.fromkeys(failures[url].message for url in servers)
        raise AgentCommError(f"Cannot connect to NATS. {' '.join(causes)}", code=code)

    async def _connect(self, url: str, options: dict[str, Any]) -> None:
        async def failed(error: Exception) -> None:
            self._errors = [*self._errors[-3:], error]

        self.url, self._secure = url, "tls" in options
        try:
            await self._client.connect(
                url,
                name="agent-comm",
                error_cb=failed,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_CONNECT_SECONDS,
                ping_interval=_PING_SECONDS,
                **options,
            )
        except Exception as error:
            raise self._connect_error(self._errors[0] if self._errors else error) from None
        if self._client.max_payload < wire.MIN_PAYLOAD:
            raise AgentCommError(f"{url}: raise its max_payload to {wire.MIN_PAYLOAD} or more.", code="nats_refused")

    def _connect_error(self, error: Exception) -> AgentCommError:
        text = str(error).lower()
        if ("authorization" in text or "authentication" in text) and "timeout" not in text:
            return AgentCommError(
                "The server refused this node's credentials. Check user and password, token or creds_file in the "
                "[nats] table of config.toml.",
                code="nats_credentials",
            )
        if isinstance(error, ssl.SSLError) or "secure connection" in text:
            cause = explain(error) if isinstance(error, ssl.SSLError) else "The server does not offer TLS"
            remedy = "Check ca_file, cert_file and key_file in the [nats] table of config.toml"
            return AgentCommError(f"{self.url}: {cause}. {remedy}.", code="nats_tls")
        cause = "no answer in time" if isinstance(error, TimeoutError) else explain(error).removeprefix("nats: ")
        # With TLS 1.3, a server that wants a certificate may just hang up.
        hung_up = not isinstance(error, ConnectionRefusedError | TimeoutError)
        hint = " Does it want a cert_file?" if self._secure and hung_up else ""
        return AgentCommError(f"{self.url}: {cause[:200]}.{hint}", code=UNREACHABLE)

    async def close(self) -> None:
        try:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(2):
                    await self._client.close()
        finally:
            _abandon(self._client)

    async def fail_when_closed(self) -> None:
        await self._closed.wait()
        raise self._lost()

    def _lost(self) -> AgentCommError:
        return AgentCommError(f"The connection to NATS at {self.url} was lost.", code=UNREACHABLE)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        from nats import errors

        try:
            yield
        except errors.NoRespondersError:
            raise AgentCommError("NATS does not answer for the stream.", code=NO_STREAM) from None
        except TimeoutError:
            denied = [error for error in self._errors if "permissions violation" in str(error).lower()]
            self._errors = []
            self._timed_out_at.append(time.monotonic())
            if denied:
                cause = f"NATS says: {quote(str(denied[0]))}. Give this user the permissions in docs/guides/nats.md."
                raise AgentCommError(cause, code="nats_credentials") from None
            raise AgentCommError("NATS did not answer in time. Are most of its servers up?", code=UNREACHABLE) from None
        except (errors.Error, OSError):
            # The client does not report a close during which it failed to write.
            if self._client.is_closed:
                self._closed.set()
            raise self._lost() from None

    async def _call(self, subject: str, data: bytes) -> Json:
        timeout = _CALL_SECONDS * 2 ** sum(time.monotonic() - at < _RECENT_SECONDS for at in self._timed_out_at)
        with self._translating_errors():
            reply = await self._client.request(subject, data, timeout + len(data) / 20_000)
        answer = loads(reply.data)
        if answer.get("error"):
            error = schema.convert(answer["error"], _Error)
            raise _JetStreamError(error.err_code, error.description)
        return answer

    async def _api(self, call: str, request: Json | None = None) -> Json:
        return await self._call(f"$JS.API.STREAM.{call}.{STREAM}", dumps(request).encode() if request else b"")

    def _subject(self, root: str, topic: str) -> str:
        return f"{root}.{self._mesh[:16]}.{topic}"

    # The stream

    async def ensure_stream(self, cluster: NatsSettings, *, allow_fewer: bool) -> StreamInfo:
        """Makes the stream, unless it exists. A cluster that is still starting must not get too few replicas."""
        try:
            return await self.stream_info()
        except AgentCommError as error:
            if error.code != NO_STREAM:
                raise
            if not isinstance(error, _JetStreamError):
                raise AgentCommError(_NO_JETSTREAM, code="nats_no_jetstream") from None
        for replicas in range(min(cluster.replicas, 5), 0, -1):
            try:
                await self._api("CREATE", _configuration(cluster, replicas))
                break
            except _JetStreamError as error:
                if error.number == _STREAM_EXISTS:
                    break
                fewer = error.number == _NOT_CLUSTERED or (allow_fewer and error.number in _TOO_FEW_SERVERS)
                if replicas == 1 or not fewer:
                    raise
        return await self.stream_info()

    async def stream_info(self) -> StreamInfo:
        info = await self._api("INFO")
        config, state = schema.convert(info.get("config"), _Config), schema.convert(info.get("state"), _State)
        leader = schema.convert(info.get("cluster") or {}, _Cluster).leader
        if config.republish.get("dest") != f"{_RING}.>" or config.retention != "limits":
            cause = f"NATS has a stream {STREAM} that agent-comm did not make. Delete it, or use another account."
            raise AgentCommError(cause, code="nats_refused")
        if config.num_replicas > 1 and not leader:
            raise AgentCommError("The stream has no leader. Are most of the NATS servers up?", code=UNREACHABLE)
        extent = Extent(state.first_seq, state.last_seq, _seconds(state.last_ts) if state.messages else 0)
        return StreamInfo(extent, leader, config.num_replicas)

    async def append(self, topic: str, data: bytes) -> int:
        return schema.convert(await self._call(self._subject(_KEPT, topic), data), _Stored).seq

    async def post(self, identity: Identity, draft: UnsignedMessage) -> tuple[int, int, bytes]:
        """Appends a message, in parts if it is large. Returns its first `seq`, its head's `seq`, and the head."""
        parts = [await self.append(wire.PARTS, part) for part in draft.parts(self._client.max_payload)]
        data = draft.sign(identity, self._mesh, parts)
        seq = await self.append(draft.topic, data)
        return min([seq, *parts]), seq, data

    async def entry(self, seq: int, topic: str | None = None) -> StreamEntry | None:
        """The entry at `seq`; or with a topic, its first one from there on."""
        request = {"seq": seq} | ({"next_by_subj": self._subject(_KEPT, topic)} if topic else {})
        try:
            found = schema.convert((await self._api("MSG.GET", request)).get("message"), _Stored)
        except _JetStreamError as error:
            if error.number == _NO_MESSAGE:
                return None
            raise
        if found.seq < seq:
            raise Refused("NATS answered with another entry than the one asked for.")
        return StreamEntry(found.seq, _seconds(found.time), found.data)

    async def parts(self, message: StreamMessage) -> list[bytes]:
        """The parts of a message's body, up to the first that is missing or would exceed its stated size."""
        found, size = [], 0
        for seq in message.head.parts:
            entry = await self.entry(seq)
            if entry is None or (size := size + len(entry.data)) > message.head.size:
                break
            found.append(entry.data)
        return found

    async def on_ring(self, topic: str, ring: Callable[[int], None]) -> None:
        """Calls `ring` with each new entry's `seq`. It is only a hint: anyone can ring, and a ring can be lost."""

        async def rung(message: "Msg") -> None:
            seq = (message.headers or {}).get("Nats-Sequence", "")
            ring(int(seq) if seq.isdecimal() and len(seq) < 20 else 0)

        with self._translating_errors():
            await self._client.subscribe(self._subject(_RING, topic), cb=rung)

    # Live subjects, which nothing keeps

    async def on_live(self, topic: str, hear: Callable[[str, bytes], None]) -> None:
        async def heard(message: "Msg") -> None:
            hear(topic, message.data)

        with self._translating_errors():
            await self._client.subscribe(self._subject(_LIVE, topic), cb=heard, pending_bytes_limit=8 * 1024 * 1024)

    async def say(self, identity: Identity, draft: UnsignedMessage) -> None:
        data = draft.sign(identity, self._mesh, [])
        if len(data) <= self._client.max_payload:
            with self._translating_errors():
                await self._client.publish(self._subject(_LIVE, draft.topic), data)


def _configuration(cluster: NatsSettings, replicas: int) -> Json:
    age = max(int(cluster.stream_days * DAY), 1) * 10**9
    return {
        "name": STREAM,
        "subjects": [f"{_KEPT}.>"],
        "retention": "limits",
        "discard": "old",
        "storage": "file",
        "num_replicas": replicas,
        "max_bytes": cluster.stream_bytes,
        "max_age": min(age, 2**62),
        "duplicate_window": 10**9,
        "deny_delete": True,
        "deny_purge": True,
        "republish": {"src": f"{_KEPT}.>", "dest": f"{_RING}.>", "headers_only": True},
    }


def _seconds(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise Refused("NATS gave a time that cannot be read.") from None
