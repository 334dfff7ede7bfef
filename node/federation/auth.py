"""Signed requests and responses between two nodes, kept fresh by one-use challenges instead of clocks."""

import secrets
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from agent_comm.crypto import signatures
from agent_comm.crypto.encoding import dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import Identity
from agent_comm.crypto.records import Record
from agent_comm.crypto.schema import UNICODE, LongText, convert
from agent_comm.crypto.signatures import Headers, Signed
from agent_comm.node.errors import AgentCommError, as_json
from agent_comm.node.federation.wire import MAX_ERROR_CHARACTERS

UNKNOWN_CHALLENGE = "unknown_challenge"
UNKNOWN_CALLER = "unknown_caller"

_CHALLENGES_PER_CALLER = 64
_MAX_UNKNOWN_CALLERS = 1024

# Any other refusal is a 403, and a failure of the node's own a 503.
_STATUSES = {
    "malformed": 400,
    "unsigned": 401,
    "bad_signature": 401,
    "bad_digest": 401,
    UNKNOWN_CHALLENGE: 401,
    "name_taken": 409,
    "too_large": 413,
    "wrong_node": 421,
}


class Declined(Refused):
    """A signed refusal, with the membership records that explain it."""

    def __init__(self, message: str, *, code: str, records: Iterable[Any] = ()) -> None:
        super().__init__(message, code=code)
        self.records = [record.to_wire() if isinstance(record, Record) else record for record in records]


class ErrorBody(msgspec.Struct):
    """The body of a refusal."""

    error: Annotated[str, UNICODE, msgspec.Meta(max_length=64)]
    message: LongText | None = None
    records: list[Any] = []

    def declined(self) -> Declined:
        message = self.error if self.message is None else self.message[:MAX_ERROR_CHARACTERS]
        return Declined(message, code=self.error, records=self.records)


@dataclass(frozen=True, slots=True)
class Request:
    path: str
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Headers
    body: bytes


class RequestSigner:
    """Signs this node's requests to one peer, and checks the responses."""

    def __init__(self, identity: Identity, peer: str) -> None:
        self._identity = identity
        self._peer = peer
        self._challenges: deque[str] = deque(maxlen=16)

    def request(self, path: str, body: bytes, now: float) -> Request:
        """A signed request. Without a challenge in hand it can only fetch one, so the body is then left out."""
        return self._sign(path, body, self._challenges.pop(), now) if self._challenges else self.probe(path, now)

    def probe(self, path: str, now: float) -> Request:
        """A request for a challenge. Its answer proves which node is at an address."""
        return self._sign(path, b"", secrets.token_hex(16), now)

    def _sign(self, path: str, body: bytes, nonce: str, now: float) -> Request:
        return Request(path, signatures.sign_request(self._identity, self._peer, path, body, nonce, now), body)

    def answer(self, request: Request, response: Response) -> bytes | None:
        """The body of a genuine answer, or None if the request must be made again with the challenge just given."""
        try:
            challenge = signatures.verify_response(request.headers, response.status, response.headers, response.body)
        except Refused as error:
            raise Refused(
                f"The answer (HTTP {response.status}) was not accepted. {error.message}", code=error.code
            ) from None
        if response.status == 200:
            self._challenges.append(challenge)
            return response.body
        refusal = convert(loads(response.body), ErrorBody)
        if refusal.error == UNKNOWN_CHALLENGE and request.body:
            # The peer has restarted, so the others in hand are as stale.
            self._challenges.clear()
        self._challenges.append(challenge)
        if refusal.error == UNKNOWN_CHALLENGE:
            return None
        raise refusal.declined()


class RequestVerifier:
    """Checks the requests that other nodes make, and signs the responses, as whichever node this one is by then."""

    def __init__(self, identity: Callable[[], Identity]) -> None:
        self._identity = identity
        # The challenges given out, by caller. Two tables, so that a crowd of unknown callers cannot push out a peer's.
        self._peers: dict[str, deque[str]] = {}
        self._others: dict[str, deque[str]] = {}

    def check(self, signed: Signed, body: bytes) -> None:
        """Checks the addressee, body and challenge of a signed request. Only a whole one uses up its challenge."""
        if signed.addressee != self._identity().id:
            raise Refused("The request is addressed to another node than this one.", code="wrong_node")
        signed.check_body(body)
        for table in (self._peers, self._others):
            if signed.nonce in table.get(signed.signer, ()):
                table[signed.signer].remove(signed.nonce)
                return
        raise Refused(
            "The request's challenge has been used, or was never given. Sign it again with the one in this response.",
            code=UNKNOWN_CHALLENGE,
        )

    def respond(self, signed: Signed, is_peer: bool, status: int, body: bytes, now: float) -> Response:
        challenge = secrets.token_hex(16)
        table = self._peers if is_peer else self._others
        table.setdefault(signed.signer, deque(maxlen=_CHALLENGES_PER_CALLER)).append(challenge)
        if len(self._others) > _MAX_UNKNOWN_CALLERS:
            del self._others[next(iter(self._others))]
        return Response(status, signatures.sign_response(self._identity(), signed, status, body, challenge, now), body)

    def refuse(self, signed: Signed | None, is_peer: bool, error: AgentCommError, now: float) -> Response:
        """A refusal. It is signed unless the request's own signature failed: then there is nobody to address."""
        status = _STATUSES.get(error.code, 403) if isinstance(error, Refused) or error.code == "not_allowed" else 503
        records = {"records": error.records} if isinstance(error, Declined) and error.records else {}
        # A failure's own text names local paths, which are no business of an unknown caller's.
        shown = error if is_peer or status != 503 else AgentCommError("The node cannot answer now.", code=error.code)
        body = dumps(as_json(shown) | records).encode()
        return Response(status, {}, body) if signed is None else self.respond(signed, is_peer, status, body, now)
