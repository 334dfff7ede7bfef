"""Following another node's mail by a cursor, and putting several nodes' mail together."""

from agent_comm.node.supervision import following, merging, views, wire
from agent_comm.node.supervision.wire import Request
from support.supervision import ask


class Watcher:
    def __init__(self, reader, owner, **options):
        self.reader, self.owner, self.options = reader, owner, options
        self.cursor, self.since = None, reader.spool.clock()

    def look(self):
        request = Request("tail", cursor=self.cursor, **self.options)
        self.news = ask(self.reader, self.owner, request, wire.News, None if self.cursor else self.since)
        self.cursor = self.news.cursor
        return [mail.body for mail in self.news.messages]


def test_a_watch_starts_when_it_began_however_wrong_the_other_clock_is_and_however_late_it_is_heard(network, devices):
    desk, laptop = devices
    desk.skew = 86_400
    desk.send("bob", "cy", "before")
    network.clock.advance(5)
    watcher = Watcher(laptop, desk)
    network.clock.advance(5)
    desk.send("bob", "cy", "while it was out of reach")
    network.clock.advance(3600)
    assert watcher.look() == ["while it was out of reach"]
    assert watcher.look() == []


def test_a_watch_that_claims_any_age_starts_at_the_first_message(devices):
    desk, laptop = devices
    desk.send("bob", "cy", "first")
    assert [mail.body for mail in ask(laptop, desk, Request("tail", age=2.0**52), wire.News).messages] == ["first"]


def test_a_backlog_comes_once_and_in_order_across_restarts(network, devices, monkeypatch):
    desk, laptop = devices
    monkeypatch.setattr(views, "_MAX_MESSAGES", 2)
    watcher = Watcher(laptop, desk)
    assert watcher.look() == []
    desk.stop()
    for body in "abcde":
        desk.send("bob", "*", body)
    desk.start()
    network.settle(2)
    pages = []
    for _ in range(4):
        pages.append(("".join(watcher.look()), watcher.news.more))
        desk.reset_protocol()
    assert pages == [("ab", True), ("cd", True), ("e", False), ("", False)]


def test_a_watch_goes_on_after_the_node_is_restored_to_fewer_deliveries(network, devices):
    desk, laptop = devices
    desk.send("bob", "cy", "in the backup")
    network.clock.advance(1)
    watcher = Watcher(laptop, desk)
    network.clock.advance(1)
    lost = [desk.send("bob", "cy", body) for body in ("one", "two")]
    assert watcher.look() == ["one", "two"]
    with desk.spool.write() as tx:
        for id in lost:
            tx.execute("DELETE FROM deliveries WHERE message = (SELECT seq FROM messages WHERE id = ?)", id)
        tx.set_meta("epoch", "restored")
    desk.send("bob", "cy", "after the restore")
    assert watcher.look() == ["after the restore"]


def test_an_agent_of_any_node_narrows_mail_and_statuses(network, devices):
    desk, laptop = devices
    of_cy = Watcher(laptop, desk, agent=(desk.id, "cy"), statuses=True)
    of_ana = Watcher(laptop, desk, agent=(laptop.id, "ana"))
    of_cy.look()
    id = desk.send("bob", "cy", "for cy")
    desk.send("bob", "ana", "for ana")
    desk.poll("cy")
    desk.ack("cy", id)
    changes, bodies = [], []
    while not changes:
        bodies += of_cy.look()
        changes += [(each.sender, each.recipient_agent_id, each.status) for each in of_cy.news.statuses]
    assert (bodies, changes, of_ana.look()) == (["for cy"], [("bob@desk", "cy@desk", "acked")], ["for ana"])


def test_status_changes_beyond_the_journal_are_counted(devices, monkeypatch):
    desk, laptop = devices
    monkeypatch.setattr(following, "_MAX_STATUSES", 2)
    watcher = Watcher(laptop, desk, statuses=True)
    watcher.look()
    for body in "abcde":
        desk.send("bob", "cy", body)
    desk.poll("cy")
    while not watcher.news.statuses:
        watcher.look()
    assert (len(watcher.news.statuses), watcher.news.missed_statuses) == (2, 3)


def hit(id, sender, body="text"):
    return {"id": id, "from": sender, "subject": None, "body": body}


def test_hits_are_ordered_by_age_and_only_true_copies_are_merged():
    own = merging.Hits("laptop", [(5, hit("a", "ana")), (50, hit("b", "ana")), (60, hit("z", "ana"))])
    other = merging.Hits(
        "desk", [(1, hit("c", "bob@desk")), (4, hit("a", "ana@laptop")), (9, hit("b", "ana@laptop", "lie"))]
    )
    merged = [(each["id"], each["node"], each.get("also_on")) for each in merging.newest_first([own, other], 4)]
    assert merged == [("c", "desk", None), ("a", "laptop", ["desk"]), ("b", "desk", None), ("b", "laptop", None)]


def test_a_watch_shows_a_copy_once_but_no_node_can_hide_anothers_mail():
    seen = merging.Seen()
    offered = [(hit("a", "ana@laptop", "lie"), "desk"), (hit("a", "ana"), "laptop"), (hit("a", "ana@laptop"), "pi")]
    assert [seen.is_new_message(*each) for each in offered] == [True, True, False]
    change = {"message_id": "a", "recipient_agent_id": "bob@desk", "status": "failed", "attempt": 1}
    assert [seen.is_new_status(change, node) for node in ("desk", "laptop", "desk")] == [True, False, True]
