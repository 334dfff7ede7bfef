"""Joining by a short code, with real relays on loopback. test_namespaces.py has the search by mDNS."""

import contextlib
import json
import re
import signal
import socket

import httpx
import pytest

from agent_comm.crypto import signatures
from agent_comm.crypto.code_exchange import Exchange
from agent_comm.crypto.codes import Code
from agent_comm.crypto.encoding import b64, dumps, unb64
from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.keys import Identity
from agent_comm.node.federation.auth import RequestSigner, RequestVerifier, Response
from agent_comm.node.federation.wire import CODE_PATH
from agent_comm.node.mesh import issued_codes
from agent_comm.transports.discovery import nearby
from support import refused
from support.codes import wrong
from support.nodes import Node
from support.proxy import Packet, Proxy
from support.terminal import Terminal


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    with contextlib.closing(Node(tmp_path_factory.mktemp("laptop") / "home", "laptop")) as node:
        yield node.serve()
    assert "Traceback" not in node.log.read_text()


@pytest.fixture
def joiner(make_node, request):
    """Each has a name of its own, since all join one mesh."""
    return make_node(f"n{abs(hash(request.node.name))}")


@pytest.fixture
def proxy(laptop):
    with contextlib.closing(Proxy(laptop)) as made:
        yield made


@pytest.fixture
def found_nearby(monkeypatch):
    """The URLs that a search finds, in place of mDNS and a tailnet."""
    found = []

    async def relay_urls(_):
        return found

    monkeypatch.setattr(nearby, "relay_urls", relay_urls)
    return found


def invite(node, *flags):
    return Code.parse(node.json("invite", "--code", *flags)["code"])


def state(node, code):
    return issued_codes.look_up(node.spool, code.number)["state"]


def refusal(node, *words):
    return node.cli("join", *words, "--json").json["error"]


def call(url, signer, fields):
    """A signed request of the exchange, made by hand."""
    for _ in range(2):
        request = signer.request(CODE_PATH, dumps(fields).encode(), 0)
        reply = httpx.post(url + CODE_PATH, headers=request.headers, content=request.body, verify=False)
        answer = signer.answer(request, Response(reply.status_code, dict(reply.headers), reply.content))
    return json.loads(answer)


def guess(inviter, code):
    """Begins an exchange as a stranger, and returns the function that finishes it."""
    stranger = Identity()
    exchange = Exchange(code, stranger.id, inviter.id, is_joiner=True)
    begun = call(
        inviter.url, RequestSigner(stranger, inviter.id), {"number": code.number, "spake2": b64(exchange.message)}
    )
    keys = exchange.finish(unb64(begun["spake2"]))
    fields = {"number": code.number, "confirmation": b64(keys.confirmation)}
    return lambda: keys.open(unb64(call(inviter.url, RequestSigner(stranger, inviter.id), fields)["token"]))


class FalseInviter:
    """Claims every number under a key of its own, and runs the exchange with a guess at the code."""

    def __init__(self, guessed):
        self.guessed, self.identity, self.verdicts = guessed, Identity(), []
        self._verifier = RequestVerifier(lambda: self.identity)

    def __call__(self, request):
        if request.method == "GET":
            return Packet(200, {}, dumps({"node": self.identity.id, "state": "open"}).encode())
        signed, asked, answer = signatures.verify_request("POST", request.first, request.headers), request.body, {}
        if b"spake2" in asked:
            exchange = Exchange(self.guessed, signed.signer, self.identity.id, is_joiner=False)
            self._keys, answer = exchange.finish(unb64(json.loads(asked)["spake2"])), {"spake2": b64(exchange.message)}
        elif asked:
            self.verdicts.append(unb64(json.loads(asked)["confirmation"]) == self._keys.confirmation)
            token = Invitation(self.identity.id, "00" * 32, bytes(32), ()).token
            answer = {"token": b64(self._keys.seal(token))}
        response = self._verifier.respond(signed, False, 200, dumps(answer).encode(), 0)
        return Packet(200, response.headers, response.body)


