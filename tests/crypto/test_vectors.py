"""The published vectors are the wire's contract. They are checked against the code, and against the protocol page's
own words using another library's primitives. They never change: a new format gets new vectors."""

import base64
import hashlib
import hmac
import json
from pathlib import Path

import nacl.bindings
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from agent_comm import AgentCommError
from agent_comm.crypto import invitations, signatures
from agent_comm.crypto.envelopes import Envelope, envelope_id
from agent_comm.crypto.keys import EncryptionKey, Identity, SharedKey
from agent_comm.crypto.records import Record
from agent_comm.crypto.segments import SegmentCipher
from agent_comm.node.federation import items
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mail import transfers
from agent_comm.node.mesh import cards, feeds, membership
from agent_comm.node.mesh.membership import Membership
from agent_comm.node.settings import Settings
from agent_comm.node.transfers import unpacking
from agent_comm.node.transfers.wire import Head

DOCS = Path(__file__).parents[2] / "docs"
V = json.loads((DOCS / "protocol-vectors.json").read_bytes())
V |= json.loads((DOCS / "protocol-directory-vectors.json").read_bytes())
V |= json.loads((DOCS / "protocol-transfers-vectors.json").read_bytes())
ENVELOPE = base64.b64decode(V["envelope"]["bytes_base64"])
SECRET = bytes.fromhex(V["invitation"]["secret_hex"])
KEY = bytes.fromhex(V["desk"]["encryption_secret_hex"])


def seed(node):
    return bytes.fromhex(V[node]["seed_hex"])


def signature(node, data):
    return base64.b64encode(Ed25519PrivateKey.from_private_bytes(seed(node)).sign(data)).decode()


def base32(data):
    return base64.b32encode(data).decode().lower().rstrip("=")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_the_vectors_follow_from_the_protocol_page():
    public = {
        node: Ed25519PrivateKey.from_private_bytes(seed(node)).public_key().public_bytes_raw()
        for node in ("laptop", "desk")
    }
    assert [base32(key) for key in public.values()] == [V[node]["id"] for node in public]

    for name, entry in V["records"].items():
        signed = "agent-comm/{kind}/v1\n{text}".format(**entry["record"]).encode()
        assert (entry["id"], entry["record"]["signature"]) == (
            sha256(signed),
            signature("desk" if name == "card" else "laptop", signed),
        )
    assert V["mesh"] == V["records"]["founding"]["id"]

    data = public["laptop"] + bytes.fromhex(V["mesh"]) + SECRET + " ".join(V["invitation"]["urls"]).encode()
    assert V["invitation"]["token"] == "acinv1" + base32(data + hashlib.sha256(data).digest()[:4])
    assert V["invitation"]["id"] == sha256(b"agent-comm/invitation/v1\n" + SECRET)[:32]
    proven = b"agent-comm/join/v1\n" + V["records"]["card"]["record"]["text"].encode()
    assert V["invitation"]["proof"] == hmac.new(SECRET, proven, "sha256").hexdigest()

    line, _, ciphertext = ENVELOPE.partition(b"\n")
    head, x25519 = json.loads(line), X25519PrivateKey.from_private_bytes(KEY).public_key().public_bytes_raw()
    signed = "\n".join(
        ["agent-comm/envelope/v1", head["mesh"], head["from"], head["to"], head["key"], sha256(ciphertext)]
    )
    assert (head["key"], head["signature"]) == (sha256(x25519)[:16], signature("laptop", signed.encode()))
    opened = json.loads(nacl.bindings.crypto_box_seal_open(ciphertext, x25519, KEY))
    assert (opened, V["envelope"]["id"]) == (
        {"from": V["laptop"]["id"], "items": V["envelope"]["items"]},
        sha256(ENVELOPE)[:32],
    )

    for part, node in (("request", "laptop"), ("response", "desk")):
        assert V[part]["headers"]["signature"] == f"sig=:{signature(node, V[part]['signature_base'].encode())}:"


def test_the_code_reads_and_writes_the_vectors():
    laptop, desk = Identity(seed("laptop")), Identity(seed("desk"))
    founding, admission, card, revocation = (Record.from_wire(entry["record"]) for entry in V["records"].values())
    assert Membership(V["mesh"], [founding, admission]).nodes == {laptop.id, desk.id}
    assert Membership(V["mesh"], [founding, admission, revocation]).nodes == {laptop.id}
    assert (cards.parse(card).urls, cards.parse(card).agents()[0].name) == (("http://192.0.2.2:8420",), "bob")

    invitation = invitations.Invitation.parse(V["invitation"]["token"])
    assert (invitation.inviter, invitation.secret, invitation.token) == (laptop.id, SECRET, V["invitation"]["token"])
    assert (invitations.invitation_id(SECRET), invitations.proof(SECRET, card)) == (
        V["invitation"]["id"],
        V["invitation"]["proof"],
    )

    request, response = V["request"], V["response"]
    body, answer = (base64.b64decode(part["body_base64"]) for part in (request, response))
    assert signatures.sign_request(laptop, desk.id, request["path"], body, "5" * 32, 1769783422) == request["headers"]
    signed = signatures.verify_request("POST", request["path"], request["headers"])
    assert signatures.sign_response(desk, signed, 200, answer, "6" * 32, 1769783423) == response["headers"]
    assert signatures.verify_response(request["headers"], 200, response["headers"], answer) == "6" * 32

    (carried,) = Sync.decode(body).envelopes
    assert Envelope.from_bytes(carried.data).open(EncryptionKey(KEY)) == V["envelope"]["items"]
    assert Sync.decode(answer).confirmed == [envelope_id(carried.data)]
    assert (Sync.decode(body).encode(), Sync.decode(answer).encode()) == (body, answer)


