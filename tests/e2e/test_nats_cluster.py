"""Real relays without a port, and three real NATS servers with the configuration in deploy/."""

from collections import Counter

import pytest

from support import wait_until
from support.nats import Servers, fleet, servers

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

SENDS = 5000
TEXT = "the walrus is under the piano"


def count(node, where):
    with node.spool.read() as db:
        return db.value(f"SELECT count(*) FROM deliveries WHERE {where}")


def test_no_message_is_lost_or_doubled_when_the_leader_is_killed_or_all_storage_is_wiped(make_node, tmp_path):
    with Servers(tmp_path) as running:
        cluster = running.cluster()
        laptop, desk = fleet(make_node, cluster, "laptop", "desk", config=servers.LOGIN)
        ana, bob = laptop.client("ana"), desk.client("bob")
        wait_until(lambda: laptop.agent("bob@desk"))
        assert wait_until(cluster[0].stream)["config"]["num_replicas"] == 3

        def kill_the_leader():
            name = wait_until(lambda: cluster[0].stream()["cluster"].get("leader"))
            next(server for server in cluster if server.name == name).kill()

        def wipe_everything():
            """With the reader away, so that mail is certain to be in the stream and nowhere else but at its sender."""
            desk.stop()
            held = ana.send("bob@desk", "held")
            wait_until(lambda: laptop.json("status", held)["status"] == "relayed", 120)
            stored = b"".join(f.read_bytes() for s in cluster for f in s.store.rglob("*") if f.is_file())
            assert desk.id.encode() in stored and len(stored) > SENDS * len(TEXT)
            assert TEXT.encode() not in stored and held.encode() not in stored
            for server in cluster:
                server.wipe()
            for server in cluster:
                server.start()
            desk.serve("--no-listen", "--nats", cluster[0].url)
            return ["held"]

        for disaster in (kill_the_leader, wipe_everything):
            bodies = [f"{TEXT} {disaster.__name__} {number}" for number in range(SENDS)]
            extra, before = [], count(desk, "1")
            for number in range(0, SENDS, 20):
                ana.send_many({"to": "bob@desk", "body": body} for body in bodies[number : number + 20])
                if number == SENDS // 2:
                    wait_until(lambda before=before: count(desk, "1") > before, 120)
                    extra = disaster() or []
            wait_until(lambda: count(laptop, "status IN ('outbound', 'relayed')") == 0, 200)
            received = Counter()
            while batch := bob.poll(limit=1000):
                received.update(message.body for message in batch)
                bob.ack(*(message.id for message in batch))
            assert received == Counter(bodies + extra)
            wait_until(lambda: count(laptop, "status != 'acked'") == 0, 120)
        assert "wiped" in laptop.log.read_text()
        assert servers.PASSWORD not in laptop.log.read_text() + desk.log.read_text()
