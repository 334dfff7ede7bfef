"""Access rules: against a model, on every way in, and as people type them."""

import random

import pytest

from agent_comm import AgentCommError
from agent_comm.node.agents import access, registry, rename, secrets
from agent_comm.node.agentspool import api
from agent_comm.node.mail import access_admin, dead_letters, send, signal_admin, signals, status
from agent_comm.node.mail.inbox import poll
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin
from support import first_and_long, refused

UNLIMITED = "[trust]\nguest_per_hour = 1000000\nknown_per_hour = 1000000"
ROLES = {"host": "members", "member": "members", "guest": "guests", "restricted": "guests"}
AGENTS, SHARED = ("shared", "hidden"), "shared"
SENDERS = [f"{name}@{node}" for node in ROLES for name in ("eve", "fay")]
PATTERNS = [*SENDERS, *(f"*@{node}" for node in ROLES), "members", "guests"]


class Model:
    """The rules as the guide states them."""

    def __init__(self):
        self.rules = {agent: {} for agent in AGENTS}

    def matches(self, agent, effect, sender):
        node = sender.split("@")[1]
        return any(self.rules[agent].get(pattern) == effect for pattern in (sender, f"*@{node}", ROLES[node]))

    def takes(self, agent, sender):
        if self.matches(agent, "deny", sender):
            return False
        if "allow" in self.rules[agent].values():
            return self.matches(agent, "allow", sender)
        return agent == SHARED or not sender.endswith("@restricted")

    def is_visible(self, agent, node):
        return node != "restricted" or any(self.takes(agent, f"{name}@{node}") for name in ("eve", "fay", "anyone"))

    def takes_reply(self, agent, sender):
        return not self.matches(agent, "deny", sender) and self.is_visible(agent, sender.split("@")[1])


@pytest.mark.parametrize("seed", first_and_long(range(4)))
def test_mail_replies_and_listings_follow_a_model_of_the_rules(network, seed):
    host = network.add("host", config=UNLIMITED)
    for agent in AGENTS:
        host.register(agent)
    options = {"member": {}, "guest": {"guest": True}, "restricted": {"share": [SHARED]}}
    devices = {"host": host} | {name: network.add(name, host, config=UNLIMITED, **options[name]) for name in options}
    network.settle()
    dice, model, questions, outcomes = random.Random(seed), Model(), {}, set()
    for _ in range(25):
        for _ in range(dice.randint(1, 3)):
            agent, pattern, move = (
                dice.choice(AGENTS),
                dice.choice(PATTERNS),
                dice.choice(["allow", "deny"] * 2 + ["clear"]),
            )
            if move != "clear":
                access_admin.add(host.spool, move, agent, [pattern])
                model.rules[agent][pattern] = move
            elif model.rules[agent] and dice.random() < 0.4:
                access_admin.clear(host.spool, agent, [pattern := dice.choice(sorted(model.rules[agent]))])
                del model.rules[agent][pattern]
            else:
                access_admin.clear(host.spool, agent)
                model.rules[agent].clear()

        expected = {}
        for agent, sender in dice.sample([(agent, sender) for agent in AGENTS for sender in SENDERS], 8):
            name, node = sender.split("@")
            # Half are replies: some to what the agent asked this sender, and some to what it asked another.
            asked = dice.choice([None, None, (agent, sender), (agent, sender), (agent, dice.choice(SENDERS))])
            id = devices[node].send(name, f"{agent}@host", reply_to=questions.get(asked))
            is_reply = asked == (agent, sender) and asked in questions
            passes = model.takes(agent, sender) or (is_reply and model.takes_reply(agent, sender))
            expected[id] = devices[node], agent, passes
            outcomes.add((model.takes(agent, sender), passes))
            if model.is_visible(agent, node):
                questions[agent, sender] = host.send(agent, sender)
            else:
                with refused("not_allowed"):
                    host.send(agent, sender)
        network.settle(2)

        for agent in AGENTS:
            mail = host.poll(agent)
            for message in mail:
                host.ack(agent, message.id)
            wanted = {id for id, (_, to, passes) in expected.items() if passes and to == agent}
            assert {message.id for message in mail if not message.notice} == wanted
            for node, device in devices.items():
                assert (f"{agent}@host" in device.agents()) == model.is_visible(agent, node)
        for id, (device, _, passes) in expected.items():
            assert (device.status(id) == "failed") != passes
    assert outcomes == {(True, True), (False, True), (False, False)}


