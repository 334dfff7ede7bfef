"""`import`, on a folder laid out as agentspool 0.4.2 writes it."""

import contextlib
import json
import re
import shlex
import sqlite3
from datetime import UTC, datetime, timedelta

import pytest

from agent_comm.config import AgentCommConfig
from agent_comm.coordinator import Coordinator
from agent_comm.node.agents import secrets
from support import refused
from support.nodes import cli

NOW = datetime.now(UTC).replace(microsecond=0)
TEXT = "Smörgåsbord — 潮 🌊\r\n'a' \"b\""
MESSAGE_COLUMNS = """id version from_agent to_agent subject body priority conversation_id reply_to payload_type
    payload_data created_at expires_at metadata"""
DELIVERY_COLUMNS = """id message_id recipient_agent_id status lease_until attempt max_attempts last_error created_at
    updated_at"""


def at(hours):
    return (NOW + timedelta(hours=hours)).isoformat(timespec="microseconds")


def shown(hours):
    return at(hours)[:19] + "Z"


def connect(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    for table, columns in (("messages", MESSAGE_COLUMNS), ("deliveries", DELIVERY_COLUMNS)):
        connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(columns.split())})")
    return contextlib.closing(connection)


def add(db, id, status="queued", attempt=0, *, to="coder", lease=None, error=None, expires=48, **fields):
    row = dict.fromkeys(MESSAGE_COLUMNS.split()) | {"id": id, "from_agent": "planner", "to_agent": to, "body": id}
    row |= {"created_at": at(-2), "expires_at": expires and at(expires), "priority": "normal", **fields}
    row["metadata"] = '{"spine_trace_id": null, "source_project": null, "extra": {}}'
    db.execute(f"INSERT INTO messages VALUES ({', '.join('?' * 14)})", list(row.values()))
    delivery = (id, to, status, lease and at(lease), attempt, 3, error, at(-2), at(-1))
    db.execute("INSERT INTO deliveries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", delivery)


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "old project" / "data"
    (folder / "inboxes/coder/inbox").mkdir(parents=True)
    (folder / "inboxes/coder/inbox/f1.json").write_text('{"from": "planner", "body": "a file"}')
    with connect(folder / "coordination.db") as db:
        add(db, "acked", "acked", 1, lease=-1)
        add(db, "failed", "failed", 3, error="index locked")
        add(db, "leased", "leased", 2, lease=5)
        add(db, "nacked", attempt=1, error="timed out", expires=None)
        add(db, "expired", expires=-1)
        details = {"payload_type": "task_result", "payload_data": '{"n": 1}', "conversation_id": "talk"}
        add(db, "rich", body=TEXT, subject="Grüße", priority="urgent", reply_to="acked", **details)
    with connect(folder / "relay.db") as db:
        add(db, "relayed", to="planner", from_agent="scout")
    scout = {"capabilities": ["research"], "transport": "http", "device": "workshop", "last_seen": at(-2)}
    agents = {
        "planner": {"capabilities": ["plan"]},
        "coder": {},
        "scout": scout | {"metadata": {"relay_url": "http://w:1"}},
    }
    (folder / "registry.json").write_text(json.dumps(agents))
    (folder / "relay-registry.json").write_text(json.dumps({"scout": scout, "buoy": {"transport": "http"}}))
    (folder / "relay-secrets.json").write_text(json.dumps({"planner": "11" * 32, "scout": "22" * 32}))
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def counts(result):
    return [result[kind] for kind in ("agents", "secrets", "messages", "files")]


