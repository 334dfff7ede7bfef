import contextlib
import random
from functools import partial
from unittest import mock

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import inbox
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.wake import policy, precheck


@pytest.fixture
def mail(spool):
    registry.register(spool, "bob")

    def send(count=1, to="bob", **fields):
        for _ in range(count):
            mail_send.send(spool, "ana", Draft(to, "hello", **fields))

    return send


def drain(spool):
    inbox.ack(spool, "bob", [message.id for message in inbox.poll(spool, "bob", 100)])


@pytest.mark.parametrize("way", ["stop", "idle", "push"])
def test_twenty_messages_for_a_busy_agent_wake_it_once_and_not_after_it_has_drained_them(spool, clock, mail, way):
    mail(20)
    assert policy.claim(spool, "bob", way).count == 20
    assert policy.claim(spool, "bob", way) is None
    drain(spool)
    clock.advance(4000)
    assert policy.claim(spool, "bob", way) is None
    mail()
    assert policy.claim(spool, "bob", way).count == 1


@pytest.mark.parametrize("way", ["idle", "push"])
def test_the_rest_of_a_burst_wakes_only_if_the_first_wake_is_long_ignored(spool, clock, mail, way):
    mail()
    assert policy.claim(spool, "bob", way)
    for _ in range(19):
        mail()
        assert policy.claim(spool, "bob", way) is None
    clock.advance(policy.BURST_SECONDS)
    assert policy.claim(spool, "bob", way).count == 20
    clock.advance(4000)
    assert policy.claim(spool, "bob", way) is None


def test_mail_that_its_reader_gave_back_wakes_nobody(spool, clock, mail):
    mail()
    inbox.nack(spool, "bob", inbox.poll(spool, "bob")[0].id)
    clock.advance(61)
    assert inbox.has_mail(spool, "bob")
    assert policy.claim(spool, "bob", "stop") is None


@pytest.mark.parametrize("way", ["stop", "idle"])
def test_mail_whose_lease_runs_out_wakes_once_for_each_attempt_that_is_left(spool, clock, mail, way):
    mail()
    woken = []
    for _ in range(4):
        woken.append((bool(policy.claim(spool, "bob", way)), bool(policy.claim(spool, "bob", way))))
        inbox.poll(spool, "bob")
        assert policy.claim(spool, "bob", way) is None
        clock.advance(61)
    assert woken == [(True, False)] * 3 + [(False, False)]


def cut_off(spool, failed):
    with spool.write() as tx:
        policy.cut_off(tx, "bob", failed=failed)


def seconds_until_woken(spool, clock):
    began = clock()
    while not policy.claim(spool, "bob", "idle"):
        assert clock() - began < 1000
        clock.advance(5)
    return clock() - began


def test_a_wake_whose_turn_fails_is_repeated_at_growing_intervals(spool, clock, mail):
    mail()
    waits = []
    for _ in range(9):
        waits.append(seconds_until_woken(spool, clock))
        cut_off(spool, failed=True)
    assert waits == [0, 5, 10, 20, 40, 80, 160, 300, 300]
    assert policy.claim(spool, "bob", "stop")
    clock.advance(4000)
    assert policy.claim(spool, "bob", "idle") is None


def test_after_its_user_stops_a_turn_new_mail_wakes_at_once_and_the_old_only_later(spool, clock, mail):
    mail()
    assert policy.claim(spool, "bob", "idle")
    cut_off(spool, failed=False)
    assert seconds_until_woken(spool, clock) == policy.BURST_SECONDS
    cut_off(spool, failed=False)
    mail()
    assert policy.claim(spool, "bob", "idle").count == 2


def test_between_tool_calls_only_high_mail_is_announced_once_and_the_turns_end_still_tells_of_it(spool, mail):
    mail()
    assert policy.claim(spool, "bob", "tool") is None
    mail(priority="high")
    assert policy.claim(spool, "bob", "push")
    assert "1 high-priority message is waiting" in policy.claim(spool, "bob", "tool").text
    assert policy.claim(spool, "bob", "tool") is None
    mail(priority="urgent")
    assert policy.claim(spool, "bob", "tool").count == 2
    assert policy.claim(spool, "bob", "stop").count == 3


