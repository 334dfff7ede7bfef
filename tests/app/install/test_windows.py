"""What `install` and `service` write for Windows."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from agent_comm.install import config_files, launch
from agent_comm.node import liveness
from agent_comm.service import windowless
from agent_comm.service.windows import TaskScheduler
from support import wait_until, windows_only

pytestmark = pytest.mark.platform


def stop_hooks(settings):
    return [hook for group in json.loads(settings.read_text())["hooks"]["Stop"] for hook in group["hooks"]]


def test_claude_codes_hooks_need_no_shell_and_replace_the_lines_of_an_earlier_release(node, monkeypatch):
    monkeypatch.setattr(launch, "_ON_WINDOWS", True)
    earlier = (
        '"C:/Program Files/python.exe" -P -m agent_comm --home C:/mail hook stop --client claude-code --agent auto'
    )
    mine = {"type": "command", "command": "beep", "args": ["hook", "stop"]}
    (settings := Path.home() / ".claude" / "settings.json").parent.mkdir()
    settings.write_text(json.dumps({"hooks": {"Stop": [{"hooks": [mine, {"type": "command", "command": earlier}]}]}}))

    assert (node.json("install", "claude-code")["changed"], node.json("install", "claude-code")["changed"]) == (1, 0)
    kept, stop, _ = stop_hooks(settings)
    assert (kept, stop["command"]) == (mine, sys.executable)
    assert stop["args"][:7] == ["-P", "-m", "agent_comm", "--home", str(node.home), "hook", "stop"]
    findings = node.cli("doctor", "--json").json["findings"]
    assert "claude-code uses this node." in [finding["message"] for finding in findings]

    node.json("install", "claude-code", "--remove")
    assert stop_hooks(settings) == [mine]


@pytest.mark.parametrize(
    ("there", "changed"),
    [([], ["own"]), (["own"], ["own"]), (["usual"], ["usual"]), (["own", "usual"], ["own", "usual"])],
)
def test_the_packaged_claude_desktop_gets_the_file_that_it_reads_and_none_is_hidden(node, there, changed):
    package = Path(os.environ["LOCALAPPDATA"], "Packages", "Claude_pzs8sxrjxfjjc")
    package.mkdir(parents=True)
    folders = {"own": package / "LocalCache" / "Roaming", "usual": config_files._applications()}
    paths = {name: folder / "Claude" / "claude_desktop_config.json" for name, folder in folders.items()}
    for name in there:
        paths[name].parent.mkdir(parents=True)
        paths[name].write_text('{"theme": "dark"}')

    def installed():
        return [name for name, path in paths.items() if path.exists() and "agent_comm" in path.read_text()]

    node.json("install", "claude-desktop")
    assert installed() == changed
    node.json("install", "claude-desktop", "--remove")
    assert installed() == []


@windows_only
def test_a_task_is_the_accounts_whatever_userdomain_says(node, monkeypatch):
    import win32api

    monkeypatch.setenv("USERDOMAIN", "WORKGROUP")
    task = ElementTree.fromstring(node.cli("service", "install", "--print", "windows").out)
    account = win32api.GetUserNameEx(win32api.NameSamCompatible).lower()
    assert [user.text.lower() for user in task.iterfind(".//{*}UserId")] == [account] * 2


@windows_only
def test_a_tasks_process_is_found_and_the_relay_ends_with_it(node):
    name, home = f"agent-comm-{os.urandom(4).hex()}", node.spool.home
    words = [f"{node.home / name}.log", "", "--home", str(node.home), "serve", "--host", "127.0.0.1", "--port", "0"]
    pythonw = sys.executable.replace("python.exe", "pythonw.exe")
    with subprocess.Popen([pythonw, "-P", "-m", windowless.__name__, *map(windowless.pack, words)]) as task:
        try:
            wait_until(lambda: liveness.relay_note(home), 120)
            assert TaskScheduler().pid(name) == task.pid
        finally:
            task.kill()
    wait_until(lambda: not liveness.relay_is_running(home))
