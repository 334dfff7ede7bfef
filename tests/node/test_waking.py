import contextlib

import pytest

from agent_comm.node import glance, inbox, registry, sending, waking
from agent_comm.node.messages import Draft
from agent_comm.node.opening import open_spool
from agent_comm.node.windows import claims
from agent_comm.node.windows.claims import Process, Window


@pytest.fixture
def mail(spool):
    registry.register(spool, "bob")

    def send(count=1, to="bob", **fields):
        for _ in range(count):
            sending.send(spool, "ana", Draft(to, "hello", **fields))

    return send


def drain(spool):
    inbox.ack(spool, "bob", [message.id for message in inbox.poll(spool, "bob", 100)])


@pytest.mark.parametrize("way", ["stop", "idle", "push"])
def test_twenty_messages_for_a_busy_agent_wake_it_once_and_not_after_it_has_drained_them(spool, clock, mail, way):
    mail(20)
    assert waking.claim(spool, "bob", way).count == 20
    assert waking.claim(spool, "bob", way) is None
    drain(spool)
    clock.advance(4000)
    assert waking.claim(spool, "bob", way) is None
    mail()
    assert waking.claim(spool, "bob", way).count == 1


@pytest.mark.parametrize("way", ["idle", "push"])
def test_the_rest_of_a_burst_wakes_only_if_the_first_wake_is_long_ignored(spool, clock, mail, way):
    mail()
    assert waking.claim(spool, "bob", way)
    for _ in range(19):
        mail()
        assert waking.claim(spool, "bob", way) is None
    clock.advance(waking.BURST_SECONDS)
    assert waking.claim(spool, "bob", way).count == 20
    clock.advance(4000)
    assert waking.claim(spool, "bob", way) is None


def test_mail_that_was_read_wakes_nobody_even_when_it_is_offered_again(spool, clock, mail):
    mail(2)
    first, _ = inbox.poll(spool, "bob")
    inbox.nack(spool, "bob", first.id)
    clock.advance(61)
    assert inbox.has_mail(spool, "bob")
    assert waking.claim(spool, "bob", "stop") is None


def test_mail_past_its_ttl_wakes_nobody(spool, clock, mail):
    mail(ttl_hours=1)
    clock.advance(3601)
    assert waking.claim(spool, "bob", "stop") is None


def test_an_agent_is_woken_sixty_times_an_hour_and_the_rest_waits_for_the_next(spool, clock, mail):
    woken = []
    for turn in range(70):
        mail()
        woken.append(bool(waking.claim(spool, "bob", ("stop", "idle", "push")[turn % 3])))
        drain(spool)
        clock.advance(1)
    assert woken == [True] * 60 + [False] * 10
    mail()
    mail(to="ana")
    assert waking.claim(spool, "ana", "stop")
    assert waking.claim(spool, "bob", "stop") is None
    clock.advance(3600)
    assert waking.claim(spool, "bob", "stop").count == 1
    with spool.read() as db:
        kept = [row[0] for row in db.rows("SELECT way FROM wakes WHERE agent = 'bob'")]
    assert sorted(kept) == ["idle", "push", "stop", "stop"]


def test_the_hourly_limit_can_be_configured(spool, mail):
    spool.home.config.write_text("[waking]\nper_hour = 1\n")
    with contextlib.closing(open_spool(spool.home, spool.clock)) as limited:
        mail()
        assert waking.claim(limited, "bob", "stop")
        mail()
        assert waking.claim(limited, "bob", "stop") is None


def test_a_push_does_not_use_up_the_wake_of_a_hook_and_pauses_while_one_waits(spool, mail):
    mail()
    with contextlib.closing(waking.watch(spool, "bob")):
        assert waking.claim(spool, "bob", "push") is None
    assert waking.claim(spool, "bob", "push")
    assert waking.claim(spool, "bob", "stop")


