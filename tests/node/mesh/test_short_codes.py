"""The rules of a short code on both sides, without a network: one guess, and the cause of each refusal."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_comm import AgentCommError
from agent_comm.crypto.code_exchange import Exchange
from agent_comm.crypto.codes import Code
from agent_comm.crypto.encoding import b64, dumps, loads, unb64
from agent_comm.crypto.invitations import Invitation
from agent_comm.doctor.network import guessed_codes
from agent_comm.node.federation import housekeeping
from agent_comm.node.mesh import admin, issued_codes, pairing, tried_codes
from support import refused
from support.codes import wrong
from support.network import Device

URL = "http://laptop.invalid"


class Scene:
    def __init__(self, network):
        self.clock = network.clock
        (self.laptop,) = network.mesh("laptop")
        self.desk = Device(network, "desk", hub=False)
        self.invite()

    def invite(self):
        issued = issued_codes.invite(self.laptop.spool)
        self.code, self.token = Code.parse(issued["code"]), issued["token"]

    def attempt(self, code=None):
        return tried_codes.Attempt(self.desk.spool, code or self.code, self.desk.id, self.laptop.id)

    def ask(self, body, caller=None):
        return issued_codes.answer(self.laptop.spool, caller or self.desk.id, "192.0.2.9", body)

    def redeem(self, code=None):
        attempt = self.attempt(code)
        return attempt.finish(self.ask(attempt.confirm(self.ask(attempt.begin()))), URL).token

    def join(self):
        application = pairing.apply(self.desk.spool, self.token, "desk")
        pairing.admit(self.laptop.spool, self.laptop.protocol.keys, self.desk.id, application.body)

    @property
    def state(self):
        return issued_codes.look_up(self.laptop.spool, self.code.number)["state"]

    @property
    def findings(self):
        return list(guessed_codes(self.laptop.spool))


@pytest.fixture
def scene(network):
    made = Scene(network)
    yield made
    made.desk.spool.close()


def test_the_right_code_brings_the_token_once_and_the_joiner_keeps_it(scene):
    assert scene.redeem() == scene.token
    with refused("invitation_used", "already been used"):
        scene.ask(scene.attempt().begin())
    with scene.desk.spool.read() as db:
        assert tried_codes.recall(db, scene.code) == tried_codes.Redeemed(scene.token, URL)
    assert scene.findings == []


def test_one_wrong_guess_ends_the_code_but_not_its_token_and_doctor_tells_for_a_day(scene):
    with refused("code_wrong", "invite --code"):
        scene.redeem(wrong(scene.code))
    with refused("code_spent", "wrong"):
        scene.redeem()
    scene.join()
    (finding,) = scene.findings
    assert (finding.code, "192.0.2.9" in finding.message) == ("code_guessed", True)
    scene.clock.advance(25 * 3600)
    assert (scene.findings, scene.state) == ([], "unknown")


def test_an_abandoned_exchange_is_a_wrong_guess_and_cannot_be_finished_late(scene):
    attempt = scene.attempt()
    confirmation = attempt.confirm(scene.ask(attempt.begin()))
    with refused("invitation_used"):
        scene.ask(scene.attempt().begin())
    scene.clock.advance(issued_codes.CONFIRM_SECONDS + 1)
    with refused("code_spent", "unfinished"):
        scene.ask(confirmation)
    assert len(scene.findings) == 1


def test_a_stranger_can_neither_finish_nor_spoil_an_exchange_that_has_begun(scene):
    attempt = scene.attempt()
    confirmation = attempt.confirm(scene.ask(attempt.begin()))
    with refused("invitation_used"):
        scene.ask(confirmation, "stranger")
    assert attempt.finish(scene.ask(confirmation), URL).token == scene.token


def test_of_many_exchanges_at_once_only_one_is_answered(scene):
    def begin(body):
        try:
            return list(loads(scene.ask(body)))
        except AgentCommError as error:
            return [error.code]

    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(begin, [scene.attempt().begin() for _ in range(8)])
        assert sorted(itertools.chain(*answers)) == ["invitation_used"] * 7 + ["spake2"]


@pytest.mark.parametrize("seconds", [15 * 60, -60])
def test_a_code_expires_also_when_the_clock_is_set_back(scene, seconds):
    scene.clock.advance(seconds)
    with refused("invitation_expired", "15 minutes"):
        scene.redeem()


def test_a_code_ends_when_its_token_is_used_or_its_node_leaves(scene):
    scene.join()
    assert scene.state == "used"
    scene.invite()
    admin.replace_identity(scene.laptop.spool)
    assert scene.state == "unknown"


@pytest.mark.parametrize(
    "fields", [{}, {"spake2": "!"}, {"spake2": 1}, {"confirmation": ""}, {"spake2": "", "confirmation": ""}]
)
def test_a_request_that_is_no_guess_spends_nothing(scene, fields):
    with refused("malformed"):
        scene.ask(dumps({"number": scene.code.number, **fields}).encode())
    assert scene.state == "open"


def test_a_message_that_is_not_of_spake2_is_a_wrong_guess(scene):
    with refused("code_wrong"):
        scene.ask(dumps({"number": scene.code.number, "spake2": b64(b"A" + bytes(32))}).encode())
    assert scene.state == "spent"


def test_only_the_newest_codes_are_kept(scene):
    for _ in range(issued_codes.MAX_CODES):
        issued_codes.invite(scene.laptop.spool)
    assert scene.state == "unknown"
    scene.join()


def test_a_node_that_is_reached_only_through_nats_gives_no_code(scene):
    housekeeping.start(scene.laptop.spool, [], is_hub=False)
    with scene.laptop.spool.write() as tx:
        tx.set_meta("nats", "nats://broker.invalid:4222")
    with refused("not_listening", "NATS", "token"):
        scene.invite()


def test_the_joiner_confirms_the_same_words_only_once_even_under_another_number(scene):
    renumbered = Code(scene.code.number % 999 + 1, scene.code.words)
    first, *others = scene.attempt(), scene.attempt(), scene.attempt(renumbered)
    false = Exchange(wrong(scene.code), scene.desk.id, scene.laptop.id, is_joiner=False)
    answer = dumps({"spake2": b64(false.message)}).encode()
    first.confirm(answer)
    for attempt in others:
        with refused("code_spent", "only one try"):
            attempt.confirm(answer)


def test_the_joiner_takes_no_token_of_another_node_than_it_spoke_with(scene):
    attempt, inviting = scene.attempt(), Exchange(scene.code, scene.desk.id, scene.laptop.id, is_joiner=False)
    keys = inviting.finish(unb64(loads(attempt.begin())["spake2"]))
    attempt.confirm(dumps({"spake2": b64(inviting.message)}).encode())
    other = Invitation(scene.desk.id, "00" * 32, bytes(32), (URL,)).token
    with refused("code_wrong"):
        attempt.finish(dumps({"token": b64(keys.seal(other))}).encode(), URL)
