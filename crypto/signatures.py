"""One fixed profile of HTTP Message Signatures (RFC 9421), for requests and responses between nodes.

The host and scheme are left out because proxies change them. `created` is there for generic verifiers; freshness
comes from the nonce alone.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import b64, unb64
from agent_comm.crypto.errors import Refused

Headers = Mapping[str, str]  # with lower-case names

_PURPOSE = "agent-comm-purpose"
_FROM = "agent-comm-from"
_TO = "agent-comm-to"
_CHALLENGE = "agent-comm-challenge"
_ANSWERS = "agent-comm-answers"
_DIGEST = "content-digest"

_SIGNATURE = re.compile(r"sig=:([A-Za-z0-9+/]{86}==):")
_PARAMETERS = re.compile(r';created=\d{1,15};keyid="([a-z2-7]{52})";alg="ed25519"(?:;nonce="([\w-]{1,64})")?', re.ASCII)
_TOKEN = re.compile(r"[\w-]{1,64}", re.ASCII)


@dataclass(frozen=True)
class _Profile:
    """What a request's or a response's signature covers."""

    purpose: str
    components: tuple[str, ...]

    @property
    def input_prefix(self) -> str:
        return "sig=(" + " ".join(f'"{name}"' for name in self.components) + ")"

    def base(self, values: Headers, signature_input: str) -> bytes:
        lines = [f'"{name}": {values[name]}' for name in self.components]
        return "\n".join((*lines, f'"@signature-params": {signature_input.removeprefix("sig=")}')).encode()

    def sign(
        self, identity: keys.Identity, derived: Headers, headers: Headers, body: bytes, parameters: str
    ) -> dict[str, str]:
        signed = {_PURPOSE: self.purpose, _DIGEST: _content_digest(body), _FROM: identity.id, **headers}
        signature_input = self.input_prefix + parameters
        signature = identity.sign(self.base({**derived, **signed}, signature_input))
        return {**signed, "signature-input": signature_input, "signature": f"sig=:{b64(signature)}:"}

    def verify(self, derived: Headers, headers: Headers) -> "Signed":
        if "signature" not in headers or "signature-input" not in headers:
            raise Refused("It carries no signature.", code="unsigned")
        values = {**headers, **derived}
        signature_input = headers["signature-input"]
        signature = _SIGNATURE.fullmatch(headers["signature"])
        parameters = _PARAMETERS.fullmatch(signature_input.removeprefix(self.input_prefix))
        if (
            not (signature and parameters)
            or not all(name in values for name in self.components)
            or not signature_input.startswith(self.input_prefix)
            or values[_PURPOSE] != self.purpose
            or values[_FROM] != parameters[1]
        ):
            raise Refused("Its signature does not follow agent-comm's profile.", code="bad_signature")
        keys.verify(values[_FROM], self.base(values, signature_input), unb64(signature[1]))
        return Signed(values[_FROM], values[_TO], parameters[2] or "", signature[1], values[_DIGEST])


_REQUEST = _Profile("agent-comm/request/v1", (_PURPOSE, "@method", "@path", _DIGEST, _FROM, _TO))
_RESPONSE = _Profile("agent-comm/response/v1", (_PURPOSE, "@status", _DIGEST, _FROM, _TO, _ANSWERS, _CHALLENGE))


@dataclass(frozen=True)
class Signed:
    """Headers whose signature holds. The body is checked apart, so that its size limit can depend on the signer."""

    signer: str
    addressee: str
    nonce: str
    signature: str
    digest: str

    def check_body(self, body: bytes) -> None:
        if _content_digest(body) != self.digest:
            raise Refused("Its body was changed after it was signed.", code="bad_digest")


def _content_digest(body: bytes) -> str:
    return f"sha-256=:{b64(hashlib.sha256(body).digest())}:"


def _parameters(identity: keys.Identity, now: float) -> str:
    return f';created={max(int(now), 0)};keyid="{identity.id}";alg="ed25519"'


def sign_request(identity: keys.Identity, to: str, path: str, body: bytes, nonce: str, now: float) -> dict[str, str]:
    parameters = f'{_parameters(identity, now)};nonce="{nonce}"'
    return _REQUEST.sign(identity, {"@method": "POST", "@path": path}, {_TO: to}, body, parameters)


def verify_request(method: str, path: str, headers: Headers) -> Signed:
    return _REQUEST.verify({"@method": method, "@path": path}, headers)


def sign_response(
    identity: keys.Identity, request: Signed, status: int, body: bytes, challenge: str, now: float
) -> dict[str, str]:
    headers = {_TO: request.signer, _ANSWERS: f"sig=:{request.signature}:", _CHALLENGE: challenge}
    return _RESPONSE.sign(identity, {"@status": str(status)}, headers, body, _parameters(identity, now))


def verify_response(request: Headers, status: int, headers: Headers, body: bytes) -> str:
    """Checks that a response is the called node's answer to this very request, and returns its challenge."""
    signed = _RESPONSE.verify({"@status": str(status)}, headers)
    if signed.signer != request[_TO]:
        raise Refused("It was signed by another node than the one that was called.", code="wrong_node")
    if signed.addressee != request[_FROM] or headers[_ANSWERS] != request["signature"]:
        raise Refused("It answers another request.", code="wrong_request")
    signed.check_body(body)
    if not _TOKEN.fullmatch(headers[_CHALLENGE]):
        raise Refused("Its challenge is malformed.")
    return headers[_CHALLENGE]
