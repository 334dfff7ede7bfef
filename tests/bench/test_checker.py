"""The fault run's checker, on logs that are written here: it passes what is lawful, and names each broken guarantee."""

import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import faults
from faults.checker import ALTERED, CRASHED, FALSE_STATUS, LOST, TWICE, Checker, damage
from faults.history import History


def sending(at=0, ttl=1000, to="desk"):
    return "laptop", {"event": "sending", "at": at, "first": 1, "to": to, "ttl": ttl, "sums": [7]}


def sent(at=0.1, id="m"):
    return "laptop", {"event": "sent", "at": at, "first": 1, "ids": [id]}


def status(at, *words):
    facts = {"since": at, "at": at + 0.01, "serials": [1] * len(words), "statuses": words}
    return "laptop", {"event": "statuses", **facts}


def polled(at, node="desk", offers=(), notices=()):
    facts = {"since": at, "at": at + 0.01, "lease": 4, "emptied": True, "offers": offers, "notices": notices}
    return node, {"event": "polled", **facts}


def offered(at, attempt=1, id="m", sum=7, node="desk"):
    return polled(at, node, [[1, id, attempt, sum]])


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


SENT, HASTY = [sending(), sent()], [sending(ttl=3), sent()]
DONE = [*ack(20), status(21, "acked")]
THRICE = [offered(1), nack(1.5, 1), offered(2, 2), nack(2.5, 2), offered(3, 3), nack(3.5, 3)]
REFUSED = ("laptop", {"event": "refused", "at": 0.1, "first": 1})

LAWFUL = {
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
    "a crash": (CRASHED, [("run", {"event": "crashed", "at": 1, "name": "hub-relay", "code": 1})]),
}


def judge(entries):
    history = History()
    for node in {node for node, _ in entries}:
        history.add(node, [entry for where, entry in entries if where == node])
    return list(Checker(history).findings())


@pytest.mark.parametrize("name", LAWFUL)
def test_what_is_lawful_passes(name):
    assert judge(LAWFUL[name]) == []


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_guarantee_is_named(name):
    kind, entries = BROKEN[name]
    assert kind in dict(judge(entries))


def test_statuses_count_in_the_order_of_reading_whichever_log_comes_first():
    assert judge([*SENT, offered(1), *DONE, status(0.2, "outbound")]) == []


def test_a_copy_under_another_id_does_not_make_the_status_false():
    assert list(dict(judge([*SENT, *THRICE, notice(4, "failed"), status(5, "failed"), offered(6, 3, "copy")]))) == [
        TWICE
    ]


def test_a_damaged_or_missing_spool_is_found(tmp_path):
    path = tmp_path / "coordination.db"
    assert damage(path)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE t (a); CREATE INDEX i ON t (a); INSERT INTO t VALUES ('mail');")
    assert damage(path) == []
    path.write_bytes(path.read_bytes().replace(b"mail", b"nail", 1))
    assert "missing from index" in damage(path)[0]


def test_the_checker_imports_nothing_of_the_product():
    code = "import sys, faults.checker; sys.exit(any(name.startswith('agent_comm') for name in sys.modules))"
    subprocess.run([sys.executable, "-c", code], cwd=Path(faults.__file__).parent.parent, check=True)
