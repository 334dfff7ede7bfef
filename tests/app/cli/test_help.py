"""What `--help` shows."""

import pkgutil
import re
import subprocess
import sys

import pytest
import typer

from agent_comm.cli import commands, main
from support.nodes import cli


@pytest.fixture(scope="module")
def top():
    return typer.main.get_command(main.build())


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)
    monkeypatch.setattr("typer.rich_utils.FORCE_TERMINAL", False)


def paths(command, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from paths(subcommand, (*path, name))


def test_help_begins_with_setup_send_and_poll_and_lists_every_command_in_its_panel(top):
    shown = cli("--help").out
    rows = re.findall(r"^│ (\S+)", shown, re.MULTILINE)
    assert rows[:3] == ["setup", "send", "poll"]
    assert rows[: len(top.commands) + 1] == [*commands.PANEL_OF, "--home"]
    assert set(commands.MODULE_OF.values()) == {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert re.findall(r"^╭─ (.+?) ─", shown, re.MULTILINE) == [*commands.PANELS, "Options"]


def test_no_commands_help_shows_a_python_type_or_cuts_a_word(top):
    found = list(paths(top))
    assert len(found) > 70
    for path in found:
        ran = cli(*path, "--help")
        assert (ran.code, "--help" in ran.out) == (0, True), path
        assert re.findall(r"<[a-z][^>]*>|\b(?:bool|str|int|float)\b|…", ran.out) == [], path


def test_an_option_shows_a_label_only_if_it_takes_a_value():
    shown = cli("poll", "--help").out
    assert re.search(r"--limit +-l +LIMIT +At most", shown) and re.search(r"--json +Print", shown)


def test_loading_every_command_imports_nothing_slow():
    code = "import sys, agent_comm.cli.main as m; m.build(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sqlmodel", "cryptography", "httpx", "fastapi", "mcp", "asyncio", "dotenv"} & set(loaded) == set()
