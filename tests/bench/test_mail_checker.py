"""The fault run's checks of mail, on logs that are written here: what is lawful passes, and each fault is named."""

import pytest

from faults.mail import checker
from faults.mail.checker import ALTERED, FALSE_STATUS, FILES, LOST, RETRY, TWICE, Mails
from support.fault_logs import event, judged, restore


def sending(at=0, ttl=1000, to="desk", files=0):
    return event("laptop", "sending", at, first=1, to=to, ttl=ttl, sums=[7], files=files, bytes=0)


def sent(at=0.1, id="m"):
    return "laptop", {"event": "sent", "at": at, "first": 1, "ids": [id]}


def status(at, *words):
    facts = {"since": at, "at": at + 0.01, "serials": [1] * len(words), "statuses": words}
    return "laptop", {"event": "statuses", **facts}


def polled(at, node="desk", offers=(), notices=()):
    facts = {"since": at, "at": at + 0.01, "lease": 4, "emptied": True, "offers": offers, "notices": notices}
    return node, {"event": "polled", **facts}


def offered(at, attempt=1, id="m", sum=7, node="desk", files=()):
    return polled(at, node, [[1, id, attempt, sum, *files]])


def notice(at, word, id="n"):
    return polled(at, "laptop", notices=[[id, "m", word]])


def nack(at, attempt):
    return "desk", {"event": "nacking", "at": at, "serial": 1, "attempt": attempt}


def acking(at):
    return "desk", {"event": "acking", "at": at, "serials": [1]}


def ack(at):
    return [acking(at), ("desk", {"event": "acked", "at": at + 0.01})]


def clock(at, node, error):
    return "run", {"event": "clock", "since": at, "at": at, "node": node, "error": error}


def restarted(at):
    return "desk", {"event": "reading", "at": at}


def retry(at, word, outcome="retried"):
    return [event("laptop", "retrying", at, serial=1, status=word), event("laptop", outcome, at + 0.01, serial=1)]


def kept(files):
    return event("desk", "kept", 30, serial=1, files=files)


SENT, HASTY = [sending(), sent()], [sending(ttl=3), sent()]
DONE = [*ack(20), status(21, "acked")]
THRICE = [offered(1), nack(1.5, 1), offered(2, 2), nack(2.5, 2), offered(3, 3), nack(3.5, 3)]
REFUSED = ("laptop", {"event": "refused", "at": 0.1, "first": 1})
WITH_FILES = [sending(files=5), sent()]
ACKED = [*SENT, offered(1), *ack(2), status(3, "acked")]
FAILED, FAILED_AT_20 = [*SENT, *THRICE, notice(4, "failed"), status(5, "failed")], status(20, "failed")
EXPIRED = [*HASTY, notice(4, "expired"), status(5, "expired")]
SENDER_FORGETS = [restore("laptop", 0, 2), status(3, "not found")]

LAWFUL = {
    "with files": [*WITH_FILES, offered(1, files=[5]), *DONE, kept(5)],
    "retried, and acked": [*FAILED, *retry(6, "failed"), status(6.5, "outbound"), offered(7, 4), *DONE],
    "retried, and expired again": [*EXPIRED, *retry(6, "expired"), notice(10, "expired", "o"), status(11, "expired")],
    "a restore that undid nothing": [*ACKED, restore("desk", 4, 5), restore("laptop", 6, 7), status(8, "acked")],
    "acked": [*SENT, status(0.2, "outbound"), status(0.3, "relayed"), status(0.5, "queued"), offered(1), *DONE],
    "a status that lags": [*SENT, offered(1), *ack(2), status(3, "outbound"), status(4, "queued"), status(5, "acked")],
    "acked between two readings of one line": [*SENT, offered(1), *ack(2), status(3, "outbound", "acked")],
    "queued between two readings of one line": [*SENT, status(0.5, "relayed", "queued"), offered(1), *DONE],
    "offered again after the lease": [*SENT, offered(1), offered(5.1, 2), *DONE],
    "offered again after a jump of the clock": [*SENT, offered(1), clock(1.5, "desk", 45), offered(2, 2), *DONE],
    "out of attempts": [*SENT, *THRICE, notice(4, "failed"), status(5, "failed")],
    "a late ack": [*SENT, *THRICE, notice(4, "failed"), status(5, "failed"), *DONE],
    "an attempt that a kill hid": [*SENT, *THRICE[:4], restarted(4), notice(9, "failed"), status(9, "failed")],
    "expired": [*HASTY, status(3.1, "unconfirmed"), notice(4, "unconfirmed"), status(5, "expired")],
    "expired by a hub's clock": [*SENT, clock(1, "hub", 7200), notice(4, "expired"), status(5, "expired")],
    "an ack that a kill cut short": [*SENT, offered(1), acking(2), restarted(3), status(4, "acked")],
    "a send that a kill cut short, and lost": [sending()],
    "a send that a kill cut short, and stored": [sending(), offered(1), *ack(2)],
    "a repeat with a key": [*SENT, sent(0.2), offered(1), *DONE],
    "refused": [sending(), REFUSED],
}

