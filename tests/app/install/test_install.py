import errno
import json
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.install import edit, jsonc, launch
from agent_comm.node import files
from agent_comm.node.names import POSTMASTER
from support.nodes import cli
from support.user_files import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the paths here are Linux's")

# client: (the file with its servers, the key that lists them, the file with its hooks, the event that ends a turn)
PLACES = {
    "claude-code": (".claude.json", "mcpServers", ".claude/settings.json", "Stop"),
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers", None, None),
    "codex": (".codex/config.toml", "mcp_servers", ".codex/hooks.json", "Stop"),
    "gemini": (".gemini/settings.json", "mcpServers", ".gemini/settings.json", "AfterAgent"),
    "copilot": (".copilot/mcp-config.json", "mcpServers", ".copilot/hooks/agent-comm-cli.json", "agentStop"),
    "opencode": (".config/opencode/opencode.json", "mcp", None, None),
    "cursor": (".cursor/mcp.json", "mcpServers", ".cursor/hooks.json", "stop"),
    "vscode": (".config/Code/User/mcp.json", "servers", ".copilot/hooks/agent-comm.json", "Stop"),
}
GEMINI, CODEX = PLACES["gemini"][0], PLACES["codex"][0]
CLAUDE, OPENCODE, POLICY = PLACES["claude-code"][2], PLACES["opencode"][0], ".gemini/policies/agent-comm.toml"

COMMENTED = """\
// Café settings
{
    "theme": "http://not//a comment", /* kept */
    "mcpServers": {
        "other": {"command": "x"} // mine
    },
    "hooks": {
        "AfterAgent": [
            {"hooks": [{"type": "command", "command": "say done"}]}, // trailing comma
        ],
    },
}
"""
TOML = """\
# Café settings
model = "o"  # mine

[mcp_servers.other]
command = "x"

# Trusted folders
[projects."/work"]
trust_level = "trusted"
"""


def read(name):
    text = files.decode((Path.home() / name).read_bytes()).replace("\r", "\n")
    return tomllib.loads(text) if name.endswith(".toml") else jsonc.Document(text).get([])


def tree(backups=True):
    paths = (path for path in Path.home().rglob("*") if path.is_file() and (backups or path.suffix != ".bak"))
    # The ledger is in the node's home, and no client's file.
    return {path: path.read_bytes() for path in paths if path.name != "installed.jsonl"}


def install(*arguments):
    ran = cli("install", *arguments, "--json")
    assert ran.code == 0, ran.err
    return ran.json


@pytest.mark.parametrize("client", PLACES)
def test_install_adds_the_server_and_hooks_once_and_remove_leaves_nothing(client):
    servers, key, hooks, event = PLACES[client]
    assert install(client)["changed"]
    entry = read(servers)[key]["agent-comm"]
    words = entry["command"] if client == "opencode" else [entry["command"], *entry["args"]]
    assert words[0] == sys.executable
    options = ["--compact", "--toolsets", "comm,team", "--client", client, "--agent", "auto"]
    assert words[4:] == ["--home", f"{Path.home()}/.agent-comm", "mcp", *options]
    if hooks:
        assert f"hook stop --client {client} --agent auto" in json.dumps(read(hooks)["hooks"][event])
    before = tree()
    assert "already installed" in cli("install", client).out
    assert tree() == before
    assert install(client, "--remove")["changed"]
    assert tree(backups=False) == {}
    assert not install(client, "--remove")["changed"]


@pytest.mark.parametrize("client", PLACES)
def test_print_shows_what_install_writes_and_touches_nothing(client):
    shown = install(client, "--print", "--agent", "Bob")["files"]
    assert cli("install", client, "--print", "--agent", "Bob").out == "".join(file["snippet"] for file in shown)
    assert list(Path.home().iterdir()) == []
    install(client, "--agent", "Bob")
    assert {Path(file["path"]): file["snippet"].encode() for file in shown} == tree()