def test_a_code_joins_once_and_a_slip_or_a_taken_name_does_not_cost_it(laptop, joiner, make_node):
    code, at = invite(laptop), ("--url", laptop.url)
    assert refusal(joiner, f"{code.text}x", *at) == "invitation_mistyped"
    assert refusal(joiner, code.text, *at, "--name", "no good") == "invalid_name"
    assert refusal(joiner, code.text, "--url", "nats://127.0.0.1") == "invalid_input"
    assert refusal(laptop, code.text, *at) == "invitation_own"
    assert refusal(joiner, code.text, *at, "--name", "laptop") == "name_taken"
    assert "laptop" in joiner.json("join", *f"{code.text.upper()}.".split("-"))["peers"]
    assert refusal(make_node("late"), code.text, *at) == "invitation_used"


def test_a_code_admits_a_guest_to_what_is_shared(make_node, laptop, joiner):
    laptop.json("register", "shown")
    laptop.json("register", "hidden")
    code = invite(laptop, "--guest", "--share", "shown")
    assert joiner.json("join", "-", "--url", laptop.url, stdin=f"{code.text}\r\n".encode("utf-16"))["role"] == "guest"
    assert [agent["address"] for agent in joiner.json("agents")["agents"]] == ["shown@laptop"]


def test_a_wrong_code_ends_the_right_one_and_doctor_tells(laptop, joiner):
    code, at = invite(laptop), ("--url", laptop.url)
    assert refusal(joiner, wrong(code).text, *at) == "code_wrong"
    assert refusal(joiner, code.text, *at) == "code_spent"
    told = [finding for finding in laptop.cli("doctor", "--json").json["findings"] if finding["code"] == "code_guessed"]
    assert f"from 127.0.0.1 ended the code that begins with {code.number}." in told[-1]["message"]
    assert f"begins with {code.number}" in laptop.log.read_text()


def test_an_expired_code_and_an_unknown_number_are_refused_with_their_causes(laptop, joiner):
    code, at = invite(laptop), ("--url", laptop.url)
    with laptop.spool.write() as tx:
        tx.execute("UPDATE invitations SET expires_at = expires_at - 900")
        unknown = Code.draw([outcome.number for outcome in issued_codes.outcomes(tx)])
    assert refusal(joiner, code.text, *at) == "invitation_expired"
    assert refusal(joiner, unknown.text, *at) == "invitation_unknown"


def test_a_recording_holds_no_secret_and_cannot_tell_the_right_code_from_a_wrong_one(laptop, joiner, proxy):
    issued = laptop.json("invite", "--code")
    code, secret = Code.parse(issued["code"]), Invitation.parse(issued["token"]).secret
    joiner.json("join", code.text, "--url", proxy.url)
    exchanged = [pair for pair in proxy.seen if pair[0].first == CODE_PATH]
    (sent, got), (confirmed, sealed) = ([json.loads(packet.body) for packet in pair] for pair in exchanged)
    assert [*sent, *got, *confirmed, *sealed] == ["number", "spake2", "spake2", "number", "confirmation", "token"]
    recording = repr(proxy.seen) + repr(unb64(sealed["token"]))
    for hidden in ("-".join(code.words), issued["token"][-40:], secret.hex(), b64(secret)):
        assert hidden not in recording
    # Even the right code, played as either side against the recorded messages, yields keys that fit nothing recorded.
    for is_joiner, heard in ((True, got), (False, sent)):
        keys = Exchange(code, joiner.id, laptop.id, is_joiner=is_joiner).finish(unb64(heard["spake2"]))
        assert keys.confirmation != unb64(confirmed["confirmation"])
        with refused("malformed"):
            keys.open(unb64(sealed["token"]))
    assert [proxy.forward(request).first for request, _ in exchanged] == [401, 401]


@pytest.mark.parametrize("is_lucky", [False, True])
def test_a_party_in_the_middle_gets_one_guess_from_the_joiner(laptop, joiner, proxy, found_nearby, is_lucky):
    code = invite(laptop)
    proxy.handle = middle = FalseInviter(code if is_lucky else wrong(code))
    with contextlib.closing(Proxy(laptop)) as second_address:
        second_address.handle = middle
        found_nearby += [proxy.url, second_address.url]
        errors = [refusal(joiner, code.text) for _ in range(2)]
    assert middle.verdicts == [is_lucky]
    assert is_lucky or errors == ["code_wrong", "code_spent"]


def test_a_party_in_the_middle_gets_one_guess_from_the_inviter(laptop):
    code = invite(laptop)
    with refused("code_wrong"):
        guess(laptop, wrong(code))()
    with refused("code_spent"):
        guess(laptop, code)


