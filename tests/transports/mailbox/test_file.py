"""The file transport as other programs and people see it: a folder."""

import contextlib
import json

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import trust_admin
from agent_comm.node.mail.messages import Draft
from agent_comm.transports.mailbox.file import FileMailbox
from agent_comm.transports.mailbox.sqlite import SqliteMailbox
from support import refused

pytestmark = pytest.mark.platform

CLEAN = {
    "id": "m1",
    "from": "ana",
    "to": "bob",
    "body": "Grüße",
    "priority": "high",
    "timestamp": "2026-01-30T14:30:22Z",
}


@pytest.fixture
def files(spool):
    registry.register(spool, "bob")
    return FileMailbox(spool)


@pytest.fixture
def folder(spool):
    (spool.home.path / "inboxes/bob/inbox").mkdir(parents=True)
    return spool.home.path / "inboxes/bob"


def test_a_reply_whose_commit_fails_acknowledges_no_file(files, spool, monkeypatch):
    (asked,) = files.send("ana", [Draft("bob", "Ready?")])
    files.take("bob")
    write = spool.write

    @contextlib.contextmanager
    def failing():
        with write() as tx:
            yield tx
            raise AgentCommError("The disk is full.", code="disk_full")

    with monkeypatch.context() as patch, refused("disk_full"):
        patch.setattr(spool, "write", failing)
        files.send("bob", [Draft("ana", "Yes", reply_to=asked.id, ack=True)])
    assert files.status(asked.id)["status"] == "leased"


@pytest.mark.parametrize(
    ("document", "body", "reply_to"),
    [
        ({"message": "Please look"}, "Please look", None),
        ({"body": None, "text": "Yes", "reply_to": "m0"}, "Yes", "m0"),
        ({"body": 42, "to": ["bob"], "id": "null", "routing": {"reply_to": "None", "ttl_hours": 0}}, "42", None),
        ({"note": "Grüße", "unset": None}, '{"note": "Grüße"}', None),
        ({"body": "Hi", "note": "aside"}, "Hi", None),
    ],
)
def test_a_files_text_arrives_under_whichever_key_it_stands(files, folder, document, body, reply_to):
    (folder / "inbox/m1.json").write_text(json.dumps({"from": "ana"} | document))
    assert [(m.id, m.body, m.reply_to) for m in files.take("bob")] == [("m1", body, reply_to)]


def test_the_command_line_moves_a_message_through_agentspools_folders(node):
    def where():
        return [path.parent.name for path in (node.home / "inboxes/Bob").glob(f"[a-z]*/{id}.json")]

    def run(*arguments):
        return node.json("--transport", "file", *arguments)

    node.json("register", "Bob")
    id = run("send", "ana", "bob", "hello", "--ttl", "0.5", "--payload-data", '\ufeff{\r\n"a": 1}\r\n')["message_id"]
    document = json.loads((node.home / f"inboxes/Bob/inbox/{id}.json").read_bytes())
    assert (document["to"], document["routing"]["ttl_hours"], document["payload"]["data"]) == ("Bob", 1, {"a": 1})
    assert node.json("poll", "bob")["count"] == 0
    assert (run("poll", "bob")["count"], where()) == (1, ["processing"])
    assert (run("nack", id, "bob")["success"], where()) == (True, ["inbox"])
    run("poll", "bob")
    assert (run("ack", id, "bob")["success"], where(), run("status", id)["status"]) == (True, ["processed"], "acked")
    assert "spool only" in node.cli("--transport", "file", "stats").err


def test_an_unknown_transport_is_refused_by_name(node, monkeypatch):
    assert "sqlite, file" in node.cli("--transport", "pigeon", "stats").err
    monkeypatch.setenv("AGENT_COMM_TRANSPORT", "pigeon")
    assert "AGENT_COMM_TRANSPORT" in node.cli("stats").err


@pytest.mark.anyio
async def test_the_mcp_tools_follow_the_variable(node):
    async with node.mcp("--agent", "bob", env={"AGENT_COMM_TRANSPORT": "file"}) as bob:
        id = (await bob("comm_send", to_agent="bob", body="note", wait_reply_seconds=0.01))["message_id"]
        assert [m["id"] for m in (await bob("comm_poll", wait_seconds=30))["messages"]] == [id]
        await bob("comm_ack", message_id=id)
        assert (await bob("comm_message_status", message_id=id))["status"] == "acked"
    assert (node.home / f"inboxes/bob/processed/{id}.json").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("timestamp", ["2026-01-30T09:30:22-05:00", "2026-01-30T14:30:22"])
