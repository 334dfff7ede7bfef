"""The fault run's checks of pools, cancels and delays, on logs that are written here."""

import pytest

from faults.job_checker import EARLY, JOB_LOST, MISCOUNTED, WRONGLY_CANCELLED, Jobs


def event(node, name, at, **facts):
    return node, {"event": name, "at": at, "serial": 1, **facts}


def planned(delay=0, to="pool:work"):
    return event("laptop", "planning", 0, to=to, delay=delay)


def stands(at, status, holder=None, cancel=None):
    return event("laptop", "stands", at, seen=[status, holder and f"taker@{holder}", cancel])


def took(at, node="desk"):
    return event(node, "took", at, serials=[1])


def acked(at, node="desk"):
    return [event(node, "finishing", at), event(node, "finished", at + 0.01)]


TASK, CANCEL = planned(), event("laptop", "cancelling", 2)
DONE = [*acked(10), stands(11, "acked", "desk")]
BOTH_ACK = [TASK, took(1), took(6, "hub"), *acked(9, "hub"), *DONE]

LAWFUL = {
    "acked": [TASK, took(1), *DONE],
    "two acks, of which one counts": BOTH_ACK,
    "out of attempts": [TASK, took(1), took(2, "hub"), took(3), stands(4, "failed")],
    "an attempt that a kill hid": [TASK, took(1), took(2), event("desk", "taking", 3), stands(9, "failed")],
    "cancelled unread": [TASK, CANCEL, stands(2.1, "queued", cancel="requested"), stands(3, "cancelled")],
    "its reader is told": [TASK, took(1), CANCEL, stands(6, "failed", cancel="reader_told")],
    "on time": [planned(5, "taker@desk"), took(5), *acked(6), stands(7, "acked")],
}

BROKEN = {
    "stays queued": (JOB_LOST, [TASK, stands(1, "queued")]),
    "never followed": (JOB_LOST, [TASK]),
    "expired": (JOB_LOST, [TASK, stands(1, "expired")]),
    "failed too soon": (JOB_LOST, [TASK, took(1), took(2), stands(3, "failed")]),
    "a cancel without an answer": (JOB_LOST, [TASK, took(1), CANCEL, stands(3, "failed", cancel="requested")]),
    "a reader that never was": (JOB_LOST, [TASK, CANCEL, stands(3, "failed", cancel="reader_told")]),
    "another's ack": (MISCOUNTED, [TASK, took(1), *acked(2), stands(3, "acked", "hub")]),
    "acked too soon": (MISCOUNTED, [TASK, took(1), stands(2, "acked", "desk"), *DONE]),
    "two acks count": (MISCOUNTED, [*BOTH_ACK, stands(12, "acked", "hub")]),
    "an ack never counts": (MISCOUNTED, [TASK, took(1), took(2), took(3), *acked(4), stands(9, "failed")]),
    "read before": (WRONGLY_CANCELLED, [TASK, took(1), CANCEL, stands(3, "cancelled")]),
    "read after": (WRONGLY_CANCELLED, [TASK, CANCEL, stands(3, "cancelled"), took(4), *DONE]),
    "unasked": (WRONGLY_CANCELLED, [TASK, stands(1, "cancelled")]),
    "early": (EARLY, [planned(5), took(4.9), *DONE]),
}


def judge(entries):
    jobs = Jobs()
    for node in {node for node, _ in entries}:
        jobs.add(node, [entry for where, entry in entries if where == node])
    return [kind for kind, _ in jobs.findings()]


@pytest.mark.parametrize("name", LAWFUL)
def test_what_is_lawful_passes(name):
    assert judge(LAWFUL[name]) == []


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_guarantee_is_named(name):
    kind, entries = BROKEN[name]
    assert judge(entries) == [kind]