@pytest.mark.parametrize("client", PLACES)
def test_the_http_snippet_has_the_endpoint_and_the_token(client):
    for url in ("desk", "http://desk:8420/", " http://desk:8420/mcp"):
        out = cli("install", client, "--print", "--url", url, "--token", "s3cret").out
        config = tomllib.loads(out) if client == "codex" else json.loads(out)
        assert list(config) == [PLACES[client][1]]
        assert '"http://desk:8420/mcp?compact=true"' in out
        assert '"Bearer s3cret"' in out


@pytest.mark.parametrize(("client", "name", "text"), [("gemini", GEMINI, COMMENTED), ("codex", CODEX, TOML)])
@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_comments_and_form_are_kept_and_remove_restores_every_byte(client, name, text, encoding, ending):
    original = text.replace("\n", ending).encode(encoding)
    path = write(name, original)
    path.chmod(0o640)
    backup = Path(install(client)["files"][0]["backup"])
    assert backup.read_bytes() == original
    assert (path.stat().st_mode & 0o777, backup.stat().st_mode & 0o777) == (0o640, 0o600)
    assert list(read(name)[PLACES[client][1]]) == ["other", "agent-comm"]
    lines = iter(path.read_bytes().decode(encoding).replace(",", "").split(ending))
    assert all(line in lines for line in text.replace(",", "").splitlines())
    install(client, "--agent", "bob")
    assert backup.read_bytes() == original
    install(client, "--remove")
    assert path.read_bytes() == original


def test_remove_keeps_what_was_added_to_a_json_file_since():
    path = write(GEMINI, COMMENTED)
    install("gemini")
    path.write_text(path.read_text().replace('"theme"', '// later\n    "colours"'))
    install("gemini", "--remove")
    assert path.read_text() == COMMENTED.replace('"theme"', '// later\n    "colours"')


@pytest.mark.parametrize("later", ["\n# Later\n[tui]\nx = 1\n", "# a last word\n", "\n# Two\n[mcp_servers.two]\n"])
@pytest.mark.parametrize("text", [TOML, ""])
def test_remove_keeps_what_was_added_to_a_toml_file_since(text, later):
    path = write(CODEX, text)
    install("codex")
    path.write_text(path.read_text() + '\n[mcp_servers.agent-comm.env]\nA = "1"\n' + later)
    install("codex", "--remove")
    assert path.read_text().split() == (text + later).split()


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { other = { command = "x" } }',
        'mcp_servers.other.command = "x"\n[tui]\n',
        '[mcp_servers]\nother = { command = "x" }\nagent-comm = { url = "http://old/mcp" }\n',
        '[mcp_servers.agent-comm]\n[mcp_servers.other]\ncommand = "x"\n[mcp_servers.agent-comm.tools.a]\nx = 1\n',
        '[mcp_servers."agent-comm"]\ncommand = "old"\n[tui]\n[mcp_servers.other]\ncommand = "x"\n',
    ],
)
def test_every_way_to_write_a_toml_table_is_merged_into(text):
    write(CODEX, text)
    install("codex")
    assert set(read(CODEX)["mcp_servers"]["agent-comm"]) == {
        "command",
        "args",
        "required",
        "startup_timeout_sec",
        "tools",
    }
    install("codex", "--remove")
    assert read(CODEX)["mcp_servers"] == {"other": {"command": "x"}}


def test_another_agent_replaces_ours_and_keeps_the_users_additions():
    install("gemini")
    config = read(GEMINI)
    config["mcpServers"]["agent-comm"]["trust"] = True
    config["hooks"]["AfterAgent"][0]["hooks"].append({"command": "say done"})
    write(GEMINI, json.dumps(config))
    install("gemini", "--agent", "bob", "--toolsets", "comm")
    config = read(GEMINI)
    assert config["mcpServers"]["agent-comm"]["trust"] is True
    assert " ".join(config["mcpServers"]["agent-comm"]["args"]).endswith("--toolsets comm --client gemini --agent bob")
    commands = [hook["command"] for group in config["hooks"]["AfterAgent"] for hook in group["hooks"]]
    assert [command.split()[-1] for command in commands] == ["done", "bob"]