def test_a_file_as_people_save_it_is_the_same_message(files, folder, encoding, timestamp):
    text = json.dumps(CLEAN | {"priority": "HIGH", "timestamp": timestamp}, indent=2, ensure_ascii=False)
    (folder / "inbox/My note.JSON").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    (message,) = files.poll("bob")
    assert CLEAN.items() <= message.to_dict().items()
    files.ack("bob", ["m1"])
    assert (folder / "processed/m1.json").exists()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b'{"from": ', "not valid JSON"),
        (b"[]", "JSON object"),
        ('{"from": "é"}'.encode("latin-1"), "UTF-8"),
        (b'{"body": "x"}', '"from"'),
        (b'{"from": "a", "priority": "soon"}', "priority"),
        (b'{"from": "a", "routing": {"ttl_hours": 1e999}}', "JSON cannot"),
    ],
)
def test_a_bad_file_is_quarantined_with_the_reason_and_holds_up_no_other(files, folder, content, reason):
    (folder / "inbox/a.json").write_bytes(content)
    (folder / "inbox/b.json").write_text('{"from": "ana"}')
    assert [m.id for m in files.poll("bob", limit=1)] == ["b"]
    assert (folder / "quarantine/a.json").read_bytes() == content
    assert reason in (folder / "quarantine/a.json.reason.txt").read_text()


def test_a_file_with_a_used_id_replaces_nothing(files, folder):
    for body in ("first", "second"):
        (folder / "inbox/m1.json").write_text(json.dumps(CLEAN | {"body": body}))
        files.poll("bob")
    bodies = [json.loads((folder / place / "m1.json").read_text())["body"] for place in ("processing", "quarantine")]
    assert (bodies, files.status("m1")["status"]) == (["first", "second"], "leased")


@pytest.mark.parametrize("id", ["../../escape", "..", "a/b", "潮" * 256], ids=range(4))
def test_an_id_never_becomes_a_path(files, folder, id):
    (folder / "inbox/x.json").write_text(json.dumps(CLEAN | {"id": id}))
    files.ack("bob", [files.poll("bob")[0].id])
    assert [path.parent.name for path in folder.parents[1].rglob("*.json") if "keys" not in path.parts].count(
        "processed"
    ) == 1
    assert files.status(id)["status"] == "acked"


def test_a_failed_message_that_is_moved_back_starts_afresh(files, folder):
    id = files.send("ana", [Draft("bob", "x")])[0].id
    for _ in range(3):
        files.poll("bob")
        files.nack("bob", id, "busy")
    assert "busy" in (folder / f"quarantine/{id}.json.reason.txt").read_text()
    (folder / f"quarantine/{id}.json").rename(folder / f"inbox/{id}.json")
    assert [m.attempt for m in files.poll("bob")] == [1]


def test_a_mistyped_recipient_gets_no_folder(files, folder):
    with refused("unknown_agent", "bob"):
        files.send("ana", [Draft("bbo", "x")])
    assert list(folder.parent.iterdir()) == [folder]


def test_mail_for_another_node_leaves_through_the_spool(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.register("cy")
    desk.register("bob")
    network.settle()
    files = FileMailbox(laptop.spool)
    id = files.send("ana", [Draft("*", "x")])[0].id
    network.settle()
    assert [m.id for m in files.poll("cy") + desk.poll("bob")] == [id, id]
    assert len(files.status(id)["deliveries"]) == 2


def test_tiers_hold_in_the_file_transport(node):
    node.client("ana")
    node.client("bot")
    node.configure("[trust]\nguest_per_hour = 1")
    trust_admin.grant(node.spool, "ana", "1")

    def send(*flags):
        return node.cli("--transport", "file", "send", "ana", "bot", "hi", "--json", *flags).json.get("error")

    tries = [send("-p", "urgent"), send("--key", "k"), send("--key", "k"), send()]
    assert tries == ["not_allowed", None, None, "rate_limited"]


def test_no_reply_is_awaited_to_a_message_that_expired_in_the_spool(files, spool, clock):
    (sent,) = SqliteMailbox(spool).send("ana", [Draft("bob", "there?", ttl_hours=1)])
    assert files.take_reply("ana", sent.id) is None
    clock.advance(3601)
    with refused("undelivered", "expired"):
        files.take_reply("ana", sent.id)
