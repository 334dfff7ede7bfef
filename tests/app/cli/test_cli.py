"""The command line."""

import json
import os
import re
import subprocess
import sys

import pytest
import typer

from agent_comm.cli import main
from agent_comm.node.home import typed
from support import wait_until
from support.nodes import cli, process


@pytest.fixture
def ana_and_bob(node):
    for name in ("ana", "bob"):
        node.json("register", name)


@pytest.mark.platform
def test_agentspools_quick_start_runs_as_typed():
    for agent, device in (("agent-a", "device1"), ("agent-b", "device2")):
        assert process("register", agent, "-c", "code,mcp,bash", "-d", device).code == 0
    sent = process("send", "agent-a", "agent-b", "Research AI frameworks", "-s", "Research task", "--priority", "high")
    id = re.match(r"Sent: (msg_\d{8}_\d{6}_[0-9a-f]{16})\n", sent.out)[1]
    lines = process("poll", "agent-b").out.splitlines()
    assert {f"ID: {id}", "From: agent-a", "Subject: Research task", "Body: Research AI frameworks"} <= set(lines)
    assert process("ack", id, "agent-b").code == 0
    assert cli("poll", "agent-b").out == "No messages for agent-b\n"
    assert cli("status", id).json["deliveries"][0]["status"] == "acked"
    assert os.path.exists(os.path.expanduser("~/.agent-comm/coordination.db"))


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def test_every_command_takes_json_and_has_help():
    found = dict(commands(typer.main.get_command(main.build())))
    assert len(found) > 20
    assert [path for path, c in found.items() if not (c.help and any("--json" in p.opts for p in c.params))] == []


