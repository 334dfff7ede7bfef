"""The brief: true counts, few bytes, and no text of another agent's."""

import contextlib
import re
import tempfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_comm.node import names
from agent_comm.node.agents import registry, rename
from agent_comm.node.mail import inbox
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.team import brief, events, handoffs, spaces
from support import refused
from support.homes import open_home
from support.teams import trio

SECTIONS = (
    *("waiting", "unacknowledged", "questions", "spaces", "invitations"),
    *("handoffs_owned", "handoffs_offered", "handoffs_to_review", "handoffs_undecided", "handoffs_overdue"),
)
WIDEST = "\U00020000" * names.MAX_LENGTH
# Three characters that fold into one
MAX_SPELLING = "\u03a5\u0313\u0300" * names.MAX_LENGTH


def send(spool, sender, to, **options):
    registry.register(spool, sender)
    if to != "*":
        registry.register(spool, to)
    return mail_send.send(spool, sender, Draft(to, "hello", **options)).id


def ids(spool, agent, section):
    found = brief.facts(spool, agent)[section]
    assert found["count"] == len(found["ids"])
    return found["ids"]


def test_an_agent_with_nothing_in_hand_gets_its_address_alone(node):
    node.cli("register", "Ana")
    assert brief.text(node.spool, "ana") == f"Your agent-comm address is Ana@{node.name}."
    id = send(node.spool, "bob", "ana")
    lines = [f"Your agent-comm address is Ana@{node.name}.", f"Mail to read with comm_poll: 1 ({id})"]
    assert node.cli("brief", "ana").out.splitlines() == lines
    assert node.json("brief", "ana") == brief.facts(node.spool, "ana")
    with refused("unknown_agent", "nobody"):
        brief.text(node.spool, "nobody")


def test_mail_is_counted_as_a_poll_would_find_it_and_nothing_is_written(spool, clock):
    first, delayed = send(spool, "bob", "ana"), send(spool, "bob", "ana")
    inbox.poll(spool, "ana", lease_seconds=60)
    inbox.nack(spool, "ana", delayed, delay_seconds=600)
    brief_lived = send(spool, "bob", "ana", ttl_hours=0.01)
    assert (ids(spool, "ana", "waiting"), ids(spool, "ana", "unacknowledged")) == ([brief_lived], [first])
    clock.advance(61)
    with spool.read() as db:
        version = db.value("PRAGMA data_version")
    assert (ids(spool, "ana", "waiting"), ids(spool, "ana", "unacknowledged")) == ([first], [])
    with spool.read() as db:
        assert db.value("PRAGMA data_version") == version
    assert [message.id for message in inbox.poll(spool, "ana")] == [first]


def test_a_question_with_choices_is_open_until_its_answer_and_not_just_any_reply(spool):
    id = send(spool, "ana", "bob", choices=["Yes", "No"])
    send(spool, "bob", "ana", conversation_id=id)
    send(spool, "cy", "ana", reply_to=id)
    assert ids(spool, "ana", "questions") == [id]
    send(spool, "bob", "ana", reply_to=id)
    assert ids(spool, "ana", "questions") == []


def test_a_question_is_open_until_it_is_answered_fails_or_outlives_its_ttl(spool, clock):
    failing = send(spool, "ana", "cy")
    while inbox.poll(spool, "cy"):
        inbox.nack(spool, "cy", failing)
    answered, read, short = (send(spool, "ana", "bob", ttl_hours=hours) for hours in (9, 9, 1))
    inbox.ack(spool, "bob", [message.id for message in inbox.poll(spool, "bob")])
    send(spool, "ana", "*")
    send(spool, "ana", "bob", reply_to=read)
    send(spool, "bob", "ana", reply_to=answered)
    joined = send(spool, "cy", "ana", conversation_id=send(spool, "ana", "cy"))
    assert ids(spool, "cy", "questions") == [joined]
    assert (ids(spool, "ana", "questions"), ids(spool, "bob", "questions")) == ([short, read], [])
    clock.advance(3601)
    assert ids(spool, "ana", "questions") == [read]


def test_a_count_from_a_scan_that_was_cut_says_so(spool, monkeypatch):
    monkeypatch.setattr(brief, "MAX_SCANNED", 2)
    sent = [send(spool, "ana", "bob") for _ in range(3)]
    assert brief.facts(spool, "ana")["questions"] == {"count": 2, "ids": sent[:0:-1], "at_least": True}
    assert "no reply yet: 2+ (" in brief.text(spool, "ana")


