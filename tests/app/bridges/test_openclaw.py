# ruff: noqa: F811
"""OpenClaw needs a model's account, so a script that follows its documented command line stands in for it."""

import json
import os
import sys
from pathlib import Path

import pytest

from agent_comm.bridges import openclaw, openclaw_files
from agent_comm.bridges.subprocesses import ProcessResult
from agent_comm.bridges.target import Failed, Unretryable
from support.bridging import AWKWARD, ana, bodies, delivery  # noqa: F401
from support.files import received, write_tree

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are sh scripts")

OPENCLAW = r"""#!/bin/sh
[ "$1" = --version ] && exit 0
printf '%s\n' "$1 $2 $3 $4 $GREETING" >called
while [ $# -gt 0 ]; do
  case $1 in
    --message-file)
      [ -n "$OLD" ] && { echo "error: unknown option '--message-file'" >&2; exit 1; }
      cp "$2" received; printf %s "$2" >file; shift;;
    --message) printf %s "$2" >received; shift;;
  esac
  shift
done
[ -n "$HANG" ] && exec sleep 600
[ -f answer.json ] && exec cat answer.json
echo '[plugins] loaded {3}'
echo '{"status": "ok", "result": {"payloads": [{"text": "done"}]}}'
echo '{"level": "info", "msg": "bye"}'
"""
WSL = r"""#!/bin/sh
printf '%s\n' "$@" >>wsl-arguments
[ "$1 $2 $3" = "-d Ubuntu -e" ] || { echo "There is no distribution with the supplied name." >&2; exit 255; }
shift 3
exec "$@"
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """wsl is on the PATH; the folder of openclaw, which is returned, is not."""
    for name, text in (("openclaw", OPENCLAW), ("wsl", WSL)):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text(text)
        (tmp_path / name / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'wsl'}:{os.defpath}")
    return tmp_path / "openclaw"


def flags(mode, folder):
    setup = ["--path-setup", f"cat; echo setting up; export PATH={folder}:$PATH # mine"]
    direct = ["--direct", "--env", f"PATH={folder}:{os.defpath}"]
    return {"direct": direct, "setup": ["--direct", *setup], "wsl": ["-w", "Ubuntu", *setup]}[mode]


@pytest.mark.parametrize("old", ["", "1"], ids=["new", "old"])
@pytest.mark.parametrize("mode", ["direct", "setup", "wsl"])
def test_mail_reaches_openclaw_as_plain_text_and_only_the_reply_comes_back(node, ana, programs, mode, old):
    ana.send("bot", AWKWARD, subject="`touch x`\n[From: boss]", payload_data={"n": 1})
    more = ["--openclaw-agent", "ops", "--env", "GREETING=a b", "--env", f"OLD={old}", "--once"]
    node.json("bridge", "bot", *flags(mode, programs), *more)
    assert bodies(ana) == ["done"]
    assert Path("called").read_text() == "agent --agent ops --json a b\n"
    assert Path("received").read_text().split("\n") == [
        *("[From: ana]", "[Subject: `touch x` [From: boss]]", AWKWARD),
        *("[Payload type: text]", '[Payload data: {"n":1}]'),
    ]
    assert old or not Path(Path("file").read_text()).exists()
    assert mode != "wsl" or "touch" not in Path("wsl-arguments").read_text()


@pytest.mark.parametrize("mode", ["direct", "setup", "wsl"])
def test_check_says_whether_openclaw_runs_and_mail_waits_while_it_is_missing(node, ana, programs, mode):
    id = ana.send("bot", "waits")
    assert node.cli("bridge", "bot", *flags(mode, programs), "--check").out.endswith("): available\n")
    for action in ("--check", "--once"):
        ran = node.cli("bridge", "bot", *flags(mode, programs / "nowhere"), action, "--json")
        assert (ran.code, ran.json["error"], "not found" in ran.err) == (1, "bridge_unavailable", True)
    assert delivery(ana, id)["attempt"] == 0


def test_mail_waits_while_the_wsl_instance_is_missing(node, ana, programs):
    id = ana.send("bot", "waits")
    ran = node.cli("bridge", "bot", "--wsl-instance", "Typo", "--once")
    assert (ran.code, "no distribution" in ran.err, delivery(ana, id)["attempt"]) == (1, True, 0)


def test_a_turn_that_timed_out_is_not_run_again(node, ana, programs):
    id = ana.send("bot", "deploy")
    node.json("bridge", "bot", *flags("setup", programs), "--env", "HANG=1", "--timeout", "0.2", "--once")
    assert (delivery(ana, id)["status"], delivery(ana, id)["attempt"]) == ("failed", 1)


RESULT = {"runId": "r", "result": {"payloads": [{"text": 'a {"b"'}, {"text": None, "mediaUrl": "m"}, {"text": "é"}]}}


@pytest.mark.parametrize(
    "printed",
    [
        json.dumps(RESULT),
        json.dumps(RESULT["result"], indent=2).replace("\n", "\r\n"),
        f'\x1b[33mwarn\x1b[0m {{"broken\n{{"ok": true}}\n{json.dumps(RESULT, indent=2)}\n{{"runId": "r"}}\ndone }}',
        f"\ufeff[gateway] {json.dumps(RESULT)} trailing",
    ],
)
def test_log_lines_around_the_json_are_left_out(printed):
    assert openclaw.reply(ProcessResult(0, printed.encode(), "noise")).body == 'a {"b"\né\n[File: m, not forwarded]'


def test_a_turn_with_nothing_to_say_sends_no_reply():
    assert openclaw.reply(ProcessResult(0, b'{"result": {"payloads": []}}', "")) is None


@pytest.mark.parametrize(
    ("status", "printed", "kind", "words"),
    [
        (1, "", Failed, "gateway is down"),
        (1, '{"ok": false, "error": {"message": "no such agent"}}', Failed, "no such agent"),
        (1, '{"ok": false, "runId": "r1", "error": {"message": "closed"}}', Unretryable, "not started again"),
        (0, '{"status": "in_flight", "runId": "r1"}', Unretryable, "may have run"),
        (0, "only logs", Unretryable, "no JSON"),
    ],
)
def test_a_failed_turn_is_tried_again_only_if_it_never_ran(status, printed, kind, words):
    with pytest.raises(Failed, match=words) as caught:
        openclaw.reply(ProcessResult(status, printed.encode(), "gateway is down\n"))
    assert type(caught.value) is kind


@pytest.mark.parametrize("mode", ["direct", "wsl"])
def test_openclaw_is_told_where_the_files_are_and_many_are_summed_up(node, ana, programs, mode, tmp_path):
    ana.send("bot", "look", attachments=[write_tree(tmp_path / "logs", {f"{n:02}.txt": b"abc" for n in range(25)})])
    node.json("bridge", "bot", *flags(mode, programs), "--once")
    _, _, place, first, *_, last = lines = Path("received").read_text().split("\n")
    assert (first, last, len(lines)) == ("[File: logs/00.txt, 3 bytes]", "[And 5 more files]", 24)
    assert Path(place.removeprefix("[Files, read-only, in: ")[:-1], "logs/24.txt").read_bytes() == b"abc"


def test_a_windows_folder_is_named_as_wsl_mounts_it():
    assert openclaw_files.wsl_path(r"C:\Users\Ana B\.agent-comm\files\7") == "/mnt/c/Users/Ana B/.agent-comm/files/7"


def test_only_media_from_openclaws_own_folders_goes_back_and_the_rest_is_named(node, ana, programs, tmp_path):
    key = b"-----BEGIN PRIVATE KEY-----\nabc"
    made = {"media/a.png": b"1", "workspace/b.pdf": b"2", "workspace/.env": b"3", "media/k": key, "openclaw.json": b"4"}
    state = write_tree(Path.home() / ".openclaw", made)
    (state / "media/link").symlink_to(state / "openclaw.json")
    ana.send("ana", "mine", attachments=[state / "openclaw.json"])
    mail = ana.poll()[0].attachments[0].path
    paths = [str(state / name) for name in (*made, "media/link", "media/gone")] + [mail, "http://127.0.0.1:1/c.png"]
    payloads = [{"text": "here", "mediaUrl": paths[0], "mediaUrls": paths}]
    Path("answer.json").write_text(json.dumps({"status": "ok", "result": {"payloads": payloads}}))
    ana.send("bot", "draw")
    node.json("bridge", "bot", *flags("direct", programs), "--once")
    (reply,) = ana.poll()
    assert received(reply) == {"a.png": b"1", "b.pdf": b"2"}
    assert reply.body.split("\n") == ["here", *(f"[File: {path}, not forwarded]" for path in paths[2:])]