BROKEN = {
    "never arrives": (LOST, [*SENT, status(500, "outbound")]),
    "stays queued": (LOST, [*SENT, status(500, "queued")]),
    "stays unconfirmed": (LOST, [*HASTY, status(500, "unconfirmed")]),
    "forgotten by its sender": (LOST, [*SENT, status(1, "not found")]),
    "forgotten by its sender, and unread though its destination's backup had it": (
        LOST,
        [*SENT, status(1, "queued"), restore("laptop", -1, 2), restore("desk", 500, 505), status(600, "not found")],
    ),
    "a retry without effect, after a restore that kept the failure": (
        RETRY,
        [*FAILED, restore("desk", 50, 55), *retry(100, "failed"), status(120, "failed")],
    ),
    "never followed": (LOST, SENT),
    "acked by nobody": (LOST, [*SENT, status(1, "acked")]),
    "no notice": (LOST, [*SENT, *THRICE, status(5, "failed")]),
    "under two ids": (TWICE, [*SENT, offered(1), offered(9, 1, "other"), *DONE]),
    "a repeat with a key makes another": (TWICE, [*SENT, sent(0.2, "other"), offered(1), *DONE]),
    "attempt 1 twice": (TWICE, [*SENT, offered(1), offered(9), *DONE]),
    "offered after its ack": (TWICE, [*SENT, offered(1), *DONE, offered(30, 2)]),
    "offered while leased": (TWICE, [*SENT, offered(1), offered(2, 2), *DONE]),
    "while leased, a clock going back": (TWICE, [*SENT, offered(1), clock(1.5, "desk", -45), offered(2, 2), *DONE]),
    "while leased, after an older jump": (TWICE, [*SENT, clock(0.5, "desk", 45), offered(1), offered(2, 2), *DONE]),
    "a fourth attempt": (TWICE, [*SENT, *THRICE, offered(9, 4), *DONE]),
    "two notices": (TWICE, [*SENT, *THRICE, notice(4, "failed"), notice(4, "failed", "o"), status(5, "failed")]),
    "other content": (ALTERED, [*SENT, offered(1, sum=8), *DONE]),
    "another inbox": (ALTERED, [*SENT, offered(1, node="hub"), *DONE]),
    "nobody sent it": (ALTERED, [offered(1)]),
    "refused but stored": (FALSE_STATUS, [sending(), REFUSED, offered(1)]),
    "acked too soon": (FALSE_STATUS, [*SENT, offered(1), status(2, "acked"), *DONE]),
    "acked is not final": (FALSE_STATUS, [*SENT, offered(1), *DONE, status(22, "queued"), status(23, "acked")]),
    "back in transit": (FALSE_STATUS, [*SENT, offered(1), status(2, "queued"), status(3, "outbound"), *DONE]),
    "back in transit in one line": (FALSE_STATUS, [*SENT, offered(1), status(2, "queued", "outbound"), *DONE]),
    "unacked in one line": (FALSE_STATUS, [*SENT, offered(1), *ack(2), status(3, "acked", "queued", "acked")]),
    "queued before it arrived": (FALSE_STATUS, [*SENT, status(1, "queued"), polled(2), offered(3), *DONE]),
    "failed too soon": (FALSE_STATUS, [*SENT, *THRICE[:2], notice(4, "failed"), status(5, "failed"), restarted(9)]),
    "expired too soon": (FALSE_STATUS, [*SENT, notice(4, "expired"), status(5, "expired")]),
    "expired by a stranger's clock": (FALSE_STATUS, [*SENT, clock(1, "server", 7200), status(5, "expired")]),
    "unconfirmed too soon": (FALSE_STATUS, [*SENT, status(0.5, "unconfirmed"), offered(1), *DONE]),
    "a notice too soon": (FALSE_STATUS, [*SENT, notice(0.5, "unconfirmed"), offered(1), *DONE]),
    "expired but offered": (FALSE_STATUS, [*HASTY, status(4, "expired"), offered(5), *DONE]),
    "an ack never reported": (FALSE_STATUS, [*SENT, offered(1), *ack(2), status(500, "queued")]),
    "leased on another node": (FALSE_STATUS, [*SENT, offered(1), status(2, "leased"), *DONE]),
    "local mail in transit": (FALSE_STATUS, [sending(to="laptop"), sent(), status(1, "outbound")]),
    "other files": (FILES, [*WITH_FILES, offered(1, files=[4]), *DONE]),
    "without its files": (FILES, [*WITH_FILES, offered(1), *DONE]),
    "files that are gone at the end": (FILES, [*WITH_FILES, offered(1, files=[5]), *DONE, kept(-1)]),
    "relayed with no hub or NATS between": (FALSE_STATUS, [sending(to="hub"), sent(), status(1, "relayed")]),
    "a retry that gives no attempts": (RETRY, [*FAILED, *retry(6, "failed"), notice(7, "failed", "o"), FAILED_AT_20]),
    "a retry that gives no TTL": (
        RETRY,
        [*EXPIRED, *retry(6, "expired"), notice(7, "expired", "o"), status(7, "expired")],
    ),
    "no notice after a retry": (RETRY, [*EXPIRED, *retry(6, "expired"), status(20, "expired")]),
    "a seventh attempt after one retry": (TWICE, [*FAILED, *retry(6, "failed"), offered(7, 7), *DONE]),
    "offered after a retry that was refused": (
        FALSE_STATUS,
        [*FAILED, *retry(6, "failed", "not retried"), offered(7, 4)],
    ),
    "forgotten from before the backup": (LOST, [*SENT, restore("laptop", 0.5, 2), status(3, "not found")]),
    "forgotten before the restore": (LOST, [*SENT, status(1, "not found"), restore("laptop", 0, 2)]),
    "forgotten as another node was restored": (LOST, [*SENT, restore("desk", 0, 2), status(3, "not found")]),
    "forgotten after it had arrived, and unread": (LOST, [*SENT, status(1, "queued"), *SENDER_FORGETS]),
    "not sent again to a restored node": (LOST, [*SENT, restore("desk", 0, 2), status(500, "queued")]),
    "acked before the backup, and offered": (TWICE, [*ACKED, restore("desk", 4, 5), offered(6), *DONE]),
    "offered again as its sender was restored": (TWICE, [*ACKED, restore("laptop", 0.5, 5), offered(6), *DONE]),
    "attempts from before the backup are gone": (TWICE, [*SENT, *THRICE[:4], restore("desk", 4, 5), offered(6), *DONE]),
    "acked before the backup, and open": (
        FALSE_STATUS,
        [*ACKED, restore("laptop", 4, 5), status(6, "outbound"), *DONE],
    ),
    "acked, and open as its reader was restored": (
        FALSE_STATUS,
        [*ACKED, restore("desk", 0, 5), status(6, "outbound"), status(7, "acked")],
    ),
    "two notices from before the backup": (TWICE, [*FAILED, notice(6, "failed", "o"), restore("laptop", 7, 8)]),
}

