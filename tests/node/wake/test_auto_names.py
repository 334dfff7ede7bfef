import contextlib
import sqlite3

import pytest

from agent_comm.node.agents import registry, rename
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import earlier_sessions, inbox, retention
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import admin
from agent_comm.node.settings import DAY
from agent_comm.node.spool import migrations
from agent_comm.node.wake import auto_names, policy
from agent_comm.node.wake.auto_names import Process, Window


@pytest.fixture
def open_window(spool):
    with contextlib.ExitStack() as stack:

        def claim(pid, client="gemini", folder="/srv/shop", thread="", started_at=0):
            window = Window(client, folder, Process(pid, client, started_at), thread)
            return stack.enter_context(contextlib.closing(auto_names.claim(spool, window)))

        yield claim


def start(spool, pid, thread, client="gemini", folder="/srv/shop"):
    """As a `start` hook does."""
    process = Process(pid, client)
    return auto_names.introduce(spool, Window(client, folder, process, thread), [process])


def send(spool, sender, to, body="hello", **fields):
    return mail_send.send(spool, sender, Draft(to, body, **fields)).id


def registered(spool):
    return {agent["agent_id"]: agent for agent in registry.list_agents(spool)["agents"]}


def find(spool, *ancestors, client="gemini", folders=(), thread=""):
    chain = [Process(*ancestor) for ancestor in ancestors]
    return auto_names.find(spool, client, chain, folders, thread, by_folder=client == "cursor")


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
    assert start(spool, 10, "one", "codex") == "codex-shop"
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


def test_a_new_window_is_told_of_mail_that_the_last_one_ignored(spool, open_window):
    old = open_window(10)
    send(spool, "ana", old.agent)
    assert policy.claim(spool, old.agent, "stop")
    old.close()
    assert policy.claim(spool, open_window(20).agent, "idle").count == 1


@pytest.fixture(params=["server first", "hook first", "server knows the thread"])
def conversation(request, spool, open_window):
    """Opens a window in each of the orders that clients have, and gives its server's session."""

    def open(pid, thread, folder="/srv/shop"):
        if request.param == "hook first":
            start(spool, pid, thread, folder=folder)
        session = open_window(pid, folder=folder, thread=thread * (request.param == "server knows the thread"))
        name = start(spool, pid, thread, folder=folder)
        if name != session.agent:
            # The server follows its window.
            session.close()
            session = open_window(pid, folder=folder)
        assert session.agent == name
        return session

    return open


def test_a_resumed_conversation_gets_its_name_and_details_back_though_another_had_the_name_since(spool, conversation):
    first, second = conversation(10, "one"), conversation(20, "two")
    registry.register(spool, second.agent, "review", metadata={"task": "tables"})
    second.close()
    between = conversation(30, "three")
    assert between.agent == "gemini-shop-2"
    assert (registered(spool)[between.agent]["capabilities"], registered(spool)[between.agent]["metadata"]) == ([], {})
    for session in (first, between):
        session.close()
    assert conversation(40, "two").agent == "gemini-shop-2"
    assert registered(spool)["gemini-shop-2"]["capabilities"] == ["review"]
    assert conversation(50, "four").agent == "gemini-shop"


def test_a_conversation_that_is_resumed_while_its_name_is_in_use_gets_another(spool, conversation):
    conversation(10, "one")
    assert conversation(20, "one").agent == "gemini-shop-2"
    assert [find(spool, (pid, "gemini"), thread="one") for pid in (10, 20)] == ["gemini-shop", "gemini-shop-2"]


def test_a_name_stays_with_its_folder_whatever_is_opened_or_resumed_elsewhere(conversation):
    conversation(10, "one", "/ours/shop").close()
    for pid, thread in ((20, "two"), (30, "one")):
        with contextlib.closing(conversation(pid, thread, "/theirs/shop")) as elsewhere:
            assert elsewhere.agent == "gemini-shop-2"
    assert conversation(40, "three", "/ours/shop").agent == "gemini-shop"


