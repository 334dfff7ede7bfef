"""Arguments as clients and models really send them, and what the tools' annotations promise."""

import contextlib
import sqlite3

import mcp
import pytest

from agent_comm.mcp import arguments, server, tools
from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import registry
from agent_comm.node.errors import InvalidInput
from agent_comm.node.mail import inbox, send
from agent_comm.node.mail.messages import Draft
from support.nodes import Tools

pytestmark = pytest.mark.anyio

ALL = {tool.name: tool for tool in tools.load("comm,team,state")}
HELLO = {"to_agent": "bob", "body": "hi"}
CLIENT_KEYS = (
    *("toolCallId", "tool_call_id", "sessionId", "chatInput", "request_id", "user_id", "wait_for_previous"),
    *("explanation", "random_string", "task_progress", "toolAction", "toolSummary", "_meta"),
)
FREE_TEXT = {"body", "subject", "error", "note", "proof"}
# A space's `note` is a name, and these two are text in one tool alone.
FREE_TEXT_OF = {"team_space": {"text"}, "team_status": {"current_task"}}


@pytest.fixture
async def call(spool):
    """Calls a tool as ana."""
    for name in ("ana", "bob", "cy"):
        registry.register(spool, name)
    session = AgentSession(spool, "ana")

    async def call(tool, **given):
        async with mcp.Client(server.build(list(ALL.values()), lambda ctx: session)) as client:
            return await Tools(client)(tool, **given)

    return call


def required(tool):
    return dict.fromkeys(tool.required, "x")


@pytest.mark.parametrize("tool", ALL.values(), ids=ALL)
def test_every_tool_ignores_a_clients_own_keys_and_names_them(tool):
    for key in CLIENT_KEYS:
        read = arguments.read(tool, required(tool) | {key: "c1"}, None)
        assert (read.values, f'"{key}"' in read.warning) == (required(tool), True)


@pytest.mark.parametrize("tool", ALL.values(), ids=ALL)
def test_every_tool_reads_unset_words_and_zeros_as_left_out_unless_they_are_values(tool):
    optional = {name: schema["type"] for name, schema in tool.arguments.items() if name not in tool.required}
    free = optional.keys() & FREE_TEXT_OF.get(tool.name, FREE_TEXT)
    for word in ("null", "None", "undefined"):
        read = arguments.read(tool, required(tool) | dict.fromkeys(optional, word), None)
        assert read.values == required(tool) | dict.fromkeys(free, word)
    zeros = {name: 0 for name, kind in optional.items() if kind in ("number", "integer")}
    legal = {name: 0 for name in zeros if name.startswith(("wait_", "delay_")) or name.endswith("_offset")}
    assert arguments.read(tool, required(tool) | zeros, None).values == required(tool) | legal


@pytest.mark.parametrize(
    ("tool", "key", "meant"),
    [
        *(("comm_send", key, "reply_to") for key in ("reply_too", "replyTo", "in_reply_to", "reply_to_id")),
        *(("comm_send", key, "body") for key in ("message", "text", "content", "Body", "boyd")),
        *(("comm_send", key, "to_agent") for key in ("to", "recipient", "toAgent")),
        ("comm_send", "from", "from_agent"),
        ("comm_send", "thread_id", "conversation_id"),
        ("comm_send", "ttl_seconds", "ttl_hours"),
        ("comm_send", "wait_seconds", "wait_reply_seconds"),
        ("comm_poll", "timeout_ms", "wait_seconds"),
        ("comm_deregister", "name", "agent_id"),
        ("comm_discover_agents", "capabilities", "capability"),
        ("team_message", "to_agent", "to"),
        ("team_handoff", "id", "handoff_id"),
    ],
)
def test_a_key_that_means_a_real_argument_is_refused_with_its_name(tool, key, meant):
    with pytest.raises(InvalidInput, match=rf"Did you mean {meant}\?") as raised:
        arguments.read(ALL[tool], required(ALL[tool]) | {key: "other"}, None)
    assert raised.value.code == "unknown_argument"


async def test_warnings_are_joined_and_stay_short(call):
    sent = await call("comm_send", **HELLO, reply_to="gone", message="hi", replyTo=None)
    assert sent["warning"].startswith('This node has no message "gone"')
    assert sent["warning"].endswith('does not take: "message", "replyTo".')
    many = await call("comm_spool_stats", **{f"{number}{'k' * 1000}": 1 for number in range(100)})
    assert many["warning"].endswith("and 95 more.") and len(many["warning"]) < 500


async def test_a_call_that_would_not_do_what_was_asked_stores_nothing(call):
    for given, code, words in (
        (HELLO | {"dry_run": True}, "unknown_argument", "dry_run"),
        ({"to_agent": "bob", "words": "hi"}, "missing_argument", '"words"'),
        (HELLO | {"to_agent": "undefined"}, "missing_argument", "to_agent"),
        (HELLO | {"reply_to": True}, "invalid_input", "must be text"),
        *(
            (HELLO | {"to_agent": several}, "invalid_input", "Only one address")
            for several in (["bob", "cy"], "bob, cy", '["bob","cy"]', ["cap:a", "cap:b"], "#a,#b")
        ),
    ):
        result = await call("comm_send", **given)
        assert (result["error"], words in result["message"]) == (code, True), result
    assert (await call("comm_spool_stats"))["total_messages"] == 0