ALLOWED = {
    checker.FORGOTTEN: [*SENT, *SENDER_FORGETS],
    checker.AGAIN: [*ACKED, restore("desk", 0.5, 5), offered(6), *DONE],
    checker.TAKEN_BACK: [*ACKED, restore("laptop", 0.5, 5), status(6, "outbound"), status(7, "acked")],
    checker.SENT_ANEW: [*SENT, status(1, "queued"), restore("desk", 0, 2), status(3, "outbound"), offered(4), *DONE],
    checker.UNACKED: [*HASTY, offered(1), *ack(2), restore("desk", 0.5, 5), notice(6, "expired"), status(7, "expired")],
    checker.RENOTICED: [*FAILED, restore("laptop", 3, 6), notice(7, "failed", "o"), FAILED_AT_20],
    checker.UNRETRIED: [*FAILED, *retry(7, "failed"), restore("laptop", 6, 8), FAILED_AT_20],
}


def kinds(entries):
    return judged(Mails, entries)[0]


@pytest.mark.parametrize("name", LAWFUL)
def test_what_is_lawful_passes(name):
    assert judged(Mails, LAWFUL[name]) == ([], set())


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_guarantee_is_named(name):
    kind, entries = BROKEN[name]
    assert kind in kinds(entries)


@pytest.mark.parametrize("allowance", ALLOWED)
def test_what_a_restore_may_do_is_counted_and_is_a_fault_without_one(allowance):
    assert judged(Mails, ALLOWED[allowance]) == ([], {allowance})
    assert kinds([(node, entry) for node, entry in ALLOWED[allowance] if node != "run"])


def test_statuses_count_in_the_order_of_reading_whichever_log_comes_first():
    assert kinds([*SENT, offered(1), *DONE, status(0.2, "outbound")]) == []


def test_a_copy_under_another_id_does_not_make_the_status_false():
    assert kinds([*FAILED, offered(6, 3, "copy")]) == [TWICE]