def test_everything_is_kept_and_the_source_is_left_as_it_was(node, data):
    before, result = contents(data), node.json("import", data.parent)
    assert (counts(result), result["skipped"], contents(data)) == ([4, 2, 7, 1], [], before)
    for id, expected in {
        "acked": ("acked", 1, None, None),
        "failed": ("failed", 3, "index locked", None),
        "leased": ("leased", 2, None, shown(5)),
        "nacked": ("queued", 1, "timed out", None),
        "expired": ("expired", 0, None, None),
    }.items():
        (d,) = node.json("status", id)["deliveries"]
        assert (d["status"], d["attempt"], d["last_error"], d["lease_until"]) == expected
        assert (d["max_attempts"], d["created_at"]) == (3, shown(-2))
    rich, nacked = node.json("poll", "coder")["messages"]
    assert (rich["body"], rich["subject"], rich["priority"], rich["timestamp"]) == (TEXT, "Grüße", "urgent", shown(-2))
    assert (rich["conversation_id"], rich["reply_to"], rich["payload_data"]) == ("talk", "acked", {"n": 1})
    assert (nacked["id"], nacked["attempt"], nacked["conversation_id"]) == ("nacked", 2, "nacked")
    # No notice about the mail that had ended before
    assert [(m["id"], m["from"]) for m in node.json("poll", "planner")["messages"]] == [("relayed", "scout")]
    scout = node.agent("scout@laptop")
    assert (scout["capabilities"], scout["device"], scout["last_seen"]) == (["research"], "workshop", shown(-2))
    assert (scout["transport"], scout["metadata"]) == ("http", {"relay_url": "http://w:1"})
    assert node.json("--transport", "file", "poll", "coder")["messages"][0]["body"] == "a file"
    with node.spool.read() as db:
        assert [secret.secret for secret in secrets.valid(db, "scout")] == ["22" * 32]
        expiry = db.value("SELECT expires_at FROM deliveries JOIN messages m ON seq = message WHERE m.id = 'rich'")
    assert expiry == NOW.timestamp() + 48 * 3600


def test_an_imported_sender_that_never_registered_can_be_answered(node, data):
    with connect(data / "coordination.db") as db:
        add(db, "stray", from_agent="passer-by")
    node.json("import", data)
    assert "will wait" in node.json("send", "coder", "passer-by", "thanks")["warning"]


def test_a_repeat_undoes_nothing_and_brings_what_is_new(node, data):
    node.json("import", data)
    node.json("ack", "leased", "coder")
    node.json("relay", "revoke-secret", "scout")
    node.json("deregister", "buoy")
    node.json("--transport", "file", "poll", "coder")
    assert counts(node.json("import", data)) == [0, 0, 0, 0]
    assert (node.json("relay", "list-secrets")["agents"], node.agent("buoy@laptop")) == (["planner"], None)
    with connect(data / "relay.db") as db:
        # Still in the log, since this connection stays open
        add(db, "late")
        db.execute("UPDATE deliveries SET status = 'acked' WHERE message_id = 'relayed'")
        assert counts(node.json("import", data)) == [0, 0, 1, 0]
    assert [node.json("status", id)["status"] for id in ("leased", "late", "relayed")] == ["acked", "queued", "acked"]


def test_other_commands_name_the_import_that_converts_beside_a_backup(data):
    old, root = (data / "coordination.db").read_bytes(), ("--project-root", data.parent)
    refusal = cli(*root, "stats", "--json").json
    assert (refusal["error"], (data / "coordination.db").read_bytes()) == ("agentspool_database", old)
    command = shlex.split(refusal["message"].partition("backup: agent-comm")[2])
    with connect(data / "coordination.db"):
        assert cli(*command, "--json").json["error"] == "source_busy"
    assert counts(cli(*command, "--json").json) == [4, 2, 7, 0]
    assert (data / "coordination.db.agentspool-backup").read_bytes() == old
    assert counts(cli(*command, "--json").json) == [0, 0, 0, 0]
    assert cli(*root, "stats", "--json").json["total_messages"] == 7


def test_a_conversion_that_was_cut_short_is_finished_by_the_next(data):
    (data / "coordination.db").rename(data / "coordination.db.agentspool-backup")
    assert cli("--home", data, "import", data, "--json").json["messages"] == 7


def test_a_database_named_by_the_variable_is_converted(data, monkeypatch):
    monkeypatch.setenv("AGENT_COMM_DB_PATH", str((data / "coordination.db").rename(data / "mail.db")))
    assert cli("import", data, "--json").json["backup"] == str(data / "mail.db.agentspool-backup")
    assert cli("stats", "--json").json["total_messages"] == 7


def test_an_agent_with_a_persons_name_is_left_out_with_its_secret_and_mail(node, data):
    node.json("person", "add", "scout")
    result = node.json("import", data)
    assert [line.partition(" was left out")[0] for line in result["skipped"] if "person's name" in line] == [
        'The agent "scout"',
        'The secret of "scout"',
        'The message "relayed"',
    ]
    with node.spool.read() as db:
        assert not secrets.held(db, "scout")


