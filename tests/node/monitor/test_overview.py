import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import dead_letters, inbox, retention, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import change_scan, listings, previews
from agent_comm.node.monitor.listings import MAX_LISTED
from agent_comm.node.monitor.overview import Overview
from agent_comm.node.monitor.store import BLOCK
from support import refused


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(change_scan, "PAUSE_FACTOR", 0)


def test_new_mail_is_listed_at_once_while_the_counting_pauses(spool, monkeypatch):
    monkeypatch.setattr(change_scan, "PAUSE_FACTOR", 1e9)
    monkeypatch.setattr(change_scan, "MAX_PAUSE_SECONDS", 1e9)
    overview = Overview(spool)
    overview.look()
    send.send(spool, "ana", Draft("ana", "news"))
    view = overview.look()
    assert (view["conversations"][0]["body"], view["totals"]["waiting"]) == ("news", 0)


def test_the_running_counts_stay_those_of_a_full_count(spool, clock):
    registry.register(spool, "bob")
    overview = Overview(spool)

    def totals():
        view, counted = overview.look(), status.spool_stats(spool)["deliveries"]
        assert view == Overview(spool).look()
        found = tuple(view["totals"][kind] for kind in ("waiting", "leased", "failed"))
        assert found == (counted["queued"], counted["leased"], counted["expired"])
        failed = [d["message_id"] for d in dead_letters.failed(spool)["deliveries"]]
        assert [message["id"] for message in view["failed"]] == failed[:MAX_LISTED]
        return found

    assert totals() == (0, 0, 0)
    send.send_many(spool, "ana", [Draft("bob", "brief", ttl_hours=1)] * 60)
    send.send_many(spool, "ana", [Draft("bob", "lasting", ttl_hours=99)] * BLOCK)
    assert totals() == (1084, 0, 0)
    leased = inbox.poll(spool, "bob", 3)
    assert totals() == (1081, 3, 0)
    inbox.ack(spool, "bob", [message.id for message in leased])
    assert totals() == (1081, 0, 0)
    clock.advance(7200)
    status.spool_stats(spool)
    # Each expiry leaves a notice for ana.
    assert totals() == (1081, 0, 57)
    retention.cleanup(spool)
    assert totals() == (1081, 0, 0)
    assert [(queue["name"], queue["waiting"]) for queue in overview.look()["queues"]] == [("bob", 1024), ("ana", 57)]


def test_traffic_is_told_apart_by_its_direction_and_leaves_each_plot_in_time(network):
    laptop, desk = network.mesh("laptop", "desk")
    overview = Overview(laptop.spool)
    for _ in range(3):
        laptop.send("ana", "bob@desk")
    for _ in range(2):
        desk.send("bob", "ana@laptop")
    laptop.send("ana", "ana")
    assert overview.look()["totals"]["transit"] == 3

    def plots():
        return [[sum(plot[way]) for way in ("out", "in", "local")] for plot in overview.look()["traffic"]]

    network.settle()
    assert plots() == [[3, 2, 1]] * 3
    assert {"name": "desk", "inbox": False, "unread": 3} in overview.look()["queues"]
    network.settle(rounds=1, seconds=600)
    assert plots() == [[0, 0, 0], [3, 2, 1], [3, 2, 1]]


def test_a_long_conversation_is_read_in_pages_that_leave_nothing_out(spool):
    drafts = [Draft("ana", f"{n}", subject=None if n else "First", conversation_id="c") for n in range(70)]
    send.send_many(spool, "ana", drafts)
    (listed,) = Overview(spool).look()["conversations"]
    assert (listed["subject"], listed["body"], listed["count"]) == ("First", "69", 70)
    pages = [previews.page(spool, "c")]
    while pages[0]["earlier"]:
        pages.insert(0, previews.page(spool, "c", pages[0]["earlier"]))
    assert [message["body"] for page in pages for message in page["messages"]] == [draft.body for draft in drafts]
    assert [page["later"] for page in pages] == [*(page["messages"][0]["id"] for page in pages[1:]), None]


def test_a_conversation_is_read_onward_from_any_of_its_messages(spool):
    sent = send.send_many(spool, "ana", [Draft("ana", f"{n}", conversation_id="c") for n in range(70)])
    for start in (0, 3, 4, 69):
        page = previews.page(spool, "c", at=sent[start].id)
        assert page["earlier"] == (sent[0].id if start == 4 else sent[65].id if start == 69 else None)
        read = [message["body"] for message in page["messages"]]
        while page["later"]:
            page = previews.page(spool, "c", at=page["later"])
            read += [message["body"] for message in page["messages"]]
        assert list(dict.fromkeys(read)) == [f"{n}" for n in range(max(start - 3, 0), 70)]
    with refused("invalid_input", "not in this conversation"):
        previews.page(spool, "c", at=send.send(spool, "ana", Draft("ana", "elsewhere")).id)


def test_paging_lists_each_conversation_once_however_chatty_another_is(spool, monkeypatch):
    monkeypatch.setattr(listings, "_RECENT_MESSAGES", 40)
    monkeypatch.setattr(listings, "_OLDER_MESSAGES", 80)
    names = ["chatty", *(f"c{n}" for n in range(120)), *["chatty"] * 150, "c7"]
    send.send_many(spool, "ana", [Draft("ana", "x", conversation_id=name) for name in names])
    pages = [Overview(spool).look()]
    while pages[-1]["older"]:
        pages.append(listings.older(spool, pages[-1]["older"]))
    assert [row["conversation_id"] for page in pages for row in page["conversations"]] == [*dict.fromkeys(names[::-1])]
    assert max(len(page["conversations"]) for page in pages) == MAX_LISTED


def test_urgent_mail_that_is_crowded_out_of_the_pinned_still_marks_its_queue(spool):
    for name in ("bob", "eve", "sink"):
        registry.register(spool, name)
    send.send(spool, "ana", Draft("eve", "first", priority="urgent"))
    for number in range(MAX_LISTED):
        send.send(spool, f"caller{number}", Draft("bob", "later", priority="urgent"))
    send.send_many(spool, "ana", [Draft("sink", "chatter")] * 60)
    overview = Overview(spool)
    view = overview.look()
    assert [row["body"] for row in view["conversations"]] == ["later"] * MAX_LISTED + ["chatter"] * MAX_LISTED
    assert [(q["name"], "urgent" in q) for q in view["queues"]] == [("bob", True), ("eve", True), ("sink", False)]
    assert [row["body"] for row in overview.queue(None, MAX_LISTED)["mail"][:2]] == ["first", "chatter"]


def test_the_queue_for_another_node_lists_what_is_open_there(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.send("ana", "bob@desk")
    network.settle()
    laptop.send("ana", "bob@desk")
    laptop.send("ana", "ana")
    found = Overview(laptop.spool).queue("@desk")
    assert ([row["delivery"]["status"] for row in found["mail"]], found["count"]) == (["queued", "outbound"], 2)
    assert Overview(desk.spool).queue("@laptop")["mail"] == []
