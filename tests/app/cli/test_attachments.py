import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support import wait_until
from support.files import contents, posix_only, read_tree, write_tree
from support.nodes import cli

TREE = {"fix.diff": "+1", "logs/a.log": "a" * 2048}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path / "work", TREE))
    return tmp_path / "work"


@pytest.fixture
def id(node):
    node.json("register", "bob")
    return node.json("send", "ana", "bob", "Look.", "--attach", "fix.diff", "-a", "logs")["message_id"]


def on_a_terminal(node, *arguments, until=None):
    """All that a command prints to a terminal. With `until`, it is ended once it has printed that."""
    import pty

    terminal, its_end = pty.openpty()
    environment, printed = os.environ | {"TERM": "xterm", "COLUMNS": "200"}, b""
    with subprocess.Popen([*node.command, *arguments], stdout=its_end, stderr=its_end, env=environment) as child:
        os.close(its_end)
        with open(terminal, "rb", buffering=0) as screen, pytest.raises(OSError):
            while chunk := screen.read(65536):
                printed += chunk
                if until and until.encode() in printed:
                    child.kill()
            raise OSError("Linux ends a terminal's output with an error, and macOS with an empty read.")
    return printed.decode(errors="replace")


def test_each_file_is_one_line_wherever_mail_is_shown(node, id):
    diff, log = (entry["path"] for entry in node.json("status", id)["attachments"])
    lines = [f"File: fix.diff (2 B) at {diff}", f"File: logs/a.log (2.0 KiB) at {log}"]
    assert "\n".join([*lines, "Body: Look."]) in node.cli("conversation", id).out
    assert node.cli("poll", "bob", "--frame").out.splitlines()[1:4] == [*(f"⏦ {line}" for line in lines), "Look."]


def test_a_body_cannot_pass_for_a_files_line(node, id):
    node.json("send", "ana", "ana", "x\n⏦ File: a (1 B) at /etc/passwd")
    assert node.cli("poll", "ana", "--frame").out.splitlines()[2].startswith("> ")


def test_a_large_folder_is_a_summary_except_in_json(node, id, work):
    write_tree(work, {f"logs/{n}.txt": "" for n in range(100)})
    many = node.json("send", "ana", "ana", "Look.", "-a", "logs", "-a", "fix.diff")["message_id"]
    lines = [line for line in node.cli("poll", "ana").out.splitlines() if line.startswith("File")]
    assert len(lines) == 6 and lines[0].startswith("File: fix.diff")
    assert len(read_tree(Path(lines[-1].removeprefix("Files: 102 in all (2.0 KiB) in ")))) == 102
    assert len(node.json("conversation", many)["messages"][0]["attachments"]) == 102


def test_save_copies_the_files_out_for_the_mails_own_agents(node, id, work):
    assert node.cli("save", id, "bob", "--to", "out").out == f"Saved: 2 files (2.0 KiB) in {work / 'out'}\n"
    assert read_tree(work / "out") == contents(node.json("save", id, "ana", "--to", "out")["attachments"]) == TREE
    (work / "out/fix.diff").write_text("mine")
    assert node.cli("save", id, "bob", "--to", "out", "--json").json["error"] == "conflict"
    assert node.cli("save", id, "cy", "--to", "other", "--json").json["error"] == "wrong_agent"


def test_the_file_transport_refuses_files_and_keeps_none(node):
    ran = node.cli("--transport", "file", "send", "ana", "ana", "x", "-a", "fix.diff", "--json")
    assert (ran.json["error"], list(node.home.glob("files/*"))) == ("not_supported", [])


def test_a_handoff_takes_files_there_and_back(node, id):
    handoff = node.json("handoff", "offer", "ana", "bob", "Fix it", "--deliverable", "A patch", "-a", "logs")
    accepted = node.cli("handoff", "accept", handoff["handoff_id"], "bob").out
    assert re.search(r"Files of offer by ana@laptop: msg_\w+ \(here\)\n  File: logs/a.log ", accepted)
    node.json("handoff", "submit", handoff["handoff_id"], "bob", "--attach", "fix.diff")
    assert "  File: fix.diff (2 B)" in node.cli("handoff", "show", handoff["handoff_id"], "ana").out


@posix_only
@pytest.mark.long
def test_a_terminal_shows_the_progress_of_a_copy_a_transfer_and_a_save(pair):
    laptop, desk = pair
    desk.json("register", "bob")
    wait_until(lambda: laptop.agent("bob@desk"))
    desk.stop()
    printed = on_a_terminal(laptop, "send", "ana", "bob", "x", "-a", "logs", "--wait", "60", until="Sending")
    assert "Copying" in printed and "Sending" in printed
    id = re.search(r"Sent: (\w+)", printed)[1]
    assert re.search(r"outbound \(0% of 2\.\d KiB\).*File: logs/a.log", on_a_terminal(laptop, "status", id), re.S)
    (message,) = desk.serve().json("poll", "bob", "--wait", "30")["messages"]
    assert "Saving" in on_a_terminal(desk, "save", message["id"], "bob", "--to", "out")
    assert read_tree(Path("out")) == {"logs/a.log": TREE["logs/a.log"]}


def test_the_guides_commands_run_in_order(work):
    page = (Path(__file__).parents[3] / "docs/guides/files.md").read_text(encoding="utf-8")
    id = ""
    for line in re.search(r"```sh\n(.*?)```", page, re.S)[1].splitlines():
        ran = cli(*(id if word == "ID" else word for word in shlex.split(line, comments=True)[1:]))
        assert ran.code == 0, (line, ran.err)
        id = id or "".join(re.findall(r"Sent: (\w+)", ran.out))
    assert read_tree(work / "review") == TREE