def test_what_cannot_be_taken_over_is_named_and_the_rest_is_imported(node, data):
    node.json("relay", "gen-secret", "planner")
    (data / "relay-secrets.json").write_text(json.dumps({"planner": "11" * 32, "scout": "hunter2"}), "utf-16")
    with connect(data / "relay.db") as db:
        add(db, "spaced", to="Code Review", body="x" * 2**21)
        add(db, "odd", "pondering")
        add(db, "acked", body="another text")
    ran = node.cli("import", data)
    assert (ran.code, ran.err.count("was left out"), "hunter2" in ran.err) == (0, 4, False)
    assert "now code-review" in ran.err
    assert [m["id"] for m in node.json("poll", "code-review")["messages"]] == ["spaced"]
    assert node.json("status", "odd")["found"] is False


@pytest.mark.parametrize("name", ["relay.db", "registry.json"])
def test_a_damaged_file_stops_the_import_before_anything_changes(data, name):
    (data / name).write_bytes(b"{ this is neither" * 100)
    old, result = (data / "coordination.db").read_bytes(), cli("--home", data, "import", data, "--json").json
    assert (result["error"], name in result["message"]) == ("bad_source", True)
    assert (data / "coordination.db").read_bytes() == old


def test_a_folder_without_agentspool_data_is_refused(node, make_node, tmp_path):
    folders = {
        tmp_path: "nothing_to_import",
        tmp_path / "no": "nothing_to_import",
        make_node("desk").home: "bad_source",
    }
    assert {folder: node.cli("import", folder, "--json").json["error"] for folder in folders} == folders


def test_register_shows_the_minna_calls(node):
    arguments = ("register", "Coder", "-c", "code,bash", "-d", "laptop", "--transport-type", "sqlite", "--show-minna")
    facts = {"capabilities": "code,bash", "transport": "sqlite", "device": "laptop", "status": "active"}
    assert node.json(*arguments)["minna_calls"] == [
        {"tool": "memory_add_entity", "args": {"name": "agent:Coder", "entity_type": "concept"}},
        *(
            {"tool": "memory_store", "args": {"entity": "agent:Coder", "attribute": k, "value": facts[k]}}
            for k in facts
        ),
    ]
    assert '  memory_add_entity({"name": "agent:Coder", "entity_type": "concept"})\n' in node.cli(*arguments).out


@pytest.mark.parametrize("flags", [("--relay-url", "ftp://x"), ("-t", "file", "--relay-url", "http://x")])
def test_register_refuses_a_relay_url_that_cannot_be_used(node, flags):
    assert node.cli("register", "scout", *flags, "--json").json["error"] == "invalid_input"
    assert node.agent("scout@laptop") is None


@pytest.mark.parametrize("place", ["data/coordination.db", "data/mail.db", "mail.db"])
def test_a_coordinator_leaves_an_old_database_as_it_is_and_names_the_command_that_converts_it(data, monkeypatch, place):
    config = AgentCommConfig(data.parent, (data / "coordination.db").rename(data.parent / place))
    before = contents(data.parent)
    with refused("agentspool_database") as caught:
        Coordinator(config)
    # A reader leaves SQLite's empty -wal and -shm files beside it.
    assert before.items() <= contents(data.parent).items()

    command, _, variables = caught.value.message.partition(": agent-comm ")[2].partition(" (with ")
    for name, value in re.findall(r'(AGENT_COMM_\w+) (?:set )?to "(.*?)"', variables):
        monkeypatch.setenv(name, value)
    assert cli(*shlex.split(command)).code == 0
    with Coordinator(config) as coordinator:
        assert [message.id for message in coordinator.poll("coder")] == ["rich", "nacked"]
        assert [agent.agent_id for agent in coordinator.discover("plan")] == ["planner"]


def test_a_coordinator_that_starts_a_spool_beside_old_data_says_how_to_import_it(data, caplog):
    (data / "coordination.db").unlink()
    Coordinator(AgentCommConfig(data.parent)).close()
    assert "holds agentspool's data" in caplog.text and " import " in caplog.text