def test_the_directorys_vectors_follow_from_its_page_and_the_code_reads_them():
    for entry in (V["feed"], V["share"]):
        signed = "agent-comm/{kind}/v1\n{text}".format(**entry["record"]).encode()
        assert entry["record"]["signature"] == signature("laptop", signed)

    def opened(sealed, secret):
        public = X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()
        return nacl.bindings.crypto_box_seal_open(base64.b64decode(sealed), public, secret)

    said, key = json.loads(V["feed"]["record"]["text"]), bytes.fromhex(V["feed"]["key_hex"])
    box = base64.b64decode(said["box"])
    assert opened(said["keys"][V["desk"]["key_id"]], KEY) == key
    assert json.loads(nacl.bindings.crypto_secretbox_open(box[24:], box[:24], key)) == V["feed"]["changes"]
    record = feeds.parse(Record.from_wire(V["feed"]["record"]))
    assert (json.loads(SharedKey(key).decrypt(record.box)), record.whole) == (V["feed"]["changes"], True)

    share = json.loads(V["share"]["record"]["text"])["share"][V["desk"]["id"]]
    assert opened(share, hashlib.sha512(seed("desk")).digest()[:32]).decode().split(" ") == V["share"]["names"]
    admission = membership.parse(Record.from_wire(V["share"]["record"]))
    assert [admission.shared_on(Identity(seed(node))) for node in ("desk", "laptop")] == [V["share"]["names"], []]


@given(st.integers(0, len(ENVELOPE) - 1), st.integers(1, 255))
def test_a_changed_byte_in_an_envelope_is_refused_or_changes_nothing(index, flip):
    changed = ENVELOPE[:index] + bytes([ENVELOPE[index] ^ flip]) + ENVELOPE[index + 1 :]
    try:
        envelope = Envelope.from_bytes(changed)
    except AgentCommError:
        return
    # The last base64 digit of the signature has spare bits.
    assert envelope == Envelope.from_bytes(ENVELOPE)


@given(st.integers(6, len(V["invitation"]["token"]) - 1), st.sampled_from("abz27019é"))
def test_a_mistyped_character_in_a_token_is_noticed(index, character):
    token = V["invitation"]["token"]
    if token[index] != character:
        with pytest.raises(AgentCommError, match="mistyped"):
            invitations.Invitation.parse(token[:index] + character + token[index + 1 :])


def test_the_transfer_vector_follows_from_its_page_and_the_code_agrees():
    vector = V["transfer"]
    head, named, file = vector["head"].encode(), vector["item"]["transfer"], vector["file"]
    content, key = file["text"].encode() * file["times"], base64.b64decode(named["key"])
    line, _, texts = head.partition(b"\n")
    body, listed = texts[: json.loads(line)["body"]], texts[json.loads(line)["body"] :]
    assert json.loads(listed) == [
        {"name": file["name"], "size": len(content), "sha256": sha256(content), "media_type": "text/plain"}
    ]
    plain, sealed = head + content, []
    assert (named["size"], named["head_size"], named["head_sha256"]) == (len(plain), len(head), sha256(head))
    for index, segment in enumerate(vector["segments"]):
        nonce = bytes.fromhex(segment["nonce_hex"])
        box = Cipher(algorithms.AES(key), modes.GCM(nonce)).encryptor()
        box.authenticate_additional_data(f"agent-comm/segment/v1\n{named['id']}\n{index}".encode())
        sealed.append(nonce + box.update(plain[index * 16384 : (index + 1) * 16384]) + box.finalize() + box.tag)
        assert (len(sealed[-1]), sha256(sealed[-1])) == (segment["size"], segment["sha256"])

    cipher = SegmentCipher(key, named["id"])
    assert b"".join(cipher.open(0, b"".join(sealed))) == plain
    assert cipher.open(0, sealed[1]) == SegmentCipher(key, "f" * 32).open(1, sealed[1]) == [None]
    assert unpacking.parse_head(head) == {"body": body.decode(), "attachments": listed.decode()}
    assert transfers._head([body.decode(), None, None, listed.decode()]) == head
    (parsed,) = items.parse([vector["item"]], V["laptop"]["id"], Settings())
    assert (parsed.transfer.key, parsed.transfer.size) == (key, len(plain))
    request, block = Head.decode(base64.b64decode(vector["request_base64"]))
    assert (request.key, request.first, block) == ((V["laptop"]["id"], named["id"], V["desk"]["id"]), 1, sealed[1])
    assert Head.decode(vector["response"].encode())[0].have == [(1, 2)]