def test_mail_past_its_ttl_wakes_nobody(spool, clock, mail):
    mail(ttl_hours=1)
    clock.advance(3601)
    assert policy.claim(spool, "bob", "stop") is None


def test_an_agent_is_woken_sixty_times_an_hour_and_the_rest_waits_for_the_next(spool, clock, mail):
    woken = []
    for turn in range(70):
        mail()
        woken.append(bool(policy.claim(spool, "bob", ("stop", "idle", "push")[turn % 3])))
        drain(spool)
        clock.advance(1)
    assert woken == [True] * 60 + [False] * 10
    mail()
    mail(to="ana")
    assert policy.claim(spool, "ana", "stop")
    assert policy.claim(spool, "bob", "stop") is None
    clock.advance(3600)
    assert policy.claim(spool, "bob", "stop").count == 1
    with spool.read() as db:
        kept = [row[0] for row in db.rows("SELECT way FROM wakes WHERE agent = 'bob'")]
    assert sorted(kept) == ["idle", "push", "stop", "stop"]


def test_the_hourly_limit_can_be_configured(spool, mail):
    spool.home.config.write_text("[waking]\nper_hour = 1\n")
    with contextlib.closing(open_spool(spool.home, spool.clock)) as limited:
        mail()
        assert policy.claim(limited, "bob", "stop")
        mail()
        assert policy.claim(limited, "bob", "stop") is None


def test_a_push_does_not_use_up_the_wake_of_a_hook_and_pauses_while_one_waits(spool, mail):
    mail()
    with contextlib.closing(policy.watch(spool, "bob")):
        assert policy.claim(spool, "bob", "push") is None
    assert policy.claim(spool, "bob", "push")
    assert policy.claim(spool, "bob", "stop")


def test_mail_that_may_not_wake_is_neither_a_reason_nor_counted(spool, mail, monkeypatch):
    everything = policy.waking_mail
    monkeypatch.setattr(policy, "waking_mail", lambda db, name: sorted(everything(db, name))[2:])
    mail(2)
    assert policy.claim(spool, "bob", "stop") is None
    mail()
    assert policy.claim(spool, "bob", "stop").count == 1


STEPS = ("other", "mail", "high", "push", "stop", "idle", "tool", "poll", "drain", "wait", "fail", "interrupt")


@pytest.mark.parametrize("seed", range(6))
def test_the_precheck_never_rules_out_a_wake_that_is_due_and_sees_nothing_once_it_is_given(spool, clock, mail, seed):
    steps = {
        "other": lambda: mail(to="ana"),
        "mail": mail,
        "high": lambda: mail(priority="high"),
        "poll": lambda: inbox.poll(spool, "bob", 1),
        "drain": lambda: drain(spool),
        "wait": lambda: clock.advance(61),
        "fail": lambda: cut_off(spool, failed=True),
        "interrupt": lambda: cut_off(spool, failed=False),
    }
    with mock.patch.object(precheck, "time", mock.Mock(time=clock)):
        for step in random.Random(seed).choices(STEPS, k=80):
            clock.advance(0.01)
            steps.get(step, partial(policy.claim, spool, "bob", step))()
            for way in ("stop", "tool"):
                seen = precheck.has_work(spool.home, way, "codex", "bob")
                assert seen >= policy.is_due(spool, "bob", way)
                assert precheck.has_work(spool.home, way, "codex", "bob") == policy.is_due(spool, "bob", way)


def test_the_precheck_reads_a_spool_whose_path_has_characters_that_mean_something_in_a_uri(tmp_path):
    with contextlib.closing(open_spool(Home(tmp_path / "50%25 off? #é"))) as spool:
        assert not precheck.has_work(spool.home, "stop", "codex", "bob")
    assert len(list(tmp_path.iterdir())) == 1
