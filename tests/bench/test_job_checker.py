"""The fault run's checks of pools, cancels and delays, on logs that are written here."""

import pytest

from faults.jobs import checker
from faults.jobs.checker import EARLY, JOB_LOST, MISCOUNTED, WRONGLY_CANCELLED, Jobs
from support.fault_logs import judged, restore


def event(node, name, at, **facts):
    return node, {"event": name, "at": at, "serial": 1, **facts}


def planned(delay=0, to="pool:work"):
    return [event("laptop", "planning", 0, to=to, delay=delay), event("laptop", "planned", 0.1, id="m")]


def stands(at, status, holder=None, cancel=None):
    return event("laptop", "stands", at, seen=[status, holder and f"taker@{holder}", cancel])


def took(at, node="desk"):
    return event(node, "took", at, serials=[1])


def acked(at, node="desk"):
    return [event(node, "finishing", at), event(node, "finished", at + 0.01)]


TASK, CANCEL = planned(), event("laptop", "cancelling", 2)
DONE = [*acked(10), stands(11, "acked", "desk")]
BOTH_ACK = [*TASK, took(1), took(6, "hub"), *acked(9, "hub"), *DONE]

LAWFUL = {
    "acked": [*TASK, took(1), *DONE],
    "two acks, of which one counts": BOTH_ACK,
    "out of attempts": [*TASK, took(1), took(2, "hub"), took(3), stands(4, "failed")],
    "an attempt that a kill hid": [*TASK, took(1), took(2), event("desk", "taking", 3), stands(9, "failed")],
    "cancelled unread": [*TASK, CANCEL, stands(2.1, "queued", cancel="requested"), stands(3, "cancelled")],
    "its reader is told": [*TASK, took(1), CANCEL, stands(6, "failed", cancel="reader_told")],
    "on time": [*planned(5, "taker@desk"), took(5), *acked(6), stands(7, "acked")],
}

BROKEN = {
    "stays queued": (JOB_LOST, [*TASK, stands(1, "queued")]),
    "never followed": (JOB_LOST, [*TASK]),
    "expired": (JOB_LOST, [*TASK, stands(1, "expired")]),
    "failed too soon": (JOB_LOST, [*TASK, took(1), took(2), stands(3, "failed")]),
    "a cancel without an answer": (JOB_LOST, [*TASK, took(1), CANCEL, stands(3, "failed", cancel="requested")]),
    "a reader that never was": (JOB_LOST, [*TASK, CANCEL, stands(3, "failed", cancel="reader_told")]),
    "another's ack": (MISCOUNTED, [*TASK, took(1), *acked(2), stands(3, "acked", "hub")]),
    "acked too soon": (MISCOUNTED, [*TASK, took(1), stands(2, "acked", "desk"), *DONE]),
    "two acks count": (MISCOUNTED, [*BOTH_ACK, stands(12, "acked", "hub")]),
    "an ack never counts": (MISCOUNTED, [*TASK, took(1), took(2), took(3), *acked(4), stands(9, "failed")]),
    "an ack never counts, long before a restore": (
        MISCOUNTED,
        [*TASK, took(1), took(2), took(3), *acked(4), stands(9, "failed"), restore("laptop", 500, 505)],
    ),
    "uncertain as a node without takers was restored": (
        JOB_LOST,
        [*TASK, CANCEL, restore("relic", 1, 3), stands(4, "failed", cancel="uncertain")],
    ),
    "read before": (WRONGLY_CANCELLED, [*TASK, took(1), CANCEL, stands(3, "cancelled")]),
    "read after": (WRONGLY_CANCELLED, [*TASK, CANCEL, stands(3, "cancelled"), took(4), *DONE]),
    "unasked": (WRONGLY_CANCELLED, [*TASK, stands(1, "cancelled")]),
    "early": (EARLY, [*planned(5), took(4.9), *DONE]),
    "forgotten from before the backup": (JOB_LOST, [*TASK, restore("laptop", 1, 2), stands(3, "not found")]),
    "uncertain as another node was restored": (
        JOB_LOST,
        [*planned(to="taker@desk"), CANCEL, restore("hub", 1, 3), stands(4, "failed", cancel="uncertain")],
    ),
    "cancelled for good, though a restored node offered it": (
        WRONGLY_CANCELLED,
        [*TASK, CANCEL, stands(3, "cancelled"), restore("desk", 1, 4), took(5)],
    ),
}

ALLOWED = {
    checker.FORGOTTEN: [*TASK, restore("laptop", -1, 2), stands(3, "not found")],
    checker.UNACKED: [*TASK, took(1), *acked(2), restore("desk", 0, 3), took(4), took(5), stands(9, "failed")],
    checker.UNCERTAIN: [*TASK, CANCEL, restore("desk", 1, 3), stands(4, "failed", cancel="uncertain")],
    checker.UNCANCELLED: [*TASK, CANCEL, stands(3, "cancelled"), restore("desk", 1, 4), took(5), *DONE],
}


@pytest.mark.parametrize("name", LAWFUL)
def test_what_is_lawful_passes(name):
    assert judged(Jobs, LAWFUL[name]) == ([], set())


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_guarantee_is_named(name):
    kind, entries = BROKEN[name]
    assert judged(Jobs, entries)[0] == [kind]


def test_a_cancel_may_be_uncertain_only_until_its_planner_has_heard_of_an_earlier_restore():
    entries = [restore("desk", -9, -8), *planned(to="taker@desk"), CANCEL, stands(4, "failed", cancel="uncertain")]
    assert judged(Jobs, entries) == ([], {checker.UNCERTAIN})
    earlier = [*planned(to="taker@desk"), stands(1, "queued"), took(2), *acked(3), stands(4, "acked")]
    moved = [(node, e | {"at": e["at"] - 7, "serial": 2, "serials": [2]}) for node, e in earlier]
    assert judged(Jobs, [*moved, *entries])[0] == [JOB_LOST]


@pytest.mark.parametrize("allowance", ALLOWED)
def test_what_a_restore_may_do_is_counted_and_is_a_fault_without_one(allowance):
    assert judged(Jobs, ALLOWED[allowance]) == ([], {allowance})
    assert judged(Jobs, [(node, entry) for node, entry in ALLOWED[allowance] if node != "run"])[0]
