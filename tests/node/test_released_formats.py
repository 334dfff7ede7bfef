"""What a release stored opens whole. Each file in homes/ is two throw-away nodes, frozen in the middle of a job."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from agent_comm.node import migrations, secrets, signals, tiers, tokens
from agent_comm.team import Handoffs, Spaces
from support.network import Device

FROZEN = Path(__file__).parent / "homes"


def thaw(network, name, frozen):
    keys = network.folder / name / "keys"
    keys.mkdir(parents=True)
    for file, content in frozen["keys_hex"].items():
        (keys / file).write_bytes(bytes.fromhex(content))
    with contextlib.closing(sqlite3.connect(keys.parent / "coordination.db")) as connection:
        connection.executescript("\n".join(frozen["sql"]))
    network.devices.append(device := Device(network, name, False))
    device.start()
    return device


def test_the_current_format_has_a_frozen_home():
    assert (FROZEN / f"format-{migrations.VERSION}.json").exists()


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*.json")), ids=lambda path: path.stem)
def test_a_frozen_pair_of_nodes_carries_on(network, path):
    frozen = json.loads(path.read_text(encoding="utf-8"))
    network.clock.now = frozen["now"]
    laptop, desk = (thaw(network, name, node) for name, node in frozen["nodes"].items())
    ids = ["acked", "failed", "leased", "queued", "outbound"]
    assert [laptop.status(id) for id in ids] == ["acked", "failed", "queued", "queued", "outbound"]
    options = {"subject": "Hello", "priority": "high", "payload_data": {"n": 1}, "status": "building"}
    assert laptop.send("ana", "bob", "Grüße 🌊", idempotency_key="k", **options) == "queued"

    network.settle()
    first, second = desk.poll("robert")
    assert (first.frame, second.body) == (
        "⏦⏦⏦ from ana@laptop ▶ to Robert · high ⟡ building · Hello\nGrüße 🌊",
        "outbound",
    )
    desk.ack("bob", *ids)
    Handoffs(desk.spool, "bob").submit(frozen["handoff"])
    network.settle()
    assert {laptop.status(id) for id in ids} == {"acked"}
    assert Handoffs(laptop.spool, "ana").approve(frozen["handoff"])["state"] == "closed"
    assert [m["address"] for m in Spaces(laptop.spool, "ana").members("tides")] == ["ana@laptop", "Robert@desk"]
    assert tiers.show(laptop.spool, "robert")["tier"] == 4
    assert signals.send(laptop.spool, frozen["signal_token"], {"body": "ping"}).to == "ana"
    assert tokens.admit(laptop.spool, frozen["mcp_token"]).agent == "ana"
    with laptop.spool.read() as db:
        assert [secret.key.hex() for secret in secrets.valid(db, "ana")] == [frozen["secret_hex"]]