@pytest.fixture
def guarded(spool):
    """bob, who takes mail only from ana."""
    for name in ("ana", "bob", "eve"):
        registry.register(spool, name, ["review"])
    access_admin.add(spool, "allow", "bob", ["ana"])
    return spool


def inbox(spool, agent="bob"):
    return [message.body for message in poll(spool, agent)]


def test_refused_mail_fails_at_once_and_its_recipient_cannot_find_it(guarded):
    sent = send.send(guarded, "eve", Draft("bob", "let me in"))
    assert (sent.status, access.REFUSAL in sent.warning) == ("failed", True)
    assert not status.message_status(guarded, sent.id, "bob")["found"]
    assert inbox(guarded) == []


def test_a_retry_is_judged_by_the_rules_of_its_time(guarded):
    id = send.send(guarded, "eve", Draft("bob", "let me in")).id
    with refused("not_retryable", "access rules"):
        dead_letters.retry(guarded, id)
    assert inbox(guarded) == []
    access_admin.add(guarded, "allow", "bob", ["eve"])
    assert (dead_letters.retry(guarded, id), inbox(guarded)) == (1, ["let me in"])


def test_a_notice_reaches_an_agent_that_takes_mail_from_few(guarded):
    access_admin.add(guarded, "allow", "eve", ["ana"])
    id = send.send(guarded, "eve", Draft("bob", "let me in")).id
    assert [(message.notice, message.reply_to) for message in poll(guarded, "eve")] == [(True, id)]


def test_a_broadcast_and_a_capability_leave_out_an_agent_that_refuses(guarded):
    assert "not delivered to bob" in send.send(guarded, "eve", Draft("*", "to all")).warning
    assert {send.send(guarded, "eve", Draft("cap:review", "to any")).to for _ in range(20)} == {"ana"}
    assert (inbox(guarded), inbox(guarded, "ana")[0]) == ([], "to all")


def test_signals_and_the_http_api_are_held_to_the_rules(guarded):
    token = signal_admin.add(guarded, "ci", "bob")["token"]
    secrets.generate(guarded, "eve")
    with guarded.read() as db:
        caller = api.ApiClient("eve", secrets.valid(db, "eve")[0], None)
    document = {"from": "eve", "to": "bob", "body": "by the API"}

    def both():
        return [
            signals.send(guarded, token, {"body": "a signal"}),
            api.send(guarded, caller, document, forwarded=False),
        ]

    assert ([sent.status for sent in both()], inbox(guarded)) == (["failed"] * 2, [])
    access_admin.add(guarded, "allow", "bob", ["ci, eve"])
    assert ([sent.status for sent in both()], inbox(guarded)) == (["queued"] * 2, ["a signal", "by the API"])


@pytest.mark.parametrize("transport", ["sqlite", "file"])
def test_each_local_transport_keeps_to_the_rules_and_lets_replies_pass(node, transport):
    node.configure(f'transport = "{transport}"')
    bob, eve = (node.client(name) for name in ("bob", "eve"))
    node.json("access", "allow", "bob", "nobody@laptop")
    assert eve.status(eve.send("bob", "unasked"))["status"] == "failed"
    eve.send("bob", "asked for", reply_to=(question := bob.send("eve", "well?")))
    assert [message.body for message in bob.poll()] == ["asked for"]
    node.json("access", "deny", "bob", "eve")
    eve.send("bob", "denied", reply_to=question)
    assert bob.poll() == []


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (["Eve@DESK"], ["eve@desk"]),
        ([" @eve @ desk "], ["eve@desk"]),
        (["eve"], ["eve@desk"]),
        (["*@desk, Guests,"], ["*@desk", "guests"]),
        (["*"], ["guests", "members"]),
        (["*@laptop", "*@laptop"], ["*@laptop"]),
    ],
)
def test_a_pattern_is_read_as_people_type_it(network, typed, stored):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("eve")
    network.settle()
    assert access_admin.add(laptop.spool, "deny", "Bob@laptop", typed)["deny"] == stored
    assert access_admin.clear(laptop.spool, "bob", typed)["deny"] == []


