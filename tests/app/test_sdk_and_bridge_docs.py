import dataclasses
import logging
import re
import shlex
from pathlib import Path

import pytest

from agent_comm import Client, Message
from agent_comm.testing import Harness

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def blocks(name, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.M | re.S)
    assert found
    return found


@pytest.mark.parametrize(
    "example",
    blocks("reference/sdk.md", "python")
    + blocks("guides/pools.md", "python")[:1]
    + blocks("guides/bridges.md", "python")
    + blocks("guides/agentspool.md", "python"),
    ids=lambda text: str(len(text)),
)
def test_the_sdk_example_runs(example):
    exec(compile(example, "docs/reference/sdk.md", "exec"), {"__name__": "__main__"})


def test_the_sdk_reference_names_every_member():
    members = {*dir(Client), *dir(Harness), *dir(Message), *(field.name for field in dataclasses.fields(Message))}
    named = set(re.findall(r"`(\w+)", page("reference/sdk.md")))
    assert {name for name in members if not name.startswith("_")} - named == set()


@pytest.mark.parametrize(
    ("name", "shown"),
    [("guides/bridges.md", ["Body: HELLO", "Body: anyone there?"]), ("guides/mcp-http.md", ["acmcp_", "Revoked: "])],
)
def test_the_commands_run_in_order(node, monkeypatch, name, shown):
    monkeypatch.setattr(logging.root, "handlers", [])
    printed = ""
    for line in "".join(blocks(name, "sh")).splitlines():
        ran = node.cli(*shlex.split(line)[1:])
        assert ran.code == 0, (line, ran.err)
        printed += ran.out
    assert all(text in printed for text in shown), printed


def test_the_first_commands_of_the_guide_to_pools_share_out_their_tasks(node, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    *_, polled = [node.cli(*shlex.split(line)[1:]) for line in blocks("guides/pools.md", "sh")[0].splitlines()]
    assert "Body: ONE" in polled.out and "Body: TWO" in polled.out
