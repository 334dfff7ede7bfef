import json
from pathlib import Path

import pytest

from agent_comm.node.home import Home, typed
from agent_comm.node.person import admin
from support import wait_until
from support.nodes import cli


def problems(node, *words):
    return [problem["code"] for problem in node.json("away", *words)["problems"]]


def in_doctor(node):
    return [each["code"] for each in node.cli("doctor", "--json").json["findings"] if each["check"] == "away"]


def test_it_needs_a_person_and_keeps_to_the_one_that_it_was_given(node):
    assert "person add" in node.cli("away", "on").err
    assert node.json("away")["away"] is False
    admin.add(node.spool, "ada")
    assert node.json("away", "ON", "--timeout", "90")["timeout_seconds"] == 5400
    admin.add(node.spool, "eve")
    assert "go to ada@laptop, and wait 90 minutes." in node.cli("away", "on").out
    assert node.json("away", "off")["person"] is None
    assert "ada@laptop, eve@laptop" in node.cli("away", "on").err
    on = node.json("away", "on", "--person", "@Eve@laptop", "--timeout", "2h")
    assert (on["person"], on["timeout_seconds"]) == ("eve@laptop", 7200)
    admin.remove(node.spool, "eve")
    assert (node.json("away")["person"], problems(node)[0]) == ("eve@laptop", "away_no_person")
    assert node.json("away", "on")["person"] == "ada@laptop"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["maybe"], "on, off"),
        (["off", "--timeout", "1h"], "away on"),
        (["on", "--person", "bob"], "No person is named"),
        *((["on", "--timeout", value], "1 second to 7 days") for value in ("0", "8d", "nan")),
    ],
)
def test_bad_input_changes_nothing(node, words, cause):
    admin.add(node.spool, "ada")
    ran = node.cli("away", *words)
    assert ran.code and cause in ran.err
    assert node.json("away")["away"] is False


def test_it_and_doctor_say_what_is_missing_and_install_replaces_an_older_hook(node, managers):
    admin.add(node.spool, "ada")
    assert in_doctor(node) == []
    assert problems(node, "on") == ["away_no_client", "person_without_relay", "person_not_notified"]
    node.json("install", "claude-code")
    path = Path.home() / ".claude" / "settings.json"
    settings = json.loads(today := path.read_text())
    (hook,) = settings["hooks"]["PermissionRequest"][0]["hooks"]
    hook.update(command=hook["command"].replace("hook ask", "hook permission"), timeout=30)
    path.write_text(json.dumps(settings))
    assert in_doctor(node) == ["away_on", "away_hook_missing"]
    assert "install claude-code" in node.cli("away").err
    node.json("install", "claude-code")
    assert json.loads(path.read_text()) == json.loads(today)
    node.json("install", "codex")
    assert in_doctor(node) == ["away_on", "away_hooks_off"]
    assert problems(node, "off") == in_doctor(node) == []


@pytest.mark.long
def test_a_person_on_another_node_needs_both_relays(pair):
    laptop, desk = pair
    laptop.json("install", "claude-code")
    admin.add(desk.spool, "ada")
    wait_until(lambda: laptop.cli("away", "on").code == 0)
    assert problems(laptop) == []
    desk.stop()
    wait_until(lambda: problems(laptop) == ["person_unreachable"])
    laptop.stop()
    assert "ada@desk cannot be asked" in laptop.cli("away").err


def test_a_restore_that_turns_it_on_again_says_so(node, tmp_path):
    admin.add(node.spool, "ada")
    node.json("away", "on")
    node.json("backup", tmp_path / "saved")
    restored = Home(tmp_path / "restored")
    assert typed(restored, "away") in cli("--home", restored.path, "restore", tmp_path / "saved").err
