"""What the schemas make of an event from another node."""

import pytest

from agent_comm.crypto import schema
from agent_comm.crypto.errors import AgentCommError
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.team import wire
from agent_comm.node.team.events import Event

BY = {"node": "desk", "agent": "Ana"}


def command(**fields):
    event = {"id": "mv_1", "move": "update", "by": BY, **fields}
    return schema.convert({"log": "ho_1", "event": event}, wire.Request).command("laptop", 0)


def test_null_is_absent_and_unknown_fields_are_ignored_at_every_depth():
    given = command(by=BY | {"new": 1}, whom=None, note=None, new=1, baton={"risks": None, "context": "", "new": 1})
    assert given == Event("update", AgentRef("desk", "ana"), baton={"context": ""}, id="mv_1")
    item = {"space": "sp_1", "version": 1, "agent": "ana", "revision": 1, "status": {"state": None, "new": 1}}
    assert schema.convert(item, wire.Presence).status.state is None


def test_an_event_reads_the_same_from_the_wire_and_from_the_spool():
    event = Event("pass", AgentRef(LOCAL, "bob"), (AgentRef("desk", "ana"),), baton={"risks": ["x"], "context": "y"})
    stored, sent = Event.from_json(event.to_json()), command(**event.to_wire("laptop", 0))
    assert stored == sent == event
    assert list(stored.baton) == list(sent.baton) == ["context", "risks"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"by": None}, "malformed"),
        ({"by": BY | {"node": ""}}, "malformed"),
        ({"by": BY | {"agent": "a b"}}, "invalid_name"),
        ({"whom": [BY] * 257}, "malformed"),
        ({"note": "x" * 4001}, "malformed"),
        ({"take": 1}, "malformed"),
        ({"baton": {"risks": "x"}}, "malformed"),
        ({"baton": {"risks": ["\ud800"]}}, "malformed"),
        ({"baton": {"risks": ["x" * 16_001]}}, "limit_exceeded"),
    ],
)
def test_an_event_outside_the_limits_is_refused(fields, code):
    with pytest.raises(AgentCommError) as refusal:
        command(**fields)
    assert refusal.value.code == code