@pytest.mark.long
def test_a_relay_that_is_killed_gives_no_second_guess_and_can_finish_the_first(node):
    issued = node.serve().json("invite", "--code")
    finish = guess(node, code := Code.parse(issued["code"]))
    node.kill()
    with refused("invitation_used"):
        guess(node.serve(), code)
    assert finish() == issued["token"]


def test_a_search_spends_no_code_but_the_one_whose_number_only_one_node_has(laptop, joiner, proxy, found_nearby):
    other, code = invite(laptop), invite(laptop)
    assert refusal(joiner, code.text) == "inviter_not_found"
    proxy.handle = rival = FalseInviter(code)
    found_nearby += [proxy.url, laptop.url]
    assert (refusal(joiner, code.text), rival.verdicts, state(laptop, code)) == ("code_ambiguous", [], "open")

    proxy.handle = lambda _: Packet(200, {}, dumps({"node": rival.identity.id, "state": "unknown"}).encode())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        found_nearby.insert(0, f"http://127.0.0.1:{closed.getsockname()[1]}")
        joiner.json("join", code.text)
    assert ({request.method for request, _ in proxy.seen}, state(laptop, other)) == ({"GET"}, "open")


def test_a_node_of_another_mesh_is_refused_before_the_code_is_spent(laptop, network):
    member, _ = network.mesh("one", "two")
    code = invite(laptop)
    assert refusal(Node(member.home.path, "one"), code.text, "--url", laptop.url) == "already_in_mesh"
    assert state(laptop, code) == "open"


@pytest.mark.parametrize(
    "answer", [Packet(404, {}, b'{"detail":"Not Found"}'), Packet(200, {}, b"x" * 10**6), Packet(200, {}, b"{}")]
)
def test_a_server_that_knows_no_codes_is_named_as_such(joiner, proxy, answer):
    proxy.handle = lambda _: answer
    ran = joiner.cli("join", "7-maple-otter", "--url", proxy.url, "--json")
    assert (ran.json["error"], "older release" in ran.err) == ("unsupported", True)


def test_the_routes_bound_what_a_stranger_sends(laptop):
    code = invite(laptop)
    with refused("too_large", "stranger_request_bytes"):
        call(laptop.url, RequestSigner(Identity(), laptop.id), {"number": code.number, "spake2": "A" * 70_000})
    with httpx.Client(base_url=laptop.url, verify=False) as client:
        assert client.post(CODE_PATH, json={"number": code.number, "spake2": ""}).status_code == 401
        for number in ("9" * 5000, "x", "-1", "²"):
            assert client.get(f"{CODE_PATH}/{number}").json() == {"node": laptop.id, "state": "unknown"}
    assert state(laptop, code) == "open"


@pytest.mark.long
@pytest.mark.parametrize(
    ("event", "status", "said"), [("right", 0, "has joined"), ("wrong", 1, "guess from 127.0.0.1"), ("^C", 0, "peers")]
)
def test_at_a_terminal_invite_waits_and_says_what_became_of_the_code(laptop, joiner, event, status, said):
    with Terminal(*laptop.command, "invite", "--code") as terminal:
        code = Code.parse(terminal.expect(r"\A(\S+)\n")[1])
        terminal.expect("Waiting")
        url = re.search(r"--url (\S+)", terminal.screen)[1]
        if event == "^C":
            terminal.process.send_signal(signal.SIGINT)
        else:
            joiner.cli("join", (code if event == "right" else wrong(code)).text, "--url", url)
        terminal.expect(said)
        assert (terminal.status(), state(laptop, code) == "open") == (status, event == "^C")


@pytest.mark.long
def test_setup_asks_a_newcomer_for_the_code_and_spends_it_only_once_they_agree(laptop, joiner, managers):
    (managers / "down").touch()
    code = invite(laptop)
    for agrees in (False, True):
        with Terminal(*joiner.command, "setup") as terminal:
            terminal.answer("first device", "what")
            terminal.answer("Answer 1 or 2", "2")
            terminal.answer("The code", f"{code.text}s")
            terminal.answer(f"Did you mean {code.words[1]}", f"agent-comm setup {code.text} --url {laptop.url}")
            terminal.answer("Go ahead", "y" if agrees else "n")
            terminal.expect("Joined as" if agrees else "Nothing was changed")
        assert state(laptop, code) == ("used" if agrees else "open")
