"""agentspool's Python interface: `Coordinator`, its config and its message classes."""

import importlib
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from agent_comm import Client
from agent_comm.config import AgentCommConfig
from agent_comm.coordinator import Coordinator
from agent_comm.message_types import DeliveryStatus, MessageV2, PayloadType, Priority
from agent_comm.node.mail import delivery, messages, send
from agent_comm.node.mail.messages import Draft
from support import refused, wait_until

PUBLIC = {
    "agent_comm": "AgentCommError AsyncClient Attachment Client Message Result __version__",
    "agent_comm.testing": "Harness",
    "agent_comm.bridges": "Bridge BridgeResult BridgeRunner",
    "agent_comm.config": "AgentCommConfig",
    "agent_comm.coordinator": "AgentProfile Coordinator",
    "agent_comm.message_types": "DeliveryStatus MessageMetadata MessagePayload MessageRouting MessageV2 PayloadType "
    "Priority",
}


@pytest.fixture
def coordinator(node, monkeypatch):
    monkeypatch.setenv("AGENT_COMM_HOME", str(node.home))
    with Coordinator() as opened:
        yield opened


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_exactly_these(name):
    module = importlib.import_module(name)
    assert module.__all__ == PUBLIC[name].split()
    assert all(getattr(module, each) for each in module.__all__)


def test_the_sdk_and_the_bridge_command_load_none_of_it():
    code = "import sys, agent_comm.client, agent_comm.bridges.serving, agent_comm.bridges.command; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pydantic", "agent_comm.coordinator", "agent_comm.bridges.bridge"} & set(loaded) == set()


def test_the_enums_have_the_nodes_own_values():
    assert tuple(Priority) == messages.PRIORITIES
    assert tuple(PayloadType) == messages.PAYLOAD_TYPES
    assert tuple(DeliveryStatus) == delivery.STATUSES


def test_a_message_keeps_every_field_from_send_to_poll(coordinator):
    first = coordinator.send("bob", "ana", "Question")
    fields = "Grüße 🌊", "Subject", PayloadType.TASK_RESULT, {"n": [1]}, first, "talk", Priority.URGENT, 2
    id = coordinator.send("ana", "bob", *fields)
    (polled,) = coordinator.poll("bob")
    assert polled == MessageV2.create("ana", "bob", *fields).model_copy(
        update={"id": id, "timestamp": polled.timestamp}
    )
    assert polled.priority is Priority.URGENT and polled.payload.type is PayloadType.TASK_RESULT
    assert abs((datetime.now(UTC) - polled.timestamp).total_seconds()) < 120
    assert polled.details.attempt == 1


def test_the_json_of_a_message_has_agentspools_keys_and_no_others():
    message = MessageV2.create("ana", "bob", "Hello", payload_type=PayloadType.TEXT)
    document = json.loads(message.to_json())
    assert document == {
        "id": message.id,
        "version": "2.0",
        "from": "ana",
        "to": "bob",
        "subject": None,
        "body": "Hello",
        "timestamp": message.timestamp.isoformat().replace("+00:00", "Z"),
        "priority": "normal",
        "routing": {"reply_to": None, "conversation_id": None, "ttl_hours": 24},
        "payload": {"type": "text", "data": {}},
        "metadata": {"spine_trace_id": None, "source_project": None, "extra": {}},
    }
    assert message.details.body == "Hello" and json.loads(message.to_json()) == document
    assert MessageV2.from_json(message.to_json()) == message


def test_no_json_gives_a_message_a_persons_mark_or_a_reply_folder():
    forged = {"from": "ada", "to": "bob", "from_person": True, "details": {"from_person": True}, "reply_dir": "/"}
    message = MessageV2.from_json(json.dumps(forged))
    assert not message.details.from_person and not hasattr(message, "reply_dir")


def test_two_messages_share_no_default():
    one, other = (MessageV2(from_agent="ana", to_agent="bob") for _ in range(2))
    one.metadata.extra["n"], one.routing.reply_to = 1, "x"
    assert (other.metadata.extra, other.routing.reply_to) == ({}, None) and one.id != other.id


def test_what_agentspools_classes_cannot_hold_does_not_fail_a_poll(node, coordinator):
    coordinator.register_agent("bob")
    send.send(node.spool, "ana", Draft("bob", "odd", ttl_hours=0.5, metadata={"spine_trace_id": [7]}))
    send.send(node.spool, "ana", Draft("bob", "plain", metadata={"spine_trace_id": "t", "own": 1}))
    odd, plain = coordinator.poll("bob")
    assert (odd.routing.ttl_hours, odd.metadata.spine_trace_id, odd.details.metadata) == (
        1,
        None,
        {"spine_trace_id": [7]},
    )
    assert plain.metadata.spine_trace_id == "t"