@pytest.mark.parametrize("locked", [".claude/settings.json", ".claude"])
def test_an_unwritable_config_is_exit_1_and_nothing_is_half_written(locked):
    write(".claude.json", "{}")
    write(".claude/settings.json", "{}")
    (Path.home() / locked).chmod(0o555)
    before = tree()
    ran = cli("install", "claude-code", "--json")
    assert (ran.code, ran.json["error"], tree()) == (1, "client_config_unwritable", before)
    assert f"{Path.home()}/.claude/settings.json" in ran.err


def test_a_disk_that_fills_at_the_second_file_leaves_the_first_as_it_was(monkeypatch):
    write(".claude.json", "{}")
    before, rename = tree(), os.replace

    def full(source, target):
        if Path(target).name == "settings.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        rename(source, target)

    monkeypatch.setattr(os, "replace", full)
    ran = cli("install", "claude-code")
    assert (ran.code, tree()) == (1, before)
    assert "No space left" in ran.err


@pytest.mark.parametrize(
    ("client", "name", "content", "cause"),
    [
        ("claude-code", ".claude/settings.json", '{\n"a": 1\n"b": 2}', "line 3"),
        ("gemini", GEMINI, '{"a": 1', "line 1"),
        ("gemini", GEMINI, "{} {}", "Extra data"),
        ("gemini", GEMINI, "[]", "one JSON object"),
        ("gemini", GEMINI, '{"mcpServers": []}', "mcpServers must be an object"),
        ("gemini", GEMINI, '{"hooks": {"AfterAgent": {}}}', "hooks.AfterAgent must be a list"),
        ("gemini", GEMINI, '{"a": "é"}'.encode("cp1252"), "not UTF-8"),
        ("codex", CODEX, "a = 1\nb =\n", "line 2"),
        ("codex", CODEX, "mcp_servers = 1", "one table for each server"),
    ],
)
def test_a_config_that_cannot_be_merged_into_is_refused_with_the_cause(client, name, content, cause):
    write(name, content)
    before = tree()
    ran = cli("install", client, "--json")
    assert (ran.code, ran.json["error"], tree()) == (1, "client_config_invalid", before)
    assert name in ran.err
    assert cause in ran.err


@pytest.mark.parametrize(
    "text",
    ["", " \n", "// nothing yet", '{"mcpServers":{}}', '{"mcpServers": null, "hooks": {}}', "{ // open\n}"],
)
def test_a_config_with_nothing_in_it_is_filled_and_comes_back(text):
    path = write(GEMINI, text)
    install("gemini")
    assert list(read(GEMINI)["mcpServers"]) == ["agent-comm"]
    install("gemini", "--remove")
    assert path.read_text() == text


