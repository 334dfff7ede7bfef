import shutil
import threading

import pytest

from agent_comm import Client
from support import wait_until
from support.nodes import process


@pytest.mark.long
def test_a_backup_taken_under_load_restores_whole_and_the_node_carries_on_in_its_mesh(pair, tmp_path):
    laptop, desk = pair
    desk.client("bob"), laptop.client("ana")
    stop, sent = threading.Event(), {"in": [], "out": [], "local": []}

    def flood(node, sender, to, ids):
        with Client(sender, node.home) as client:
            while len(ids) < 4000 and not stop.wait(0.02):
                ids += client.send_many([{"to": to, "body": f"{len(ids) + n} " + "x" * 1000} for n in range(10)])

    floods = [
        threading.Thread(target=flood, args=arguments)
        for arguments in (
            (laptop, "ana", "bob@desk", sent["in"]),
            (desk, "bob", "ana@laptop", sent["out"]),
            (desk, "cy", "cy@desk", sent["local"]),
        )
    ]
    for thread in floods:
        thread.start()
    try:
        wait_until(lambda: all(len(ids) >= 500 for ids in sent.values()), 90)
        before = {kind: list(ids) for kind, ids in sent.items()}
        assert process("--home", desk.home, "backup", tmp_path / "desk.backup").code == 0
        assert all(len(sent[kind]) > len(before[kind]) for kind in sent)
        desk.json("keys", "rotate")
    finally:
        stop.set()
        for thread in floods:
            thread.join()
    id = desk.id
    desk.close()
    shutil.rmtree(desk.home)

    assert process("--home", desk.home, "restore", tmp_path / "desk.backup").code == 0
    assert desk.serve().id == id

    def drain(client, wanted):
        got = []

        def has_all():
            ids = [message.id for message in client.poll(limit=1000, wait=0.2)]
            client.ack(*ids)
            got.extend(ids)
            return set(wanted) <= set(got)

        wait_until(has_all, 90)
        return got

    ana, bob = laptop.client("ana"), desk.client("bob")
    assert sorted(drain(bob, sent["in"])) == sorted(sent["in"])
    # Of the node's own mail, what it had at the backup: with no gap, and nothing twice.
    for client, kind in ((desk.client("cy"), "local"), (ana, "out")):
        got = drain(client, before[kind])
        assert got == sent[kind][: len(got)]
    wait_until(lambda: laptop.json("stats")["deliveries"]["acked"] >= len(sent["in"]) + len(before["out"]), 90)
    wait_until(lambda: bob.status(before["out"][-1])["status"] == ana.status(sent["in"][-1])["status"] == "acked")
    drain(ana, [bob.send("ana@laptop", "back again")])
    assert "warning" not in desk.json("peers")
