"""The real Codex and Gemini CLIs, with a scratch HOME, nothing of our environment, and no network but loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import codex_driver, wait_until


@pytest.fixture
def isolated(interop, tmp_path, monkeypatch):
    unshare, ip, node = (
        shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin") for name in ("unshare", "ip", "node")
    )
    if not (unshare and ip and node):
        pytest.skip("a network namespace needs Linux's unshare and ip, and the clients need node")
    # Its own process ids too, so that nothing a client starts outlives it.
    prefix = [unshare, *(["--map-root-user"] if os.geteuid() else []), "--net", "--pid", "--kill-child", "--mount-proc"]
    prefix += ["/bin/sh", "-c", '"$0" link set lo up && "$@"', ip]
    tried = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"cannot make a network namespace: {tried.stderr.strip()}")
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    environment = {"HOME": str(Path.home()), "PATH": f"{interop}/node_modules/.bin:{Path(node).parent}:/usr/bin:/bin"}
    (folder := tmp_path / "shop").mkdir()

    def run(*command):
        done = subprocess.run(
            [*prefix, *command],
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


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
    assert node.agent("gemini-shop@laptop")
