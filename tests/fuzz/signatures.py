"""The headers of a request and of a response: as they come, and validly signed whatever their values are."""

import contextlib
import json

from agent_comm.crypto import signatures
from agent_comm.crypto.encoding import b64
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.keys import Identity
from agent_comm.node.federation.auth import Request, RequestSigner, RequestVerifier, Response
from agent_comm.node.federation.wire import SYNC_PATH

WORDS = ('"@method"', '"@status"', ";created=", ';nonce="', ';alg="', "sig=", "sig=:", "sha-256=:", ", sig2=()", "\x85")

_CALLER, _CALLED = Identity(b"a" * 32), Identity(b"b" * 32)
_REQUEST = signatures.sign_request(_CALLER, _CALLED.id, SYNC_PATH, b"{}", "nonce", 0)
_SIGNED = signatures.verify_request("POST", SYNC_PATH, _REQUEST)
_REFUSAL = b'{"error":"revoked","message":"No.","records":[]}'
_RESPONSE = signatures.sign_response(_CALLED, _SIGNED, 403, _REFUSAL, "challenge", 0)


def _headers(data):
    """As an HTTP parser hands them over: any byte may stand in a value, but no line end."""
    try:
        pairs = [(name, str(value).encode(errors="replace")) for name, value in json.loads(data).items()]
    except (ValueError, AttributeError, RecursionError):
        pairs = [(line.partition(b": ")[0].decode("latin-1"), line.partition(b": ")[2]) for line in data.splitlines()]
    return {name.lower(): b"".join(value.splitlines()).decode("latin-1") for name, value in pairs}


def _signed_anew(identity, derived, headers):
    given, values = headers.get("signature-input", ""), headers | derived
    names = given.partition("(")[2].partition(")")[0].replace('"', "").split()
    lines = [f'"{name}": {values.get(name)}' for name in names] + [f'"@signature-params": {given[4:]}']
    base = "\n".join(lines).encode()
    return headers | {"signature": f"sig=:{b64(identity.sign(base))}:"}


def _as_request(headers):
    verifier, signed = RequestVerifier(lambda: _CALLED), None
    try:
        signed = signatures.verify_request("POST", SYNC_PATH, headers)
        verifier.check(signed, b"{}")
    except Refused as error:
        for value in verifier.refuse(signed, False, error, 0).headers.values():
            assert value.isascii() and value.isprintable()
        return signed is not None
    raise AssertionError("A request was taken whose challenge nobody gave.")


def _as_response(headers):
    try:
        challenge = signatures.verify_response(_REQUEST, 403, headers, _REFUSAL)
    except Refused:
        return False
    again = signatures.sign_request(_CALLER, _CALLED.id, SYNC_PATH, b"", challenge, 0)
    assert signatures.verify_request("POST", SYNC_PATH, again).nonce == challenge
    return True


def check(data):
    headers = _headers(data)
    for accepts, genuine in ((_as_request, _REQUEST), (_as_response, _RESPONSE)):
        if accepts(headers):
            assert all(headers[name] == genuine[name] for name in genuine.keys() - {"signature"}), "A forgery passed."
    _as_request(_signed_anew(_CALLER, {"@method": "POST", "@path": SYNC_PATH}, headers))
    _as_response(_signed_anew(_CALLED, {"@status": "403"}, headers))
    refusal = Response(403, signatures.sign_response(_CALLED, _SIGNED, 403, data, "challenge", 0), data)
    with contextlib.suppress(Refused):
        RequestSigner(_CALLER, _CALLED.id).answer(Request(SYNC_PATH, _REQUEST, b"{}"), refusal)


@contextlib.contextmanager
def target(_):
    assert _as_request(_signed_anew(_CALLER, {"@method": "POST", "@path": SYNC_PATH}, _REQUEST))
    assert _as_response(_signed_anew(_CALLED, {"@status": "403"}, _RESPONSE))
    lines = ["".join(f"{name}: {value}\n" for name, value in each.items()) for each in (_REQUEST, _RESPONSE)]
    yield [text.encode() for text in (json.dumps(_REQUEST), json.dumps(_RESPONSE), *lines)] + [_REFUSAL], check