def test_a_chosen_name_passes_only_to_its_conversation(spool, conversation):
    conversation(10, "earlier").close()
    with contextlib.closing(conversation(20, "chooser")) as chooser:
        rename.rename(spool, chooser.agent, "reviewer")
    for pid, thread in ((30, "new"), (40, "earlier")):
        with contextlib.closing(conversation(pid, thread)) as other:
            assert other.agent == "gemini-shop-2"
    assert conversation(50, "chooser").agent == "gemini-shop"


def test_a_process_that_inherits_a_number_does_not_inherit_the_name(spool, clock, open_window):
    with contextlib.closing(open_window(10)) as old:
        rename.rename(spool, old.agent, "reviewer")
    clock.advance(100)
    assert open_window(10, started_at=clock()).agent == "gemini-shop-2"


def test_clearing_keeps_the_windows_name_and_details_and_hands_back_what_it_had_polled(spool, conversation):
    name = conversation(10, "one").agent
    registry.register(spool, name, "review")
    send(spool, "ana", name)
    policy.claim(spool, name, "stop")
    inbox.poll(spool, name)
    assert start(spool, 10, "one") == name
    assert policy.claim(spool, name, "idle") is None
    assert start(spool, 10, "cleared") == name
    assert registered(spool)[name]["capabilities"] == ["review"]
    assert policy.claim(spool, name, "idle").count == 1


def test_a_reply_is_marked_and_quotes_its_question_only_for_another_conversation(spool, conversation):
    registry.register(spool, "ana")

    def reply_as_read(question):
        send(spool, "ana", "gemini-shop", "Yes", reply_to=question)
        (message,) = inbox.poll(spool, "gemini-shop")
        inbox.ack(spool, "gemini-shop", [message.id])
        return {key: value for key, value in message.to_dict().items() if key in ("earlier_session", "question")}

    with contextlib.closing(conversation(10, "one")):
        first = send(spool, "gemini-shop", "ana", "Drop it?")
        assert reply_as_read(first) == {}
    with contextlib.closing(conversation(20, "two")):
        second = send(spool, "gemini-shop", "ana", "é" * 9000)
        assert reply_as_read(first) == {"earlier_session": True, "question": "Drop it?"}
        assert reply_as_read(second) == {}
        assert reply_as_read(send(spool, "eve", "ana", "Not for the window")) == {}
    conversation(30, "one")
    assert reply_as_read(first) == {}
    assert reply_as_read(second)["question"] == "é" * (earlier_sessions.MAX_QUOTED_CHARACTERS - 1) + "…"


def test_the_history_of_a_name_is_bounded(spool, open_window, monkeypatch):
    monkeypatch.setattr(auto_names, "MAX_CONVERSATIONS", 3)
    open_window(10)
    for number in range(6):
        start(spool, 10, f"thread-{number}")
    with spool.read() as db:
        assert [row[0] for row in db.rows("SELECT thread FROM window_history")] == ["thread-3", "thread-4", "thread-5"]


def test_names_that_are_long_gone_are_unlisted_unless_they_have_mail_or_were_chosen(spool, clock, open_window):
    registry.register(spool, "ana")
    gone, with_mail, chosen, live = (open_window(pid) for pid in (10, 20, 30, 40))
    send(spool, "ana", with_mail.agent, ttl_hours=24 * 365)
    rename.rename(spool, chosen.agent, "reviewer")
    for session in (gone, with_mail, chosen):
        session.close()

    def after(days):
        clock.advance(days * DAY)
        retention.step_when_idle(spool)
        return set(registered(spool))

    kept = {"ana", with_mail.agent, "reviewer", live.agent}
    assert after(6) == kept | {gone.agent}
    assert after(2) == kept
    with contextlib.closing(open_window(50, folder="/theirs/shop")) as elsewhere:
        assert elsewhere.agent == "gemini-shop-5"
    after(8)
    assert after(91) == kept
    assert open_window(60, folder="/another/shop").agent == gone.agent


