"""The fault run's checks of spaces, handoffs and posts, on logs that are written here."""

import pytest

from faults.teams import checker
from faults.teams.checker import COMMAND_LOST, HISTORY, POSTS, TWO_OWNERS, Teams
from support.fault_logs import event, judged, restore

# A command's mark is also its time.
OFFER, ACCEPT, SUBMIT, APPROVE = CLOSED = [
    ["offer", "member@laptop", 1],
    ["accept", "member@desk", 2],
    ["submit", "member@desk", 4],
    ["approve", "member@laptop", 5],
]
CREATE, JOIN = JOINED = [["create", "member@laptop", 1], ["join", "member@desk", 2]]
RIVAL, SEAT = ["accept", "member@hub", 3], ["seat", "member@desk", 3]


def did(*commands, key="ho_1", yours=None):
    return [
        entry
        for move, by, mark in commands
        for entry in (
            event(by.partition("@")[2], "doing", mark, key=key, move=move, mark=mark),
            event(by.partition("@")[2], "did", mark + 0.1, key=key, mark=mark, yours=yours),
        )
    ]


def shows(node, events, at=10, key="ho_1", **more):
    return event(node, "stands", at, key=key, seen={"events": events, **more})


def agree(events, **options):
    return [shows(node, events, **options) for node in ("laptop", "desk")]


def read(at, id="msg_1"):
    return [event("desk", "read", at, since=at, posts=[[9, id]]), event("desk", "acked", at + 0.1)]


def post_ends(status):
    return event("laptop", "stands", 30, key="msg_1", seen=status and {"statuses": {"member@desk": status}})


def refused_seats(node, *marks):
    """Seats that never count, a restore of their home, and one notice of a refusal."""
    events = [CREATE, ["join", f"member@{node}", 2]]
    return [
        *did(*events, *(["seat", f"member@{node}", mark] for mark in marks), key="#s"),
        restore("laptop", 1.5, 6),
        event(node, "read", 7, since=7, posts=[], refusals=[["#s", "seat"]]),
        *(shows(each, events, key="#s") for each in ("laptop", node)),
    ]


HANDOFF = [*did(*CLOSED), *agree(CLOSED)]
SPACE = [*did(*JOINED, key="#s"), *agree(JOINED, key="#s")]
POST = [
    *SPACE,
    event("laptop", "posting", 11, mark=9, space="#s", members=["member@desk"]),
    event("laptop", "posted", 12, mark=9, key="msg_1"),
]

LAWFUL = {
    "a handoff": [shows("desk", CLOSED[:2], at=3), *HANDOFF],
    "a command that a kill cut short": [*HANDOFF, did(RIVAL)[0]],
    "a post": [*POST, *read(13), post_ends("acked")],
}

BROKEN = {
    "never approved": (COMMAND_LOST, [*did(*CLOSED[:3]), *agree(CLOSED[:3])]),
    "unknown to its home": (COMMAND_LOST, did(OFFER)),
    "a command that never counts": (COMMAND_LOST, [*SPACE, *did(SEAT, key="#s")]),
    "another node's command that a restored home lost": (
        COMMAND_LOST,
        [*SPACE, *did(SEAT, key="#s"), restore("laptop", 2.5, 6)],
    ),
    "a command that today's nodes let be overtaken": (COMMAND_LOST, refused_seats("desk", 3)),
    "two commands lost, and one notice": (COMMAND_LOST, refused_seats("relic", 3, 4)),
    "a command given twice, long before a restore": (
        COMMAND_LOST,
        [*HANDOFF, *did(["submit", "member@desk", 3]), restore("desk", 500, 505)],
    ),
    "a copy that outlives its log": (HISTORY, [*did(OFFER), restore("laptop", 0, 2), shows("desk", [OFFER])]),
    "both rivals win, long before a restore": (
        TWO_OWNERS,
        [*HANDOFF, *did(RIVAL, yours=True), restore("laptop", 500, 505)],
    ),
    "a post that leaves out a member": (
        POSTS,
        [*POST, event("laptop", "stands", 30, key="msg_1", seen={"statuses": {}})],
    ),
    "a copy that lags": (HISTORY, [*did(*CLOSED), shows("laptop", CLOSED), shows("desk", CLOSED[:3])]),
    "a party without a copy": (HISTORY, [*did(*CLOSED), shows("laptop", CLOSED)]),
    "pending for ever": (HISTORY, [*HANDOFF, shows("desk", CLOSED, at=11, pending=True)]),
    "an event that nobody made": (HISTORY, [*did(*JOINED, key="#s"), *agree([*JOINED, SEAT], key="#s")]),
    "an event twice": (HISTORY, [*did(*CLOSED), *agree([OFFER, ACCEPT, SUBMIT, SUBMIT, APPROVE])]),
    "refused, yet counted": (HISTORY, [*HANDOFF, event("desk", "refused", 4.1, mark=4)]),
    "shortened from before the backup": (
        HISTORY,
        [shows("desk", CLOSED, at=6), restore("desk", 7, 8), shows("desk", CLOSED[:1], at=9), *HANDOFF],
    ),
    "both rivals win": (TWO_OWNERS, [*HANDOFF, *did(RIVAL, yours=True)]),
    "a post that stays on its way": (POSTS, [*POST, post_ends("outbound")]),
    "a post that waits for a restored member": (POSTS, [*POST, restore("desk", 1.5, 14), post_ends("outbound")]),
    "a post that nobody read": (POSTS, [*POST, post_ends("acked")]),
    "a post under two ids": (POSTS, [*POST, *read(13), *read(13, "msg_2"), post_ends("acked")]),
}

ALLOWED = {
    checker.FORGOTTEN: [*POST, restore("laptop", 10.5, 13), post_ends(None)],
    checker.REPLACED: [*HANDOFF, *did(RIVAL, yours=True), restore("laptop", 1.5, 3.5)],
    checker.OVERTAKEN: refused_seats("relic", 3),
    checker.ENDED: [*did(OFFER), restore("laptop", 0, 2)],
    checker.REWOUND: [shows("desk", CLOSED, at=6), restore("desk", 3, 8), shows("desk", CLOSED[:2], at=9), *HANDOFF],
    checker.POST_AGAIN: [*POST, *read(13), restore("desk", 12, 14), *read(15), post_ends("acked")],
    checker.POST_REFUSED: [*POST, restore("desk", 1.5, 14), post_ends("failed")],
}


@pytest.mark.parametrize("name", LAWFUL)
def test_what_is_lawful_passes(name):
    assert judged(Teams, LAWFUL[name]) == ([], set())


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_guarantee_is_named(name):
    kind, entries = BROKEN[name]
    assert judged(Teams, entries)[0] == [kind]


def test_an_accept_may_lose_to_a_rival():
    assert judged(Teams, [*HANDOFF, *did(RIVAL)]) == ([], {checker.OUTRUN})


@pytest.mark.parametrize("allowance", ALLOWED)
def test_what_a_restore_may_do_is_counted_and_is_a_fault_without_one(allowance):
    assert judged(Teams, ALLOWED[allowance]) == ([], {allowance})
    assert judged(Teams, [(node, entry) for node, entry in ALLOWED[allowance] if node != "run"])[0]