def test_spaces_and_handoffs_follow_the_agent_across_nodes_and_names(network):
    ana, bob, _ = trio(network)

    def held(agent):
        network.settle(2)
        found = brief.facts(agent.device.spool, agent.name)
        return {key: len(found[key]["ids"]) for key in SECTIONS[3:] if found[key]["count"]}

    ana.spaces.create("build")
    ana.spaces.invite("build", "bob")
    id = ana.handoffs.offer("bob", "Fix the parser", deliverable="A patch")
    assert (held(ana), held(bob)) == ({"spaces": 1}, {"invitations": 1, "handoffs_offered": 1})
    rename.rename(bob.device.spool, "bob", "robert")
    assert brief.facts(bob.device.spool, "robert")["address"] == "robert@desk"
    (invited,) = brief.facts(bob.device.spool, "bob")["invitations"]["ids"]
    assert bob.spaces.join(invited)["space"] == "#build"
    bob.handoffs.accept(id)
    assert held(bob) == {"spaces": 1, "handoffs_owned": 1}
    bob.send(f"#{invited}")
    network.settle(2)
    assert [message.to_agent for message in ana.mail() if not message.notice] == ["#build"]
    bob.handoffs.submit(id)
    assert held(ana) == {"spaces": 1, "handoffs_to_review": 1}
    ana.handoffs.approve(id)
    bob.spaces.leave("build")
    assert (held(ana), held(bob)) == ({"spaces": 1}, {})
    ana.handoffs.reopen(id, note="Once more")
    assert held(bob) == {"handoffs_owned": 1}


NAMES = st.text("aß語\U00020000", min_size=1, max_size=32) | st.sampled_from([WIDEST, "語" * names.MAX_LENGTH])


@given(NAMES | st.just(MAX_SPELLING), NAMES, st.tuples(*[st.sampled_from([0, 1, 7, 4321, 10**7])] * len(SECTIONS)))
@example(MAX_SPELLING, WIDEST, (10**7,) * len(SECTIONS))
@example(MAX_SPELLING, WIDEST, (0,) * len(SECTIONS))
@settings(max_examples=300)
def test_the_text_always_fits_and_its_counts_are_true(name, node, counts):
    address = f"{names.display_name(name)}@{names.canonical(node)}~0123456789abcdef"
    id = "msg_20260130_143022_5f0c1e7a9b3d2c48"
    found = {key: {"count": n, "ids": [id] * min(n, brief.MAX_IDS)} for key, n in zip(SECTIONS, counts, strict=True)}
    text = brief.render({"address": address, **found})
    head, _, rest = text.partition("\n")
    assert len(text.encode()) <= 600
    assert head in (f"Your agent-comm address is {form}." for form in (address, names.fold(address)))
    shown, true = [int(n) for n in re.findall(r" (\d+)", rest)], [n for n in counts if n]
    assert shown == true or (len(address.encode()) > 400 and rest.endswith("...") and shown == true[: len(shown)])
    assert ("comm_poll" in rest) == bool(counts[0])


FORGED = st.sampled_from(["XQZ", "{}XQZ", "XQZ {}", "{} XQZ", "{}0", "{}"])


@given(st.lists(st.tuples(st.sampled_from(["mail", "poll", "space", "handoff"]), FORGED), max_size=12))
@settings(max_examples=25)
def test_nothing_that_another_agent_chose_is_in_the_brief(steps):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(open_home(folder)) as spool:
        registry.register(spool, "ana")
        new_id, generated = events.new_id, set()
        for number, (what, form) in enumerate(steps):
            prefix = {"space": "sp", "handoff": "ho"}.get(what, "msg_20260130_143022")
            id = form.format(f"{prefix}_{number:016x}") + str(number) * (form == "XQZ")
            generated |= {id} if form == "{}" else set()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(events, "new_id", lambda kind, id=id: new_id(kind) if kind == "mv" else id)
                if what == "space":
                    spaces.create(spool, f"XQZ{number}", "XQZ")
                    spaces.run(spool, "invite", f"XQZ{number}", "XQZ", "ana")
                elif what == "handoff":
                    handoffs.offer(spool, "XQZ", "ana", None, "XQZ", objective="XQZ", deliverable="XQZ")
                else:
                    mail_send.send(spool, "XQZ", Draft("ana", "XQZ", "XQZ", id=id, conversation_id="XQZ"))
            if what == "poll":
                inbox.poll(spool, "ana", 1)
        found = brief.facts(spool, "ana")
        assert "xqz" not in f"{found}{brief.text(spool, 'ana')}".lower()
        assert found["waiting"]["count"] + found["unacknowledged"]["count"] == len(steps)
        with spool.read() as db:
            generated |= {row[0] for row in db.rows("SELECT id FROM messages WHERE notice")}
        assert {id for key in SECTIONS for id in found[key]["ids"]} <= generated
