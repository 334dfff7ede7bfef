"""What a sync body and its items may leave out, and what they may not."""

import pytest

from agent_comm.crypto.encoding import frame, is_unicode
from agent_comm.node.federation import items
from agent_comm.node.federation.wire import WAIT_SECONDS, RawEnvelope, Rejection, Sync
from agent_comm.node.settings import Settings
from support import refused

HEAD = {"epoch": "e", "limit": 1}
CONTENT = {"from": "ana", "timestamp": "2027-01-15T08:00:00Z", "body": "hello"}
MESSAGE = {"kind": "message", "id": "m", "to": "bob", "ttl": 60, "content": CONTENT}


def test_null_means_absent_and_unknown_fields_are_ignored_at_every_level():
    head = HEAD | {"have": None, "take": None, "later": 1, "wait": 10**6}
    head["envelopes"] = [{"size": 2, "held": None, "later": 1}]
    head["refused"] = [{"id": "i", "error": "e", "message": None, "retry": None, "later": 1}]
    expected = Sync("e", 1, [], envelopes=[RawEnvelope(b"ab")], refused=[Rejection("i", "e")], wait=WAIT_SECONDS)
    assert Sync.decode(frame(head, b"ab")) == expected == Sync.decode(expected.encode())


@pytest.mark.parametrize(
    "fault", [{"limit": None}, {"have": 0}, {"take": 1}, {"envelopes": [{"size": 3}]}, {"refused": [{"id": "i"}]}]
)
def test_a_malformed_head_is_refused(fault):
    with refused("malformed"):
        Sync.decode(frame(HEAD | fault, b"ab"))


def test_a_bad_item_is_refused_if_it_can_be_answered_and_spoils_no_other():
    nulls = MESSAGE | {"position": None, "content": CONTENT | {"subject": None, "priority": None, "\ud800": 1}}
    texts = ("from", "priority", "timestamp", "conversation_id", "body", "subject", "reply_to", "group")
    answerable = [MESSAGE | {"ttl": "soon"}, *(MESSAGE | {"content": CONTENT | {name: "\ud800"}} for name in texts)]
    unanswerable = [
        7,
        {"kind": []},
        MESSAGE | {"to": None},
        MESSAGE | {"id": "\ud800"},
        MESSAGE | {"generation": "\ud800"},
    ]
    parsed = items.parse([*unanswerable, *answerable, nulls], "origin", Settings())
    assert list(map(type, parsed)) == [items.RefusedMessage] * len(answerable) + [items.ParsedMessage]
    assert all(is_unicode(message.error.message) for message in parsed[:-1])
