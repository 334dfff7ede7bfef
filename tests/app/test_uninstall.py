"""`uninstall`, on a scratch HOME and against the stand-in for systemctl."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from agent_comm.cli.main import run
from agent_comm.hooks.clients import CLIENTS
from agent_comm.node import liveness
from agent_comm.node.home import Home
from support.nodes import cli
from support.user_files import write

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the paths here are Linux's"),
    pytest.mark.usefixtures("managers"),
]

LOCAL = ("--host", "127.0.0.1", "--port", "0")
CLAUDE, SETTINGS, CODEX, GEMINI = ".claude.json", ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"
AS_PEOPLE_SAVE_THEM = {
    CLAUDE: b'{"numStartups":3,"mcpServers":{}}',
    SETTINGS: b'\xef\xbb\xbf{\r\n\t"permissions": {"allow": ["mcp__agent-comm__comm_poll"]},\n\t"hooks": {}\r\n}',
    CODEX: b'# Caf\xc3\xa9\r\nmodel   = "o"  # mine',
    GEMINI: '// Café\r\n{\r\n   "theme": "x", /* odd */\r\n     }\r\n\r\n'.encode("utf-16"),
    ".config/opencode/opencode.jsonc": b'{"permission": "ask"} // mine',
    ".copilot/mcp-config.json": b"",
}


def text(name):
    return (Path.home() / name).read_text()


def snapshot(folder=None):
    """Every file, folder and link, with its mode and content."""
    return {
        path: (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in (folder or Path.home()).rglob("*")
    }


def done(*words):
    ran = cli(*words, "--json")
    assert ran.code == 0, ran.err
    return ran.json


def uninstall(*flags, home=None):
    return done(*(("--home", home) if home else ()), "uninstall", "--yes", *flags)


@pytest.mark.long
def test_after_setup_and_uninstall_the_users_folder_is_as_it_was_and_mail_stays_until_a_purge(tmp_path):
    for name, content in AS_PEOPLE_SAVE_THEM.items():
        write(name, content).chmod(0o640)
    for folder in (".cursor", ".config/Claude", ".config/Code/User", ".gemini/policies"):
        (Path.home() / folder).mkdir(parents=True)
    before, home = snapshot(), tmp_path / "home"
    assert done("--home", home, "setup", "--yes", *LOCAL)["clients"] == list(CLIENTS)
    done("--home", home, "service", "install", "bridge", "bot", "--exec", "/bin/cat")
    done("--home", home, "register", "bob")
    done("--home", home, "send", "ana", "bob", "kept")

    assert len(uninstall(home=home)["services"]) == 2
    assert snapshot() == before
    assert not (liveness.relay_is_running(Home(home)) or liveness.is_live(Home(home), "bot"))
    assert "kept" in cli("--home", home, "poll", "bob").out

    done("--home", home, "setup", "--yes", *LOCAL)
    assert uninstall("--purge", home=home)["purged"]
    assert (snapshot(), home.exists()) == (before, False)


@pytest.mark.parametrize("has_configs", [True, False])
def test_every_clients_files_come_back_to_the_byte_and_a_second_run_changes_nothing(has_configs):
    for name, content in AS_PEOPLE_SAVE_THEM.items() if has_configs else ():
        write(name, content).chmod(0o640)
    before = snapshot()
    for client in CLIENTS:
        done("install", client, "--agent", "bob")
    done("install", "claude-code")
    assert uninstall()["changed"]
    assert snapshot() == before
    assert (uninstall()["changed"], snapshot()) == (False, before)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_links_stay_links_even_where_two_clients_share_a_file_or_one_leads_nowhere(link):
    real = write("dotfiles/mcp.json", '{"mcpServers": {} }')
    for name in (".cursor/mcp.json", ".config/Claude/claude_desktop_config.json"):
        (Path.home() / name).parent.mkdir(parents=True)
        link(real, Path.home() / name)
    (Path.home() / CLAUDE).symlink_to("dotfiles/absent.json")
    before = snapshot()
    for client in ("cursor", "claude-desktop", "claude-code"):
        done("install", client)
    uninstall()
    assert snapshot() == before
    assert real.samefile(Path.home() / ".cursor/mcp.json")


def test_what_changed_in_between_stays_and_the_rest_is_as_it_was():
    write(CLAUDE, '{"numStartups":3,"mcpServers":{}}')
    write(CODEX, 'model = "o"\nlast = 1')
    for client in ("claude-code", "codex", "gemini"):
        done("install", client)
    write(CLAUDE, text(CLAUDE).replace(":3", ":41"))
    write(CODEX, text(CODEX).replace('"o"', '"p"'))
    write(SETTINGS, text(SETTINGS).replace('"allow": [', '"allow": [\n      "Bash(ls)",'))
    write(".gemini/policies/mine.toml", "")
    uninstall()
    assert (text(CLAUDE), text(CODEX)) == ('{"numStartups":41,"mcpServers":{}}', 'model = "p"\nlast = 1')
    assert json.loads(text(SETTINGS)) == {"permissions": {"allow": ["Bash(ls)"]}}
    assert [path.name for path in (Path.home() / ".gemini").rglob("*")] == ["policies", "mine.toml"]


def test_codex_forgets_its_trust_in_our_hooks_and_keeps_that_in_the_users():
    done("install", "codex")
    hooks, file = json.loads(text(".codex/hooks.json")), Path.home() / ".codex/hooks.json"
    hooks["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "say done"}]})
    file.write_text(json.dumps(hooks))
    keys = [f"{file}:stop:0:0", f"{file}:stop:0:1", f"{file}:stop:1:0", "/elsewhere/hooks.json:stop:0:0"]
    write(CODEX, text(CODEX) + "".join(f'\n[hooks.state."{k}"]\ntrusted_hash = "{n}"\n' for n, k in enumerate(keys)))
    uninstall()
    state = {keys[0]: {"trusted_hash": "2"}, keys[3]: {"trusted_hash": "3"}}
    assert tomllib.loads(text(CODEX)) == {"hooks": {"state": state}}


def test_another_homes_entries_and_those_over_http_stay_with_their_approvals_and_backups(tmp_path):
    write(SETTINGS, "{}")
    for client in ("claude-code", "opencode", "copilot"):
        done("--home", tmp_path / "other", "install", client)
    write(CODEX, cli("install", "codex", "--print", "--url", "desk").out)
    write(".cursor/mcp.json", '{"mcpServers": {"agent-comm": {"command": "npx", "args": ["a-namesake"]}}}')
    before = snapshot()
    done("install", "gemini")
    notes = " ".join(uninstall()["notes"])
    assert snapshot() == before
    for words in ("for another home", "over HTTP", "another program"):
        assert words in notes


def test_of_two_homes_hooks_in_one_file_only_this_ones_go(tmp_path):
    done("--home", tmp_path, "install", "cursor")
    theirs = json.loads(text(".cursor/hooks.json"))
    ours = json.loads(done("install", "cursor", "--print")["files"][1]["snippet"])
    both = {event: [*ours["hooks"][event], *hooks] for event, hooks in theirs["hooks"].items()}
    write(".cursor/hooks.json", json.dumps(theirs | {"hooks": both}))
    uninstall()
    assert json.loads(text(".cursor/hooks.json")) == theirs
    assert "agent-comm" in text(".cursor/mcp.json")


def test_a_config_that_a_variable_had_moved_is_found_without_the_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "deep" / "codex"))
    done("install", "codex")
    monkeypatch.delenv("CODEX_HOME")
    uninstall()
    assert snapshot() == snapshot(tmp_path) == {}


def test_entries_in_the_projects_that_the_clients_remember_go_too(tmp_path):
    ours, relative = {"command": "agent-comm", "args": ["mcp"]}, {"command": "agent-comm", "args": ["--home=.", "mcp"]}
    shop, blog = tmp_path / "shop", tmp_path / "blog"
    write(CLAUDE, json.dumps({"projects": {str(shop): {"mcpServers": {"agent-comm": ours}}, "/gone": {}}}))
    write(CODEX, f'[projects."{blog}"]\n')
    write(shop / ".mcp.json", json.dumps({"mcpServers": {"agent-comm": ours, "db": {}}}))
    write(shop / ".claude/settings.local.json", '{"permissions": {"allow": ["mcp__agent-comm__comm_poll", "Read"]}}')
    write(blog / ".codex/config.toml", "a = 1\n\n" + done("install", "codex", "--print")["files"][0]["snippet"])
    write(blog / ".cursor/mcp.json", untouched := json.dumps({"mcpServers": {"agent-comm": relative}}))
    uninstall()
    assert json.loads(text(CLAUDE))["projects"][str(shop)] == {"mcpServers": {}}
    assert json.loads(text(shop / ".mcp.json")) == {"mcpServers": {"db": {}}}
    assert json.loads(text(shop / ".claude/settings.local.json")) == {"permissions": {"allow": ["Read"]}}
    assert (text(blog / ".codex/config.toml"), text(blog / ".cursor/mcp.json")) == ("a = 1\n", untouched)


def test_it_lists_what_it_would_do_and_does_it_only_after_a_yes(monkeypatch):
    done("install", "cursor")
    before, ran = snapshot(), cli("uninstall", stdin=b"y\n")
    assert (ran.code, "--yes" in ran.err, f"Delete {Path.home()}/.cursor/mcp.json" in ran.out) == (1, True, True)
    listed = done("uninstall", "--dry-run", "--purge")
    assert (listed["changed"], [file["action"] for file in listed["files"]]) == (False, ["deleted"] * 2)
    for typed, code, after in ((b"\n", 1, before), (b"no\n", 1, before), (b" Y \n", 0, {})):
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
            keys.write(typed)
            monkeypatch.setattr(sys, "stdin", stdin)
            assert (run(["uninstall"]), snapshot()) == (code, after)


def test_a_broken_config_is_named_keeps_its_backup_and_the_node_and_holds_up_no_other():
    write(GEMINI, "{}")
    write(CLAUDE, '{"not ours": "é'.encode("cp1252"))
    for words in (("install", "gemini"), ("install", "cursor"), ("register", "bob")):
        done(*words)
    good = text(GEMINI)
    write(GEMINI, good + "}")
    ran = cli("uninstall", "--yes", "--purge", "--json")
    assert (ran.code, ran.json["error"], GEMINI in ran.err, CLAUDE in ran.err) == (
        1,
        "uninstall_incomplete",
        True,
        False,
    )
    assert (Home.locate().spool.exists(), (Path.home() / ".cursor").exists()) == (True, False)
    write(GEMINI, good)
    uninstall("--purge")
    assert (text(GEMINI), Home.locate().path.exists()) == ("{}", False)


def test_a_purge_deletes_only_what_a_node_writes_and_says_what_is_lost(node, tmp_path):
    node.json("register", "bob")
    node.json("send", "ana", "bob", "unread", "--attach", write(tmp_path / "a.txt", "a"))
    node.json("--transport", "file", "send", "ana", "bob", "as a file")
    theirs = ["notes.txt", "coordination.db-mine", "keys/nats.creds", "files/cv.pdf", "worktrees/bot-1/draft.txt"]
    for name in theirs:
        write(node.home / name, "mine")
    (node.home / "files/7").symlink_to(write(tmp_path / "outside/b.txt", "b").parent)
    notes = " ".join(uninstall("--purge", home=node.home)["notes"])
    left = {str(path.relative_to(node.home)) for path in node.home.rglob("*") if not path.is_dir()}
    assert (left, text(tmp_path / "outside/b.txt")) == (set(theirs), "b")
    for words in ("1 unread message", "git worktree remove", "nats.creds"):
        assert words in notes
    assert not uninstall("--purge", home=node.home)["changed"]


def test_a_purge_leaves_a_folder_that_is_no_node_and_deletes_a_node_that_is_damaged(node, tmp_path):
    for name in ("config.toml", "files/1", "coordination.db"):
        write(tmp_path / "project" / name, "not ours, and no database either")
    before = snapshot(tmp_path / "project")
    assert not uninstall("--purge", home=tmp_path / "project")["changed"]
    assert snapshot(tmp_path / "project") == before
    shutil.copy(tmp_path / "project/coordination.db", node.home)
    uninstall("--purge", home=node.home)
    assert not node.home.exists()


def test_a_purge_never_parts_keys_from_their_spool_that_is_elsewhere(monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_COMM_DB_PATH", str(tmp_path / "mail.db"))
    done("register", "bob")
    ran = cli("--home", Home.locate().path, "uninstall", "--purge", "--yes")
    assert (ran.code, "mail.db" in ran.err, Home.locate().keys.exists()) == (1, True, True)
    uninstall("--purge")
    assert snapshot() == snapshot(tmp_path) == {}


def test_a_purge_knows_every_name_that_the_source_puts_beside_a_spool(node):
    source = (path for name in ("app", "node", "relay") for path in (Path(__file__).parents[2] / name).rglob("*.py"))
    suffixes = {found for path in source for found in re.findall(r'beside_spool\("(-\w.*?)"', path.read_text("utf-8"))}
    assert "-search" in suffixes
    for suffix in suffixes:
        Home(node.home).beside_spool(suffix).touch()
    uninstall("--purge", home=node.home)
    assert list(node.home.glob("*")) == []


@pytest.mark.long
def test_a_purge_is_refused_while_the_node_is_in_use_and_says_what_the_mesh_will_see(pair):
    laptop, desk = pair
    laptop.json("install", "cursor")
    before, ran = snapshot(), laptop.cli("uninstall", "--purge", "--yes", "--json")
    assert (ran.json["error"], f"pid {laptop.relay.pid}" in ran.err, snapshot()) == ("home_in_use", True, before)
    laptop.stop()
    assert f"pid {os.getpid()}" in laptop.cli("uninstall", "--purge", "--yes").err
    laptop.close()
    said = laptop.cli("uninstall", "--purge", "--yes").out
    assert "desk will still list this node" in said
    assert "agent-comm peers revoke laptop" in said
    assert (laptop.home.exists(), desk.json("peers", "revoke", "laptop")["name"]) == (False, "laptop")