@pytest.mark.parametrize("typed", ["", "e*@laptop", "eve@*", "#build", "cap:x", "guest", "laptop", "*@nowhere", "a b"])
def test_a_bad_pattern_stores_none_of_the_others(network, typed):
    laptop = network.add("laptop")
    with pytest.raises(AgentCommError):
        access_admin.add(laptop.spool, "allow", "bob", ["members", typed] if typed else [typed])
    assert access_admin.show(laptop.spool)["agents"] == []


def test_a_rule_does_not_pass_to_a_new_node_of_the_same_name_and_can_still_be_cleared(network):
    laptop, desk = network.mesh("laptop", "desk")
    access_admin.add(laptop.spool, "allow", "bob", ["*@desk"])
    admin.revoke(laptop.spool, "desk")
    desk.stop()
    network.join(new := network.add("new"), laptop, name="desk")
    id = new.send("eve", "bob@laptop")
    network.settle()
    assert new.status(id) == "failed"
    (rule,) = access_admin.show(laptop.spool, "bob")["agents"][0]["allow"]
    assert rule.startswith("*@desk~") and access_admin.clear(laptop.spool, "bob", [rule])["allow"] == []


def test_the_command_line_says_what_a_rule_does(node):
    node.json("register", "coder")
    first = node.cli("access", "allow", "coder", "ana@laptop")
    assert first.out == "coder takes mail from: ana@laptop\nGuests that can reach it: none\n"
    assert "Nobody else can write to it now" in first.err
    node.json("access", "deny", "coder", "members")
    assert "deny wins" in node.json("access", "allow", "coder", "bob@laptop")["warning"]
    assert "Did you mean coder?" in node.json("access", "deny", "codr", "guests")["warning"]
    assert node.cli("access", "show", "coder").out.splitlines()[1].split("  ")[:3] == [
        "coder",
        "ana@laptop, bob@laptop",
        "members",
    ]
    assert "no allow rule left" in node.json("access", "clear", "coder", "ana@laptop", "bob@laptop")["warning"]
    for agent in ("coder", "codr"):
        node.json("access", "clear", agent)
    assert node.cli("access", "show").out.startswith("No rules")


def test_a_rename_gets_round_no_rule(network):
    laptop, desk = network.mesh("laptop", "desk")
    network.add("guest", laptop, share=["later@laptop"])
    access_admin.add(laptop.spool, "deny", "deployer", ["guests"])
    access_admin.add(laptop.spool, "deny", "bob", ["eve@desk"])
    for device in (laptop, desk):
        device.register("window")
    for name in ("deployer", "later"):
        with refused("name_taken", "access show"):
            rename.rename(laptop.spool, "window", name)
    rename.rename(desk.spool, "window", "eve")
    network.settle()
    id = desk.send("eve", "bob@laptop")
    network.settle()
    assert desk.status(id) == "failed"


def test_an_allow_rule_names_the_guests_that_it_shuts_out(network):
    laptop = network.add("laptop")
    laptop.register("bob")
    network.add("first", laptop, share=["bob"])
    network.add("second", laptop, share=["ana@laptop"])
    rules = access_admin.add(laptop.spool, "allow", "bob", ["members", "*@second"])
    assert (rules["guests"], rules["warning"].endswith("allow them: first.")) == (["second"], True)
