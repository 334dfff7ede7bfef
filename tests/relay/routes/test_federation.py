"""What passes between two real relays, seen and tampered with from the middle."""

import base64
import contextlib
import dataclasses
import datetime
import json
import socket
import ssl
import subprocess
import time
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from http_message_signatures import HTTPMessageVerifier, HTTPSignatureKeyResolver, algorithms

from agent_comm.crypto import signatures
from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.keys import Identity
from agent_comm.node.federation.wire import SYNC_PATH, Sync
from support import wait_until
from support.nodes import Node
from support.proxy import Packet, Proxy

SECRET = "the tide table is under the mat"


@contextlib.contextmanager
def proxied(laptop, desk, env=None, **options):
    """laptop has no open port, so everything passes the proxy in front of desk."""
    with contextlib.closing(Proxy(desk, **options)) as proxy:
        desk.serve("--advertise", proxy.url)
        token = desk.json("invite")["token"]
        subprocess.run([*laptop.command, "join", token], env=env, check=True, capture_output=True)
        laptop.serve("--no-listen", env=env).await_online("desk")
        proxy.token = token
        yield proxy


def exchange_mail(laptop, desk, text=SECRET):
    ana, bob = laptop.client("ana"), desk.client("bob")
    id = ana.send("bob@desk", text, subject=text, payload_data={"text": text}, conversation_id=text)
    (got,) = bob.poll(wait=30)
    bob.reply(got, text)
    bob.ack(id)
    (reply,) = ana.poll(wait=30)
    ana.ack(reply.id)
    assert got.body == reply.body == text
    wait_until(lambda: ana.status(id)["status"] == bob.status(reply.id)["status"] == "acked")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A join and mail both ways, though only one side can dial."""
    folder = tmp_path_factory.mktemp("wire")
    with contextlib.ExitStack() as stack:
        laptop, desk = (
            stack.enter_context(contextlib.closing(Node(folder / name, name))) for name in ("laptop", "desk")
        )
        proxy = stack.enter_context(proxied(laptop, desk))
        exchange_mail(laptop, desk)
        yield SimpleNamespace(laptop=laptop, desk=desk, proxy=proxy, seen=[pair for pair in proxy.seen if pair[1]])


def with_mail(recorded):
    return next(pair for pair in recorded.seen if b'"envelopes"' in pair[0].body and pair[1].first == 200)


def test_a_listener_sees_names_but_no_text_and_no_invitation_secret(recorded):
    wire = b"".join(repr(packet.headers).encode() + packet.body for pair in recorded.seen for packet in pair)
    assert b"laptop" in wire
    for secret in (SECRET.encode(), Invitation.parse(recorded.proxy.token).secret):
        shifted = (base64.b64encode(bytes(shift) + secret)[4:-4] for shift in range(3))
        assert not [form for form in (secret, secret.hex().encode(), *shifted) if form in wire]


def test_an_independent_library_verifies_every_signature(recorded):
    class Keys(HTTPSignatureKeyResolver):
        def resolve_public_key(self, key_id):
            return Ed25519PublicKey.from_public_bytes(base64.b32decode(key_id.upper() + "===="))

    verifier = HTTPMessageVerifier(signature_algorithm=algorithms.ED25519, key_resolver=Keys())
    assert len(recorded.seen) > 5
    for request, response in recorded.seen:
        sent = httpx.Request("POST", f"http://any.example{request.first}", headers=request.headers)
        answer = httpx.Response(response.first, headers=response.headers, request=sent)
        for message, body, signer, part in (
            (sent, request.body, recorded.laptop, "@path"),
            (answer, response.body, recorded.desk, "@status"),
        ):
            needed = [part, "content-digest", "agent-comm-from", "agent-comm-to"]
            (result,) = verifier.verify(message, body=body, require_components=needed)
            assert result.parameters["keyid"] == signer.id


@pytest.mark.parametrize(
    ("change", "status", "code"),
    [
        (lambda r: r, 401, "unknown_challenge"),
        (lambda r: dataclasses.replace(r, body=r.body[:-1] + bytes([r.body[-1] ^ 1])), 401, "bad_digest"),
        (lambda r: dataclasses.replace(r, first="/federation/v1/join"), 401, "bad_signature"),
        (lambda r: dataclasses.replace(r, headers=r.headers | {"agent-comm-to": Identity().id}), 401, "bad_signature"),
        (lambda r: dataclasses.replace(r, headers=r.headers | {"signature-input": "sig=()"}), 401, "bad_signature"),
        (lambda r: dataclasses.replace(r, headers={}), 401, "unsigned"),
    ],
    ids=["repeated", "body", "path", "addressee", "profile", "unsigned"],
)
def test_a_repeated_changed_or_unsigned_request_is_refused_with_its_cause(recorded, change, status, code):
    response = recorded.proxy.forward(change(with_mail(recorded)[0]))
    assert (response.first, json.loads(response.body)["error"]) == (status, code)
    assert recorded.desk.json("stats")["total_messages"] == 2


def as_stranger(node, body, content=None, to=None):
    stranger, nonce = Identity(), "0"
    with httpx.Client(trust_env=False, timeout=60) as client:
        for sent, wire in ((b"", b""), (body, content or body)):
            headers = signatures.sign_request(stranger, to or node.id, SYNC_PATH, sent, nonce, time.time())
            response = client.post(node.url + SYNC_PATH, headers=headers, content=wire)
            nonce = response.headers["agent-comm-challenge"]
    return response.status_code, response.json()


def test_a_stranger_learns_nothing_and_may_send_little(recorded):
    status, refusal = as_stranger(recorded.desk, Sync("", 1, [], pull=True).encode())
    assert (status, refusal["error"], "records" in refusal) == (403, "unknown_caller", False)
    big = bytes(64 * 1024 + 1)
    for content in (big, iter([big[:40000], big[40000:]])):
        status, refusal = as_stranger(recorded.desk, big, content)
        assert (status, "stranger_request_bytes" in refusal["message"]) == (413, True)
    assert as_stranger(recorded.desk, b"\xff{")[0] == 400
    assert as_stranger(recorded.desk, b"{}", to=Identity().id)[1]["error"] == "wrong_node"


def test_a_used_expired_or_mistyped_invitation_is_refused_with_its_cause(recorded, make_node):
    desk, pi = recorded.desk, make_node("pi")
    expired = desk.json("invite")["token"]
    with desk.spool.write() as tx:
        tx.execute("UPDATE invitations SET expires_at = expires_at - 901 WHERE used_by IS NULL")
    good = desk.json("invite")["token"]
    guessed = dataclasses.replace(Invitation.parse(good), secret=bytes(32)).token
    tokens = {
        recorded.proxy.token: "invitation_used",
        expired: "invitation_expired",
        good[:70] + ("a" if good[70] != "a" else "b") + good[71:]: "invitation_mistyped",
        good[:-9]: "invitation_mistyped",
        guessed: "invitation_unknown",
        dataclasses.replace(Invitation.parse(good), inviter=Identity().id).token: "wrong_node",
    }
    assert [pi.cli("join", token, "--json").json["error"] for token in tokens] == list(tokens.values())
    assert pi.json("peers") == {"peers": []}
    # As a chat program passes it on
    assert pi.json("join", f"“{good[:60]}\r\n", f"{good[60:].upper()}”.")["peers"] == ["desk", "laptop"]


@pytest.mark.long
def test_forged_and_lost_answers_are_refused_and_the_mail_still_arrives_once(make_node):
    laptop, desk = make_node("laptop"), make_node("desk")
    with proxied(laptop, desk) as proxy:
        ana, bob = laptop.client("ana"), desk.client("bob")
        old = next(response for _, response in proxy.seen if response and response.first == 200)

        def impostor(request):
            signed = signatures.verify_request("POST", request.first, request.headers)
            return Packet(200, signatures.sign_response(Identity(), signed, 200, old.body, "c", 0), old.body)

        def changed(request):
            response = proxy.forward(request)
            return dataclasses.replace(response, body=response.body + b" ")

        def switch_to(handle):
            """A change of address ends the backoff."""
            proxy.handle = handle
            switch_to.pinned = "" if switch_to.pinned else proxy.url
            laptop.json("peers", "set-url", "desk", switch_to.pinned)

        switch_to.pinned = ""
        proxy.handle = lambda request: Packet(200, {}, old.body)
        id = ana.send("bob@desk", "once")
        for handle, cause in (
            (proxy.handle, "no signature"),
            (lambda request: old, "another request"),
            (impostor, "another node"),
            (changed, "changed after it was signed"),
        ):
            switch_to(handle)
            wait_until(lambda cause=cause: cause in (laptop.peer("desk")["last_error"] or ""))
            assert (ana.status(id)["status"], laptop.peer("desk")["online"]) == ("outbound", False)

        lost = []

        def lose_answers_to_mail(request):
            response = proxy.forward(request)
            if b'"envelopes"' in request.body + response.body:
                lost.append(request)
                return None
            return response

        switch_to(lose_answers_to_mail)
        wait_until(lambda: len(lost) >= 3 and bob.status(id)["found"])
        assert ana.status(id)["status"] == "outbound"
        switch_to(proxy.forward)
        wait_until(lambda: ana.status(id)["status"] == "queued", 90)
        assert [m.id for m in bob.poll()] == [id]


@pytest.mark.long
def test_a_peer_that_never_answers_gets_few_calls_and_its_mail_a_visible_end(make_node):
    laptop, desk = make_node("laptop"), make_node("desk")
    with proxied(laptop, desk) as proxy:
        laptop.stop()
        proxy.handle = lambda request: proxy.closing.wait(100) and None
        proxy.seen.clear()
        ana = laptop.serve("--no-listen").client("ana")
        ids = [ana.send("bob@desk", "anyone there?", ttl_hours=0.001) for _ in range(50)]
        wait_until(lambda: "no answer within" in (laptop.peer("desk")["last_error"] or ""))
        wait_until(lambda: {ana.status(id)["status"] for id in ids} == {"unconfirmed"})
        assert sorted(m.reply_to for m in ana.poll(100)) == sorted(ids)
        assert len(proxy.seen) <= 4


@pytest.mark.long
def test_https_behind_a_proxy_that_strips_a_prefix_and_changes_host_and_dead_proxy_variables(make_node, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make_certificate(key, certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    laptop, desk = make_node("laptop"), make_node("desk")
    with socket.create_server(("127.0.0.1", 0)) as dead:
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        env = {
            name: url for scheme in ("http", "https", "all") for name in (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
        }
        with proxied(laptop, desk, {**env, "SSL_CERT_FILE": str(certificate)}, prefix="/agents/comm", tls=tls):
            exchange_mail(laptop, desk)
            laptop.stop()
            laptop.serve("--no-listen", env=env)
            wait_until(lambda: "TLS failed: self" in (laptop.peer("desk")["last_error"] or ""))
            laptop.json("peers", "set-url", "desk", desk.url)
            exchange_mail(laptop, desk, "over plain HTTP")
        dead.setblocking(False)
        with pytest.raises(BlockingIOError):
            dead.accept()


def make_certificate(key_path, path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder().issuer_name(name).subject_name(name).public_key(key.public_key())
    builder = builder.serial_number(1).not_valid_before(now - day).not_valid_after(now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    key_path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