def test_mail_that_may_not_wake_is_neither_a_reason_nor_counted(spool, mail, monkeypatch):
    everything = waking.waking_mail
    monkeypatch.setattr(waking, "waking_mail", lambda db, name: sorted(everything(db, name))[2:])
    mail(2)
    assert waking.claim(spool, "bob", "stop") is None
    mail()
    assert waking.claim(spool, "bob", "stop").count == 1


def test_the_glance_agrees_with_the_decision(spool, clock, mail, monkeypatch):
    monkeypatch.setattr(glance.time, "time", clock)
    seen = []
    for step in (
        lambda: mail(to="ana"),
        mail,
        lambda: waking.claim(spool, "bob", "push"),
        lambda: waking.claim(spool, "bob", "stop"),
        mail,
        lambda: drain(spool),
    ):
        step()
        seen.append(glance.might_wake(spool.home, "codex", "bob"))
        assert seen[-1] == waking.is_due(spool, "bob", "stop")
    assert seen == [False, True, True, False, True, False]


@pytest.fixture
def open_window(spool):
    with contextlib.ExitStack() as stack:

        def claim(pid, client="gemini", folder="/srv/shop", thread=""):
            window = Window(client, folder, Process(pid, client), thread)
            return stack.enter_context(contextlib.closing(claims.claim(spool, window)))

        yield claim


def find(spool, *ancestors, client="gemini", folders=(), thread=""):
    chain = [Process(*ancestor) for ancestor in ancestors]
    return claims.find(spool, client, chain, folders, thread, by_folder=client == "cursor")


def test_a_hook_belongs_to_the_nearest_client_above_it_and_never_to_a_neighbour(spool, open_window):
    first, second = open_window(10), open_window(20)
    assert (first.agent, second.agent) == ("gemini-shop", "gemini-shop-2")
    assert find(spool, (21, "bash"), (20, "gemini"), (10, "gemini")) == "gemini-shop-2"
    assert find(spool, (30, "gemini"), (10, "gemini"), folders=["/srv/shop"]) is None
    assert find(spool, (10, "gemini"), client="claude-code") is None
    first.close()
    assert find(spool, (10, "gemini")) is None


def test_cursor_windows_are_told_apart_by_folder(spool, open_window):
    open_window(10, "cursor")
    assert find(spool, (99, "helper"), client="cursor") == "cursor-shop"
    open_window(20, "cursor", "/srv/blog")
    assert find(spool, (99, "helper"), client="cursor", folders=["/srv/blog"]) == "cursor-blog"
    assert find(spool, (99, "helper"), client="cursor", folders=["/srv/other"]) is None


def test_a_restarted_server_keeps_its_name_though_a_lower_one_is_free(open_window):
    for session in (open_window(10), open_window(20)):
        session.close()
    assert open_window(20).agent == "gemini-shop-2"
    assert open_window(30).agent == "gemini-shop"


def test_a_thread_keeps_its_name_until_another_needs_it(spool, clock, open_window):
    open_window(10, "codex", thread="one").close()
    assert open_window(10, "codex", thread="two").agent == "codex-shop-2"
    assert open_window(10, "codex", thread="two").agent == "codex-shop-2"
    clock.advance(60)
    assert find(spool, client="codex", thread="one") == "codex-shop"
    assert open_window(10, "codex", thread="three").agent == "codex-shop"
    assert find(spool, (10, "codex"), client="codex", thread="one") is None


@pytest.mark.parametrize("threads", [("one", ""), ("", "one")])
def test_a_server_that_is_not_told_its_thread_still_agrees_with_the_hooks(spool, open_window, threads):
    open_window(20, "codex", thread="another")
    assert [open_window(10, "codex", thread=thread).agent for thread in threads] == ["codex-shop-2"] * 2
    assert find(spool, client="codex", thread="one") == "codex-shop-2"


def test_a_new_window_is_told_of_mail_that_the_last_one_ignored(spool, mail, open_window):
    old = open_window(10)
    mail(to=old.agent)
    assert waking.claim(spool, old.agent, "stop")
    old.close()
    assert waking.claim(spool, open_window(20).agent, "idle").count == 1