def test_the_shell_completes_commands_and_flags(monkeypatch, capsys):
    monkeypatch.setenv("_AGENT_COMM_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "agent-comm dereg")
    monkeypatch.setenv("COMP_CWORD", "1")
    assert process().out.split() == ["deregister"]
    monkeypatch.setenv("COMP_WORDS", "agent-comm send --pri")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        main.run([])
    assert capsys.readouterr().out.split() == ["--priority"]


@pytest.mark.parametrize(
    ("words", "status", "code", "remedy"),
    [
        (["send", "ana", "bbo", "hi"], 1, "unknown_agent", "Did you mean bob?"),
        (["send", "ana", "bob", "hi", "-p", "asap"], 1, "invalid_input", "urgent"),
        (["send", "ana", "bob", "hi", "--payload-data", "{a:1}"], 1, "invalid_input", "Write it like"),
        (["send", "ana", "bob", "hi", "--wait", "-1"], 1, "invalid_input", "at least 0"),
        (["send", "ana", "bob", "hi", "--ttl", "soon"], 2, "usage", "send --help"),
        (["send", "ana", "bob"], 2, "usage", "BODY"),
        (["send", "ana", "bob", "hi", "there"], 2, "usage", "in quotes"),
        (["send", "ana", "bob", "-5"], 2, "usage", "after --"),
        (["poll", "bob", "--home", "x"], 2, "usage", "agent-comm --home VALUE poll"),
        (["space", "list", "--transport=file"], 2, "usage", "agent-comm --transport VALUE space list"),
        (["handoff", "offer", "ana", "bob", "Fix"], 1, "invalid_input", "--deliverable TEXT"),
        (["snd"], 2, "usage", "send"),
        (["poll", "bob", "-l", "0"], 1, "invalid_input", "at least 1"),
        (["poll", "bob", "--lease", "0"], 1, "invalid_input", "above 0"),
        (["ack", "msg_1", "bob"], 1, "unknown_message", "Check the id"),
        (["retry", "msg_1"], 1, "unknown_message", "Check the id"),
        (["heartbeat", "nobody"], 1, "unknown_agent", "HERE agents"),
        (["deregister", "nobody"], 1, "unknown_agent", "HERE agents"),
        (["register", "x", "-t", "pigeon"], 1, "invalid_input", "sqlite"),
        (["init", "--name", "my laptop"], 1, "invalid_name", "letters"),
        (["join", "hunter2"], 1, "invitation_mistyped", "agent-comm invite"),
        (["peers", "revoke", "laptop"], 1, "invalid_input", "HERE leave"),
        (["peers", "set-url", "desk", "desk"], 1, "unknown_node", "HERE peers"),
        (["serve", "--host", "127.0.0.1", "--advertise", "ftp://x"], 1, "invalid_input", "http://"),
        (["search", " "], 1, "invalid_input", "word"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_its_cause_and_remedy_and_stores_nothing(node, ana_and_bob, words, status, code, remedy):
    plain, as_json = node.cli(*words), node.cli(*words, "--json")
    assert (plain.code, plain.out, as_json.code) == (status, "", status)
    assert remedy.replace("HERE", typed(node.spool.home)) in plain.err
    assert as_json.json == {"success": False, "error": code, "message": plain.err.removeprefix("Error: ").strip()}
    assert (node.json("stats")["total_messages"], node.json("agents")["count"]) == (0, 2)


def test_json_before_the_command_is_told_where_to_stand(node):
    ran = node.cli("--json", "agents")
    assert (ran.code, ran.json["error"], "agent-comm COMMAND --json" in ran.err) == (2, "usage", True)


def test_a_replys_id_leads_to_its_conversation(node, ana_and_bob):
    first = node.json("send", "ana", "bob", "hi")["message_id"]
    reply = node.json("send", "bob", "ana", "hello", "--reply-to", first)["message_id"]
    assert f"in the conversation {first}" in node.cli("conversation", reply).err
    assert node.cli("conversation", first, "--after", reply).err == node.cli("conversation", "unheard-of").err == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_body_from_stdin_arrives_exactly_however_it_was_saved(node, ana_and_bob, encoding):
    body = 'Line "one" \\ 🌊\r\nline two\n' * 300
    node.json("send", "ana", "bob", "-", stdin=body.encode(encoding))
    assert node.json("poll", "bob")["messages"][0]["body"] == body


def test_a_body_that_is_not_text_is_refused(node, ana_and_bob):
    assert "Convert it to UTF-8" in node.cli("send", "ana", "bob", "-", stdin="café au lait".encode("cp1252")).err


def test_mail_cannot_drive_the_terminal_or_pass_for_another_message(node, ana_and_bob):
    hostile = "\x1b[2J\x9b\u202e[red]x\rID: forged\nFrom: root"
    node.json("register", "bob", "-c", "\u202e[bold]")
    id = node.json("send", "ana", "bob", hostile, "-s", hostile, "--payload-data", json.dumps({"a": hostile}))[
        "message_id"
    ]
    printed = node.cli("poll", "bob").out
    assert re.findall(r"^(?:ID|From): .*", printed, re.MULTILINE) == [f"ID: {id}", "From: ana"]
    for _ in range(3):
        node.json("nack", id, "bob", "--error", hostile)
        node.json("poll", "bob")
    for words in (["failed"], ["search", "forged"], ["conversation", id], ["poll", "ana"], ["status", id], ["agents"]):
        printed += node.cli(*words).out + node.cli(*words, "--json").out
    assert not set(printed) & set("\x1b\x9b\u202e\r")
    assert node.json("status", id)["body"] == hostile


def test_failed_mail_is_listed_and_can_be_retried(node, ana_and_bob):
    id = node.json("send", "ana", "bob", "work", "--ttl", "0.0000001")["message_id"]
    wait_until(lambda: node.json("failed")["count"])
    assert node.cli("failed").out.splitlines()[1].split() == [id, "ana", "bob", "expired"]
    assert node.json("retry", id)["retried"] == 1
    assert node.cli("status", "msg_nope").code == 1
    assert node.json("status", "msg_nope")["found"] is False


def test_send_waits_for_the_reply_and_watch_sees_both_without_leasing(node):
    bob = node.client("bob")
    with subprocess.Popen([*node.command, "watch", "--json"], stdout=subprocess.PIPE) as watch:
        try:
            wait_until(lambda: list(node.home.glob("*-bells/all.*")))
            with subprocess.Popen(
                [*node.command, "send", "ana", "bob", "ready?", "--wait", "60"], stdout=subprocess.PIPE
            ) as asker:
                reply = bob.reply(bob.poll(wait=60)[0], "yes")
                assert "Body: yes" in asker.communicate()[0].decode()
            assert [json.loads(watch.stdout.readline())["body"] for _ in range(2)] == ["ready?", "yes"]
        finally:
            watch.kill()
    assert bob.status(reply)["status"] == "acked"
    late = node.json("send", "ana", "bob", "still there?", "--wait", "0.05")
    assert (late["success"], "reply" in late, "No reply" in late["warning"]) == (True, False, True)


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
def test_status_is_a_table_on_a_terminal(node, ana_and_bob):
    id = node.json("send", "ana", "bob", "hi")["message_id"]
    ours, theirs = os.openpty()
    subprocess.run([*node.command, "status", id], stdout=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", 0) as terminal:
        assert terminal.read(4096).decode().splitlines()[0] == f"{id}: queued"


def test_text_survives_a_locale_that_is_not_utf8(node, ana_and_bob):
    node.json("send", "ana", "bob", "潮汐 🌊")
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert "Body: 潮汐 🌊" in process("--home", node.home, "poll", "bob", env=env).out


@pytest.mark.long
def test_the_demo_exits_1_when_a_step_fails(tmp_path):
    code = """import sys, agent_comm.client, agent_comm.cli.main as m
agent_comm.client.Client.poll = lambda *a, **k: []
sys.exit(m.run(["demo"]))"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, env={**os.environ, "TMPDIR": str(tmp_path)}
    )
    assert (done.returncode, b"The demo failed: bob should have got" in done.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


def test_ack_takes_several_ids_and_a_reply_can_acknowledge(node):
    first, *rest = (node.client("ana").send("ana", body) for body in "abc")
    node.json("poll", "ana")
    assert node.cli("send", "ana", "ana", "Yes", "--ack", "--json").json["error"] == "invalid_input"
    node.json("send", "ana", "ana", "Yes", "--reply-to", first, "--ack")
    assert node.json("ack", *rest, "ana") == {"success": True, "message_id": rest[0], "message_ids": rest}
    assert node.json("stats")["deliveries"]["acked"] == 3
