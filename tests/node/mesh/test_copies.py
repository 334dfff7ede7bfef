"""Two devices that run one home."""

import contextlib
import shutil
import sqlite3

import pytest

from agent_comm.node.agents import peer_list
from agent_comm.node.mesh import rotation
from agent_comm.transports import pairing
from support.network import Device

COPIED = "copy of this node"


def warning(device):
    return peer_list.list_peers(device.spool).get("warning", "")


@pytest.fixture
def copied(network, tmp_path):
    """laptop, and two copies of desk that have been running for a while, with different encryption keys by now."""
    laptop, desk = network.mesh("laptop", "desk")
    shutil.copytree(desk.home.keys, tmp_path / "copy" / "keys")
    with contextlib.closing(sqlite3.connect(tmp_path / "copy" / "coordination.db")) as copy:
        desk.spool._writer.backup(copy)
    network.devices.append(copy := Device(network, "copy", False))
    copy.start()
    for device in (desk, copy):
        rotation.rotate(device.spool)
        device.register(f"on-{device.name}")
    network.settle(20, 3)
    return laptop, desk, copy


def test_both_copies_and_their_peers_say_so_and_the_copies_slow_down(network, copied):
    laptop, desk, copy = copied
    assert COPIED in warning(desk) and COPIED in warning(copy)
    assert laptop.peers()["desk"]["copied"] and "copies of desk" in warning(laptop)
    epochs = set()
    for _ in range(100):
        network.settle(1)
        epochs.add(laptop.protocol.roster.cards[desk.id].epoch)
    assert 2 <= len(epochs) <= 12
    assert COPIED in warning(desk) and COPIED in warning(copy) and laptop.peers()["desk"]["copied"]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("first_survives", [True, False])
def test_the_survivor_is_reachable_within_a_minute_and_the_warnings_end(network, copied, first_survives, restarts):
    laptop, survivor, other = copied if first_survives else (copied[0], copied[2], copied[1])
    # The worst moment is when the other's card has just won.
    for _ in range(60):
        if laptop.protocol.roster.cards[other.id].key == other.protocol.keys.current.public:
            break
        network.settle(1)
    other.stop()
    if restarts:
        survivor.stop()
        survivor.start()
    id = laptop.send("ana", "bob@desk")
    network.settle(11, 5)
    assert [message.id for message in survivor.poll("bob")] == [id]
    assert [address for address in laptop.agents() if "@desk" in address] == [f"on-{survivor.name}@desk"]
    network.settle(4, 60)
    assert (warning(survivor), warning(laptop)) == ("", "")


@pytest.mark.parametrize("keeps_keys", [True, False])
def test_a_copy_that_leaves_neither_revokes_the_other_nor_asks_for_that(network, copied, keeps_keys, monkeypatch):
    _, _, copy = copied
    copy.stop()
    if not keeps_keys:
        shutil.rmtree(copy.home.keys)
    monkeypatch.setattr(pairing, "_say_goodbye", lambda _: pytest.fail("It said goodbye."))
    assert "If another device still runs as desk, leave it so" in pairing.leave(copy.spool)["warning"]
    assert warning(copy) == ""


def test_one_restore_is_not_taken_for_a_copy_however_many_lost_cards_turn_up(network):
    desk, *peers = network.mesh("desk", "a", "b", "c", "d")
    with contextlib.closing(sqlite3.connect(":memory:")) as backup:
        desk.spool._writer.backup(backup)
        for peer in peers:
            for _ in range(3):
                desk.stop()
                desk.start()
            network.settle(2)
            peer.stop()
        desk.stop()
        backup.backup(desk.spool._writer)
    desk.start()
    for peer in peers:
        peer.start()
        network.settle(3)
        peer.stop()
        assert warning(desk) == ""