def test_a_linked_config_stays_a_link():
    real = write("dotfiles/claude.json", '{"a": 1}')
    (Path.home() / ".claude.json").symlink_to(real)
    install("claude-code")
    assert (Path.home() / ".claude.json").is_symlink()
    assert list(json.loads(real.read_text())) == ["a", "mcpServers"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_two_clients_whose_files_are_one_both_work_and_no_link_is_broken(link):
    real = write("dotfiles/mcp.json", '{"mcpServers": {}}')
    paths = [Path.home() / PLACES[client][0] for client in ("cursor", "claude-desktop")]
    for path in paths:
        path.parent.mkdir(parents=True)
        link(real, path)
    for client in ("cursor", "claude-desktop"):
        assert "set for both" in cli("install", client).out
        # So the server goes by the name that each client announces.
        assert "--client" not in read("dotfiles/mcp.json")["mcpServers"]["agent-comm"]["args"]
    assert "removed for both" in cli("install", "cursor", "--remove").out
    assert real.read_text() == '{"mcpServers": {}}'
    assert all(path.samefile(real) for path in paths)


def test_two_clients_that_would_run_each_others_hooks_are_refused():
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/hooks.json").symlink_to(write(".claude/settings.json", "{}"))
    before, ran = tree(), cli("install", "codex", "--json")
    assert (ran.code, ran.json["error"], tree()) == (1, "client_config_invalid", before)
    assert "one file" in ran.err


APPROVALS = {
    "claude-code": lambda: [rule.rpartition("__")[2] for rule in read(CLAUDE).get("permissions", {}).get("allow", [])],
    "codex": lambda: list(read(CODEX)["mcp_servers"]["agent-comm"].get("tools", [])),
    "gemini": lambda: read(POLICY)["rule"][0]["toolName"] if (Path.home() / POLICY).exists() else [],
    "opencode": lambda: [key[11:] for key, rule in read(OPENCODE)["permission"].items() if rule == "allow"],
    "copilot": lambda: re.findall(r"\w+_\w+", "".join(map(Path.read_text, Path.home().rglob("*approvals.json")))),
}


@pytest.mark.parametrize("client", APPROVALS)
def test_install_approves_each_mail_and_team_tool_says_so_and_ask_takes_that_back(client):
    said = cli("install", client, "--toolsets", "comm, team, state").out
    approved = APPROVALS[client]()
    assert {"comm_send", "comm_poll", "comm_ack", "team_handoff", "team_space"} < set(approved)
    assert not [tool for tool in approved if re.search("secret|cleanup|deregister|signal|state_", tool)]
    assert all(tool in said for tool in approved)
    assert install(client)["approved"] == approved
    install(client, "--toolsets", "comm")
    assert APPROVALS[client]() == [tool for tool in approved if tool.startswith("comm_")]
    assert install(client, "--ask")["approved"] == APPROVALS[client]() == []
    install(client)
    install(client, "--remove")
    assert tree(backups=False) == {}


def test_the_users_own_rules_stay_through_install_and_remove():
    texts = {
        CLAUDE: '{"permissions": {"allow": ["Bash(ls)", "mcp__agent-comm__comm_cleanup"], "deny": ["WebFetch"]}}',
        OPENCODE + "c": '{"permission": {"*": "ask", "agent-comm_comm_send": "deny"}} // mine',
        ".config/opencode/tui.json": '{"plugin": [["./mine.js", {}]]}',
    }
    for name, text in texts.items():
        write(name, text)
    write(CODEX, '[mcp_servers.agent-comm]\nstartup_timeout_sec = 9\ntools.comm_send.approval_mode = "prompt"\n')
    for client in ("claude-code", "opencode", "codex"):
        install(client)
    assert read(CLAUDE)["permissions"]["allow"][:2] == ["Bash(ls)", "mcp__agent-comm__comm_cleanup"]
    rules = read(OPENCODE + "c")["permission"]
    assert [rules[f"agent-comm_comm_{tool}"] for tool in ("send", "poll", "cleanup")] == ["deny", "allow", "ask"]
    entry = read(CODEX)["mcp_servers"]["agent-comm"]
    modes = [entry["tools"][tool]["approval_mode"] for tool in ("comm_send", "comm_poll")]
    assert (entry["startup_timeout_sec"], modes) == (9, ["prompt", "approve"])
    for client in ("claude-code", "opencode"):
        install(client, "--remove")
    assert {name: (Path.home() / name).read_text() for name in texts} == texts


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"agent-comm_*": "deny"}, ["deny"] * 4),
        ("deny", ["deny"] * 4),
        ({"agent-comm_comm_send": "ask"}, ["ask", "allow", "ask", "ask"]),
    ],
)
def test_opencode_gets_no_rule_that_loosens_the_users_and_asks_for_all_that_is_not_approved(rules, expected):
    text = json.dumps({"permission": rules})
    path = write(OPENCODE, text)
    install("opencode", "--toolsets", "comm,state")
    tools = ["comm_send", "comm_poll", "comm_cleanup", launch.tool_names("state")[0]]
    assert [edit.opencode_rule(read(OPENCODE)["permission"], f"agent-comm_{tool}") for tool in tools] == expected
    install("opencode", "--remove")
    assert path.read_text() == text


