"""A real client that has run with agent-comm, and has written to its config meanwhile, after `uninstall`."""

import tomllib
from pathlib import Path

import pytest

from support.real.clients import Codex

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]


def test_codex_starts_and_its_config_has_neither_our_server_nor_its_trust_in_our_hooks(scene):
    client, config = scene.install(Codex), Path.home() / ".codex/config.toml"
    (original,) = (backup.read_text() for backup in config.parent.glob("*.bak"))
    client.open().close()
    assert {"mcp_servers", "hooks"} <= tomllib.loads(config.read_text()).keys()
    scene.sandbox.run(*scene.laptop.command, "uninstall", "--yes")
    assert config.read_text().startswith(original)
    assert not {"mcp_servers", "hooks"} & tomllib.loads(config.read_text()).keys()
    client.start().await_text(client.ready)
