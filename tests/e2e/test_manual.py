"""The manual says what is so."""

import re
import shlex
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
import typer

from agent_comm.cli import main
from agent_comm.node.settings import DEFAULTS, Settings
from support.nodes import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(block):
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines() if line.startswith("agent-comm ")]


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    links = {page: re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")) for page in PAGES}
    assert [(page.name, link) for page in PAGES for link in links[page] if not (page.parent / link).exists()] == []
    assert {ROOT / link for link in links[PAGES[0]] if link.endswith(".md")} == set(PAGES[1:])


def test_the_reference_names_every_command():
    named = set(re.findall(r"`([\w-]+)", (ROOT / "docs/reference/cli.md").read_text(encoding="utf-8")))
    assert set(typer.main.get_command(main.build()).commands) - named == set()


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/reference/trust.md",
        "docs/guides/signals.md",
        "docs/guides/a2a.md",
        "docs/reference/frames.md",
        "docs/guides/backup.md",
        "docs/guides/person.md",
    ],
)
def test_a_pages_commands_run_in_order(name, monkeypatch):
    for variable in ("CLAUDE_CONFIG_DIR", "APPDATA"):
        monkeypatch.delenv(variable, raising=False)
    results = [(words, cli(*words)) for block in blocks(ROOT / name, "sh") for words in commands(block)]
    assert len(results) >= 3
    assert [(words, ran.err) for words, ran in results if ran.code] == []
    for shown in blocks(ROOT / name, "text"):
        assert shown in results[-1][1].out


def test_the_documented_defaults_are_the_defaults():
    documented = tomllib.loads(blocks(ROOT / "docs/reference/configuration.md", "toml")[0])
    tables = {name: asdict(DEFAULTS[name]) for name in ("discovery", "keys")}
    tables["files"] = {"roots": list(DEFAULTS["files"].roots)}
    assert documented | {"tables": {}, "text": ""} == asdict(Settings()) | tables


def test_every_package_is_listed_for_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    found = {
        ".".join([package, *marker.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert set(setuptools["packages"]) == found