def test_a_headless_run_has_a_name_of_its_own_that_goes_when_it_has_ended(spool, clock, open_window):
    runs = [Window("codex", "/srv/" + "é" * 100, Process(10, "codex"), thread) for thread in ("one", "one", "", "")]
    names = [auto_names.headless_name(run) for run in runs]
    assert [names.count(name) for name in names] == [2, 2, 1, 1]
    with contextlib.closing(auto_names.claim_headless(spool, runs[0], names[0])):
        retention.step_when_idle(spool)
        assert registered(spool)[names[0]]["status"] == "active"
        assert find(spool, (10, "codex"), client="codex", thread="one") is None
    clock.advance(61)
    retention.step_when_idle(spool)
    assert registered(spool) == {}


def test_a_window_is_offline_until_its_server_has_started(spool, open_window):
    send(spool, start(spool, 10, "one"), "gemini-shop")
    assert registered(spool)["gemini-shop"]["status"] == "offline"
    open_window(10)
    assert registered(spool)["gemini-shop"]["status"] == "active"


@pytest.mark.parametrize(
    ("name", "failed", "woken"), [("gemini-shop", True, True), ("gemini-shop", False, False), ("shared", True, False)]
)
def test_only_a_failed_turn_under_its_own_name_gives_up_what_was_polled(spool, open_window, name, failed, woken):
    open_window(10)
    registry.register(spool, name)
    id = send(spool, "ana", name)
    policy.claim(spool, name, "idle")
    inbox.poll(spool, name)
    with spool.write() as tx:
        policy.cut_off(tx, name, failed=failed)
    assert bool(policy.claim(spool, name, "idle")) is woken
    inbox.ack(spool, name, [id])


@pytest.mark.parametrize("folder", ["/srv/shop", "/theirs/shop"])
def test_a_window_that_was_started_from_another_does_not_take_its_name(spool, open_window, folder):
    open_window(10, thread="outer")
    inner = Window("gemini", folder, Process(20, "node"), "inner")
    assert auto_names.introduce(spool, inner, [inner.process, Process(10, "gemini")]) == "gemini-shop-2"


def test_a_codex_thread_that_is_resumed_in_another_folder_leaves_the_first_folders_name(spool, clock):
    assert start(spool, 10, "one", "codex", "/ours/shop") == "codex-shop"
    assert start(spool, 10, "one", "codex", "/theirs/shop") == "codex-shop-2"
    assert find(spool, client="codex", thread="one") == "codex-shop-2"
    assert start(spool, 10, "two", "codex", "/ours/shop") == "codex-shop"


def test_the_windows_and_wakes_of_a_spool_of_format_9_still_count(tmp_path, clock, monkeypatch):
    home = Home(tmp_path)
    with monkeypatch.context() as older, contextlib.closing(sqlite3.connect(home.spool)) as db, db:
        older.setattr(migrations, "_FILES", migrations._FILES[:9])
        older.setattr(migrations, "VERSION", 9)
        migrations.apply(db, 0)
        db.execute("INSERT INTO windows VALUES ('codex-shop-2', 'codex', 'one', 10, 'codex', '/ours/shop', 0)")
        db.execute("INSERT INTO windows VALUES ('codex-shop', 'codex', '', 11, 'codex', '/ours/shop', 0)")
        db.executemany("INSERT INTO wakes VALUES (NULL, ?, ?, 1000, ?)", [("bob", 1, clock()), ("eve", 0, clock())])
    with contextlib.closing(open_spool(home, clock)) as spool:
        assert start(spool, 20, "two", "codex", "/theirs/shop") == "codex-shop-3"
        assert start(spool, 20, "one", "codex", "/ours/shop") == "codex-shop-2"
        for name in ("bob", "eve"):
            registry.register(spool, name)
            send(spool, "ana", name)
        assert [policy.is_due(spool, name, "stop") for name in ("bob", "eve")] == [False, True]


def test_a_window_passes_over_a_persons_name(spool):
    admin.add(spool, "gemini-shop")
    assert start(spool, 1, "thread") == "gemini-shop-2"