def test_opencodes_one_word_for_every_tool_still_holds_for_the_others():
    path = write(OPENCODE, '{"permission": "ask"}')
    install("opencode")
    assert next(iter(read(OPENCODE)["permission"].items())) == ("*", "ask")
    install("opencode", "--remove")
    assert path.read_text() == '{"permission": "ask"}'


def test_the_clients_own_variables_move_their_files(monkeypatch, tmp_path):
    for variable, client in {
        "CLAUDE_CONFIG_DIR": "Claude Code",
        "CODEX_HOME": "codex",
        "GEMINI_CLI_HOME": "GEMINI",
    }.items():
        monkeypatch.setenv(variable, str(tmp_path))
        install(client)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    gemini = {".gemini/settings.json", ".gemini/policies/agent-comm.toml"}
    assert written == {".claude.json", "settings.json", "config.toml", "hooks.json", *gemini}
    assert tree() == {}


def test_a_home_with_shell_characters_stays_one_argument(tmp_path):
    home = tmp_path / 'Zoë\'s $(mail); "box"'
    assert cli("--home", home, "install", "cursor").code == 0
    assert shlex.split(read(".cursor/hooks.json")["hooks"]["stop"][0]["command"])[5] == str(home)
    install("cursor", "--remove")
    assert tree(backups=False) == {}


def test_a_windows_command_is_quoted_for_the_clients_shell():
    words = [r"C:\Program Files\python.exe", "--home", r"C:\mail"]
    assert launch._windows_line(words) == '& "C:/Program Files/python.exe" --home C:/mail'


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["emacs"], 1, "claude-code, claude-desktop, codex, gemini, opencode, copilot, cursor, vscode"),
        (["codex", "--agent", "a b"], 1, "letters"),
        (["codex", "--agent", POSTMASTER], 1, "notices"),
        (["codex", "--toolsets", "nope"], 1, "comm"),
        (["codex", "--print", "--url", "ftp://desk"], 1, "URL"),
        (["codex", "--url", "desk"], 2, "--print"),
        (["codex", "--print", "--remove"], 2, "--remove"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(arguments, code, words):
    ran = cli("install", *arguments)
    assert (ran.code, tree()) == (code, {})
    assert words in ran.err


_KEYS = st.text('a/*",} é', max_size=3)
_VALUES = st.recursive(
    st.none() | st.integers() | _KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.dictionaries(_KEYS, _VALUES, max_size=4), _KEYS, _VALUES, st.data())
def test_an_edit_changes_one_member_wherever_the_comments_stand(content, key, value, data):
    def gap():
        return data.draw(st.sampled_from(["", " ", "\n  ", " // NOTE,\n", "/* NOTE\n} */"]))

    members = [f"{gap()}{json.dumps(name)}: {json.dumps(part)}{gap()}" for name, part in content.items()]
    trailing = "," if members and data.draw(st.booleans()) else ""
    text = f"{gap()}{{{','.join(members)}{trailing}{gap()}}}{gap()}"
    document = jsonc.Document(text)
    document.set([key], value)
    content = content | {key: value}
    assert document.get([]) == content
    for name in data.draw(st.permutations(list(content))):
        document.delete([name])
        del content[name]
        assert document.get([]) == content
        if "NOTE" not in text and not trailing:
            assert json.loads(document.text) == content
    assert document.text.count("NOTE") == text.count("NOTE")
