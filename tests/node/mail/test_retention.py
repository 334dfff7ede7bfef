import contextlib
import sqlite3

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.mail import inbox, retention, status, store
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import Submission
from agent_comm.node.settings import DAY, MIB
from support import wait_until

# docs/guides/monitoring.md has the measured size of the permanent record. Over so few pages it comes out less even.
RECORD_BYTES = 800


def size(spool):
    with spool.read() as db:
        return db.value("PRAGMA page_count") * db.value("PRAGMA page_size")


def kept(spool):
    return status.spool_stats(spool)["total_messages"]


def send(spool, count, body="x" * 1000, to="bob", **options):
    with spool.write() as tx:
        post = Submission(tx)
        return [post.accept("ana", Draft(to, body, **options)).id for _ in range(count)]


def work_off(spool):
    """As an agent does: it polls until there is nothing."""
    while mail := inbox.poll(spool, "bob", 1000):
        inbox.ack(spool, "bob", [message.id for message in mail])


@pytest.fixture(autouse=True)
def agents(spool):
    for name in ("ana", "bob"):
        registry.register(spool, name)


@pytest.mark.parametrize("length", [200, 500, 1000, 3000, 20_000])
def test_without_a_relay_steady_traffic_adds_only_the_permanent_record(spool, clock, length):
    sizes = []
    for _ in range(12):
        send(spool, 100, "x" * length)
        work_off(spool)
        clock.advance(10 * DAY)
        sizes.append(size(spool))
    assert kept(spool) == 400
    assert (sizes[-1] - sizes[-7]) / 600 < RECORD_BYTES


@pytest.mark.long
def test_in_a_mesh_nothing_but_messages_and_deliveries_keeps_growing(network):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    network.add("lost", hub)
    network.settle()
    network.devices[-1].stop()
    network.partition([laptop], [desk])
    laptop.register("ana"), desk.register("bob")
    seen = []
    for _ in range(14):
        send(laptop.spool, 100, "x" * 3000, "bob@desk")
        desk.send("bob", "nobody@lost")
        network.settle(3)
        work_off(desk.spool)
        network.settle(3)
        network.settle(1, 20 * DAY)
        seen.append([(size(device.spool), rows(device)) for device in (laptop, desk, hub)])
    for (then, rows_then), (now, rows_now) in zip(seen[-6], seen[-1], strict=True):
        assert {table for table in rows_now if rows_now[table] > rows_then[table]} <= {"messages", "deliveries"}
        assert (now - then) / 500 < RECORD_BYTES
    assert status.spool_stats(laptop.spool)["deliveries"]["acked"] == kept(laptop.spool) <= 200


def rows(device):
    with device.spool.read() as db:
        tables = [name for (name,) in db.rows("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: db.value(f"SELECT count(*) FROM {table}") for table in tables}


def test_a_relay_clears_a_backlog_of_spent_rows_a_few_at_a_time(network):
    desk = network.add("desk", hub=True)
    with desk.spool.write() as tx:
        tx.execute_many("INSERT INTO handled VALUES ('', ?, 'done', NULL, ?)", [(n, n or None) for n in range(4500)])
        tx.execute_many(
            "INSERT INTO held VALUES (NULL, ?, '', '', 1, ?, x'00', 1, NULL)", [(n, n or tx.now) for n in range(100)]
        )
    left = []
    for _ in range(4):
        network.clock.advance(61)
        desk.tick()
        left.append((rows(desk)["handled"], rows(desk)["held"]))
    assert left == [(2500, 36), (500, 1), (1, 1), (1, 1)]


def test_a_step_is_short_and_the_next_goes_on_past_mail_that_must_stay(spool, clock):
    send(spool, 600, "waits", "ana", ttl_hours=10_000)
    send(spool, 600, "small")
    send(spool, 8, "x" * MIB)
    work_off(spool)
    clock.advance(32 * DAY)
    left = []
    for _ in range(5):
        retention.step_when_idle(spool)
        left.append(kept(spool))
    assert left == [808, 604, 600, 600, 600]
    assert len(inbox.poll(spool, "ana", 1000)) == 600


def test_cleanup_reaches_mail_behind_any_number_of_old_records(spool, clock, monkeypatch):
    monkeypatch.setattr(retention, "_CHUNK", 3)
    for count in (100, 7):
        send(spool, count)
        work_off(spool)
        clock.advance(2 * DAY)
        assert retention.cleanup(spool) == count


def test_a_young_or_tidy_spool_is_not_written_to(spool, clock):
    def version():
        clock.advance(3600)
        retention.step_when_idle(spool)
        with spool.read() as db:
            return db.value("PRAGMA data_version")

    send(spool, 1)
    work_off(spool)
    young = version()
    assert version() == young
    clock.advance(32 * DAY)
    assert young != version() == version()
    assert kept(spool) == 0


def test_the_wal_shrinks_again_after_a_long_reader(spool):
    wal = spool.home.beside_spool("-wal")
    with contextlib.closing(sqlite3.connect(spool.home.spool)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM messages").fetchall()
        for _ in range(5):
            send(spool, 5, "x" * MIB)
        assert wal.stat().st_size > 25 * MIB
    for _ in range(3):
        send(spool, 1)
    assert wal.stat().st_size <= 16 * MIB


@pytest.mark.long
@pytest.mark.anyio
async def test_an_mcp_server_cleans_up_without_being_called(node):
    node.configure("keep_days = 1e-9")
    node.client("ana").send("ana", "brief", ttl_hours=1e-9)
    wait_until(lambda: status.spool_stats(node.spool)["deliveries"]["expired"])
    assert kept(node.spool) == 2
    async with node.mcp():
        wait_until(lambda: kept(node.spool) == 1)


def test_cleaning_a_message_scans_no_table_that_refers_to_it(spool):
    with spool.read() as db:
        plan = [row[3] for row in db.rows(f"EXPLAIN QUERY PLAN {store.CLEAN_IF_ENDED}", 0, 0, 0)]
    assert any("closed_questions" in step for step in plan) and not [step for step in plan if "SCAN" in step]
