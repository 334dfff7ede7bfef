"""Codex's app server, as its editors use it, and the clients' own lists of servers."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest

from support import codex_driver, wait_until


@pytest.fixture
def isolated(sandbox, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    return partial(sandbox.run, folder=folder)


@pytest.mark.long
def test_codex_lists_our_server_and_one_of_its_threads_wakes_another(node, isolated):
    node.json("install", "codex")
    (listed,) = json.loads(isolated("codex", "mcp", "list", "--json").stdout)
    assert (listed["name"], listed["enabled"], listed["transport"]["command"]) == ("agent-comm", True, sys.executable)

    seen = json.loads(isolated(sys.executable, "-P", codex_driver.__file__, "codex-shop").stdout)
    assert "Your agent-comm address is codex-shop@laptop." in seen["introductions"][0]
    assert "Your agent-comm address is codex-shop-2@laptop." in seen["introductions"][1]
    assert (seen["woke_first"], seen["turns"]) == (True, 3)
    assert seen["wake"] == "agent-comm: 1 message is waiting. Call comm_poll to read it."
    assert [(message["id"], message["from"]) for message in seen["polled"]] == [
        (seen["sent"]["message_id"], "codex-shop-2")
    ]
    wait_until(lambda: node.agent("codex-shop@laptop")["status"] == "offline")

    node.json("install", "codex", "--remove")
    assert json.loads(isolated("codex", "mcp", "list", "--json").stdout) == []


@pytest.mark.long
def test_gemini_connects_to_our_server_from_a_config_with_comments(node, isolated, tmp_path):
    (folder := Path.home() / ".gemini").mkdir()
    (folder / "settings.json").write_text('{\n  // mine\n  "ui": {"hideBanner": true} // mine too\n}\n')
    (folder / "trustedFolders.json").write_text(json.dumps({str(tmp_path / "shop"): "TRUST_FOLDER"}))
    node.json("install", "gemini")
    done = isolated("gemini", "mcp", "list")
    (line,) = (line for line in (done.stdout + done.stderr).splitlines() if "agent-comm:" in line)
    assert line.endswith("- Connected")
    # A listing is no window, so it takes no name.
    assert node.json("agents")["agents"] == []