async def test_values_of_a_neighbouring_type_are_understood(call, spool):
    for to, body in (("bob", 42), (["bob"], 1.5), ('["Bob"]', True), (" bob", "null")):
        assert (await call("comm_send", to_agent=to, body=body, subject=body, ttl_hours="30m"))["to"] == "bob"
    polled = [(message.body, message.subject, message.ttl_hours) for message in inbox.poll(spool, "bob")]
    assert polled == [(text, text, 0.5) for text in ("42", "1.5", "true", "null")]


async def test_a_body_that_a_client_has_parsed_as_json_arrives_as_its_text(call, spool):
    await call("comm_send", to_agent="@bob", body={"é": [1]}, subject={})
    assert [(message.body, message.subject) for message in inbox.poll(spool, "bob")] == [('{"é": [1]}', None)]


async def test_none_removes_a_deadline_and_a_filler_leaves_it(call):
    baton = {"deliverable": "A patch", "objective": "Fix it"}
    id = (await call("team_handoff", action="offer", to="bob", baton=baton, deadline="2h"))["handoff_id"]
    for deadline, stays in (("None", True), ("null", True), (0, True), ("none", False)):
        assert (await call("team_handoff", action="update", handoff_id=id, note="n", deadline=deadline))["success"]
        assert ("deadline" in await call("team_handoff", action="show", handoff_id=id)) == stays


async def test_an_empty_body_and_a_delay_past_the_ttl_get_a_warning(call):
    sent = await call("comm_send", to_agent="ana", body="", ttl_hours="7s")
    assert "The body is empty" in sent["warning"]
    await call("comm_poll")
    nacked = await call("comm_nack", message_id=sent["message_id"], delay_seconds=15)
    assert nacked["warning"].startswith("Its TTL ends in 7s, before the delay of 15s does, so it will expire")


async def test_a_list_of_addresses_is_taken_where_several_can_go(call, spool):
    baton = {"deliverable": "A patch", "objective": "Fix it"}
    assert (await call("team_handoff", action="offer", to=["bob", "cy"], baton=baton))["success"]
    assert (await call("team_space", action="create", space="build"))["success"]
    assert (await call("team_space", action="invite", space="build", whom=["bob", "cy"]))["success"]
    assert [len(inbox.poll(spool, name)) for name in ("bob", "cy")] == [2, 2]


async def test_a_client_that_fills_in_every_argument_can_do_a_whole_exchange(call):
    async def filled(tool, **given):
        blank = {"number": 0, "integer": 0, "boolean": False}
        blanks = {name: blank.get(schema["type"], "null") for name, schema in ALL[tool].arguments.items()}
        result = await call(tool, **blanks | given)
        assert "error" not in result, result
        return result

    id = (await filled("comm_send", to_agent="ana", body="hi", payload_data={"a": 1}))["message_id"]
    (message,) = (await filled("comm_poll"))["messages"]
    assert (message["reply_to"], message["conversation_id"]) == (None, id)
    assert (await filled("comm_nack", message_id=id))["success"]
    status = await filled("comm_message_status", message_id=id)
    assert (status["status"], status["body"], status["payload_json"]) == ("queued", "hi", '{"a":1}')
    assert (await filled("comm_get_conversation", conversation_id=id))["count"] == 1
    assert (await filled("comm_discover_agents"))["count"] == 3
    assert (await filled("team_handoff", action="list"))["count"] == 0
    assert (await filled("team_space", action="list"))["count"] == 0
    assert (await filled("team_message", action="send", to="bob", body="hi"))["success"]
    assert "hi" in (await filled("team_message", action="frame", message_id=id))["frame"]


async def test_an_empty_list_still_clears_capabilities(call):
    await call("comm_register_agent", capabilities=["code"])
    assert (await call("comm_register_agent", capabilities="null"))["agent"]["capabilities"] == ["code"]
    assert (await call("comm_register_agent", capabilities=[]))["agent"]["capabilities"] == []


async def test_the_listed_annotations_are_the_tools_own_once_mcps_defaults_are_applied(spool):
    async with mcp.Client(server.build(list(ALL.values()), lambda ctx: AgentSession(spool))) as client:
        listed = (await client.list_tools()).tools
    for shown in listed:
        tool, hints = ALL[shown.name], shown.annotations
        assert (bool(hints.read_only_hint), hints.open_world_hint is not False) == (tool.read_only, tool.open_world)
        if not tool.read_only:
            assert (hints.destructive_hint, bool(hints.idempotent_hint)) == (tool.destructive, tool.idempotent)
        assert not any("kind" in schema for schema in shown.input_schema["properties"].values())
    assert {name for name, tool in ALL.items() if tool.always_asks} == {
        *("comm_cleanup", "comm_deregister", "comm_relay_gen_secret", "comm_relay_list_secrets", "team_signal")
    }


async def test_a_read_only_call_and_the_repeat_of_an_idempotent_one_change_nothing(call, spool):
    def stored():
        with contextlib.closing(sqlite3.connect(spool.home.spool)) as db:
            # The stamp only tells other processes to drop what they have cached.
            return [line for line in db.iterdump() if "VALUES('stamp'," not in line]

    id = send.send(spool, "bob", Draft("ana", "hi")).id
    inbox.poll(spool, "ana")
    given = {"message_id": id, "conversation_id": id, "action": "rename", "name": "anna", "state": "free"}
    # Deregistering goes last, since the others act as that agent.
    for tool in sorted(ALL.values(), key=lambda tool: tool.name == "comm_deregister"):
        own = {name: value for name, value in given.items() if name in tool.arguments}
        if tool.idempotent:
            assert (await call(tool.name, **own))["found" if tool.name == "comm_message_status" else "success"]
        elif not tool.read_only or tool.open_world:
            continue
        before = stored()
        await call(tool.name, **own)
        assert stored() == before, tool.name