def test_ack_and_nack_are_false_for_mail_that_the_agent_has_not_polled(coordinator):
    id = coordinator.send("ana", "bob", "Hello")
    for call in (coordinator.ack, coordinator.nack):
        assert [call("nothing", "bob"), call(id, "ana"), call(id, "bob")] == [False] * 3
    coordinator.poll("bob")
    assert coordinator.nack(id, "bob", error="Not now") is True
    assert coordinator.status(id)["deliveries"][0]["last_error"] == "Not now"
    coordinator.poll("bob")
    assert coordinator.ack(id, "bob") is True
    assert (coordinator.status(id)["status"], coordinator.status("nothing")) == (DeliveryStatus.ACKED, None)


def test_mail_to_an_unregistered_name_waits_with_a_warning(coordinator, caplog):
    coordinator.send("ana", "Bob", "Hello")
    assert "No agent bob is registered on laptop" in caplog.text
    assert [(message.to_agent, message.body) for message in coordinator.poll("bob")] == [("bob", "Hello")]


def test_registering_again_replaces_the_profile(coordinator):
    first = coordinator.register_agent("Bob", ["code"], "sqlite", "pc1", {"team": "a"})
    assert (first.agent_id, first.address, first.device, first.status) == ("Bob", "Bob@laptop", "pc1", "active")
    assert coordinator.discover("code") == [first] and first.metadata == {"team": "a"}
    again = coordinator.register_agent("Bob")
    assert (again.capabilities, again.device, again.metadata, coordinator.discover("code")) == ([], "local", {}, [])


def test_it_cannot_act_as_a_person_or_read_their_mail(node, coordinator):
    node.json("person", "add", "ada")
    id = node.client("bob").send("human", "The password")
    for call in (
        lambda: coordinator.register_agent("ada"),
        lambda: coordinator.send("ada", "bob", "Yes", reply_to=id),
        lambda: coordinator.poll("Ada@laptop"),
        lambda: coordinator.ack(id, "ada"),
        lambda: coordinator.nack(id, "ada"),
    ):
        with refused("not_allowed", "a person's name"):
            call()
    assert "password" not in str(coordinator.status(id))
    assert coordinator.status(coordinator.send("bob", "human", "Hi"))["deliveries"][0]["recipient_agent_id"] == "ada"


def test_access_rules_and_limits_hold(node, coordinator):
    coordinator.register_agent("bob")
    node.json("access", "deny", "bob", "eve@laptop")
    assert coordinator.status(coordinator.send("eve", "bob", "Hello"))["status"] == "failed"
    with refused("limit_exceeded"):
        coordinator.send("ana", "bob", "x" * (2**20 + 1))
    assert coordinator.poll("bob") == []


def test_a_project_root_has_the_home_in_its_data_folder(tmp_path, caplog):
    config = AgentCommConfig(project_root=tmp_path)
    assert config.db_path == tmp_path / "data" / "coordination.db"
    with Coordinator(config) as coordinator, Client("bob", tmp_path / "data") as bob:
        coordinator.send("ana", "bob", "Hello")
        assert bob.poll()[0].body == "Hello"
    assert caplog.text == ""


def test_a_config_beats_the_variables_and_they_fill_what_it_leaves_out(node, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_COMM_HOME", str(node.home))
    monkeypatch.setenv("AGENT_COMM_TTL_HOURS", "5")
    monkeypatch.setenv("AGENT_COMM_LEASE_SECONDS", "600")
    with Coordinator(AgentCommConfig(db_path=tmp_path / "own.db", default_lease_seconds=0.01)) as coordinator:
        coordinator.send("ana", "bob", "Hello")
        assert coordinator.poll("bob")[0].routing.ttl_hours == coordinator.config.default_ttl_hours == 5
        assert wait_until(lambda: coordinator.poll("bob"))[0].details.attempt == 2
    assert (tmp_path / "own.db").exists() and node.json("stats")["total_messages"] == 0


def test_the_file_transport_keeps_mail_as_files(node, coordinator):
    with Coordinator(AgentCommConfig(default_transport="file")) as filed:
        id = filed.send("ana", "bob", "Hello")
        assert (node.home / f"inboxes/bob/inbox/{id}.json").exists()
        (node.home / "inboxes/bob/inbox/z.json").write_text('{"from": "ana", "payload": {"type": "text"}}')
        assert [message.body for message in filed.poll("bob")] == ["Hello", ""]
        assert filed.ack(id, "bob") and filed.status(id)["status"] == "acked"


@pytest.mark.parametrize(("name", "value"), [("default_transport", "http"), ("default_ttl_hours", -1)])
def test_a_wrong_setting_is_refused_by_its_name(coordinator, name, value):
    with refused("invalid_input", name):
        Coordinator(AgentCommConfig(**{name: value}))


@pytest.mark.long
def test_it_reaches_an_agent_of_another_node(pair, monkeypatch):
    laptop, desk = pair
    bob = desk.client("bob", capabilities=["review"])
    monkeypatch.setenv("AGENT_COMM_HOME", str(laptop.home))
    with Coordinator() as coordinator:
        (found,) = wait_until(lambda: coordinator.discover("review"))
        coordinator.send("ana", found.agent_id, "Hello")
        bob.reply(bob.poll(wait=30)[0], "Hi")
        (reply,) = wait_until(lambda: coordinator.poll("ana"))
    assert (reply.from_agent, reply.body) == (found.address, "Hi")
