"""Configs that are links, as they are with a repository of dotfiles, or where two clients share one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import mcp
import pytest

from agent_comm.doctor import clients as doctor
from agent_comm.install import config_files
from agent_comm.install.launch import Launch
from agent_comm.node.home import Home
from support.nodes import Tools, cli
from support.user_files import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the paths here are Linux's")

CURSOR, DESKTOP = ".cursor/mcp.json", ".config/Claude/claude_desktop_config.json"


def relative(real, path):
    path.symlink_to(os.path.relpath(real, path.parent))


def chained(real, path):
    relative(real, middle := real.with_name(f"to-{path.name}-{len(os.listdir(real.parent))}"))
    path.symlink_to(middle)


def dangling(real, path):
    real.unlink(missing_ok=True)
    relative(real, path)


def in_a_linked_folder(real, path):
    """As GNU Stow leaves it: the folder is a link, and the file's own link is relative to where that leads."""
    folder = real.with_name(f"folder-{path.parent.name}")
    if not path.parent.is_symlink():
        path.parent.rename(folder)
        relative(folder, path.parent)
    relative(real, folder / path.name)


LINKS = [os.symlink, os.link, relative, chained, dangling, in_a_linked_folder]


def link(how, real, name):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    how(real, path)
    return path


def snapshot():
    def entry(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and (path.stat().st_nlink, path.read_bytes())

    return {path: entry(path) for path in Path.home().rglob("*")}


def done(*words):
    ran = cli(*words, "--json")
    assert ran.code == 0, ran.err
    return ran.json


def faults():
    return [f"{found.message} {found.remedy}" for found in doctor.configs(Home.locate()) if found.level == "warning"]


@pytest.mark.parametrize("how", LINKS)
def test_two_clients_share_a_file_through_any_kind_of_link_and_get_it_back_as_it_was(how):
    real = write("dotfiles/mcp.json", '{"mcpServers": { }}')
    paths = [link(how, real, name) for name in (CURSOR, DESKTOP)]
    before = snapshot()
    for client in ("cursor", "claude-desktop"):
        done("install", client)
    assert "--client" not in json.loads(real.read_text())["mcpServers"]["agent-comm"]["args"]
    assert all(path.samefile(real) for path in paths) and faults() == []
    done("uninstall", "--yes")
    assert snapshot() == before


@pytest.mark.long
@pytest.mark.anyio
async def test_cursor_still_wakes_once_claude_desktop_is_installed_in_its_file(tmp_path):
    real = write("dotfiles/mcp.json", "{}")
    for name, client in ((CURSOR, "cursor"), (DESKTOP, "claude-desktop")):
        link(relative, real, name)
        done("install", client)
    (shop := tmp_path / "shop").mkdir()
    entry = json.loads(real.read_text())["mcpServers"]["agent-comm"]
    server = mcp.StdioServerParameters(command=entry["command"], args=entry["args"], cwd=shop)
    async with mcp.Client(server, client_info=mcp.types.Implementation(name="cursor-vscode", version="1")) as cursor:
        await Tools(cursor)("comm_heartbeat")
        done("send", "ana", "cursor-shop", "hello")
        (stop,) = json.loads((Path.home() / ".cursor/hooks.json").read_text())["hooks"]["stop"]
        given = json.dumps({"status": "completed", "workspace_roots": [str(shop)]}).encode()
        ran = subprocess.run(stop["command"], shell=True, input=given, capture_output=True, check=True)
    assert "1 message is waiting" in json.loads(ran.stdout)["followup_message"]


@pytest.mark.long
@pytest.mark.parametrize("how", [os.link, chained, dangling])
@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini", "opencode", "copilot", "vscode"])
def test_every_file_of_a_client_may_be_a_link(client, how):
    files = config_files.of(Launch(client, Home.locate(), "auto"))
    reals = [
        write(f"dotfiles/{n}/{file.path.name}", "{}" * (file.whole is None and not file.is_toml))
        for n, file in enumerate(files)
    ]
    paths = [link(how, real, file.path) for real, file in zip(reals, files, strict=True)]
    before = snapshot()
    done("install", client)
    assert all(any(map(path.samefile, filter(Path.exists, reals))) for path in paths)
    assert [fault for fault in faults() if "trust our hooks" not in fault] == []
    done("uninstall", "--yes")
    assert snapshot() == before


@pytest.mark.parametrize("how", [os.link, relative])
@pytest.mark.parametrize("removal", [("uninstall", "--yes"), ("install", "cursor", "--remove")])
def test_a_file_that_we_made_stays_once_it_has_been_given_another_name(how, removal):
    done("install", "cursor")
    other = link(how, Path.home() / CURSOR, DESKTOP)
    assert "an entry of its own" in faults()[0]
    done("install", "claude-desktop")
    assert faults() == []
    done(*removal)
    assert other.samefile(Path.home() / CURSOR) and json.loads(other.read_text()) == {}


@pytest.mark.long
@pytest.mark.parametrize("how", [os.link, relative, dangling])
def test_two_files_of_one_client_may_be_one(how):
    real = write("dotfiles/claude.json", '{"a": 1}')
    for name in (".claude.json", ".claude/settings.json"):
        link(how, real, name)
    before = snapshot()
    done("install", "claude-code")
    assert {"mcpServers", "hooks"} < set(json.loads(real.read_text())) and faults() == []
    assert not done("install", "claude-code")["changed"]
    done("install", "claude-code", "--remove")
    assert "agent" not in real.read_text()
    done("install", "claude-code")
    done("uninstall", "--yes")
    assert snapshot() == before


def test_doctor_says_to_part_files_that_were_linked_after_the_install_and_that_install_refuses():
    done("install", "claude-code")
    link(relative, Path.home() / ".claude/settings.json", ".codex/hooks.json")
    assert ["Make them separate files" in fault for fault in faults()] == [True]


def test_a_server_that_one_client_must_be_named_in_is_refused_for_that_cause():
    real = write("dotfiles/mcp.json", "{}")
    for name in (CURSOR, ".gemini/settings.json"):
        link(relative, real, name)
    before, ran = snapshot(), cli("install", "cursor")
    assert (ran.code, "one file" in ran.err, "other's hooks" in ran.err, snapshot()) == (1, True, False, before)


def test_a_link_to_itself_is_named_and_left_alone():
    link(os.symlink, "mcp.json", CURSOR)
    before, ran = snapshot(), cli("install", "cursor")
    assert (ran.code, "symbolic links" in ran.err, snapshot()) == (1, True, before)
    assert "symbolic links" in faults()[0]
