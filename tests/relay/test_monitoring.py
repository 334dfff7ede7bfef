"""Metrics, logs and stopping, on real relays."""

import asyncio
import contextlib
import http.client
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent_comm import Client
from agent_comm.cli import logs
from agent_comm.node.agents import registry, token_admin
from agent_comm.node.federation import housekeeping
from agent_comm.node.federation.confirms import Confirm
from agent_comm.node.mail import outbox, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import gauges
from agent_comm.relay.context import Options, Relay
from agent_comm.relay.routes import metrics
from agent_comm.relay.workers import sync
from support import refused, wait_until
from support.api import Program, signed

MAIL = "the launch code"


def scraper(node):
    program, token = Program(node), node.json("token", "create", "--scope", "metrics")["token"]

    def scrape():
        page = program.request("GET", "/metrics", headers={"authorization": f"Bearer {token}"})
        assert page.status_code == 200 and MAIL not in page.text
        samples = [sample for family in text_string_to_metric_families(page.text) for sample in family.samples]
        return {" ".join([s.name.removeprefix("agent_comm_"), *s.labels.values()]): s.value for s in samples}

    return scrape


@pytest.mark.long
def test_metrics_need_their_own_token_and_tell_what_the_relay_does(pair):
    laptop, desk = pair
    anyone, scrape = Program(desk), scraper(desk)
    others = [token_admin.create(desk.spool, "bob", ["comm"]), token_admin.create_scoped(desk.spool, "dashboard")]
    for token in ("wrong", *(made["token"] for made in others)):
        assert anyone.request("GET", "/metrics", headers={"authorization": f"Bearer {token}"}).status_code == 401
    assert anyone.request("POST", "/federation/v1/sync").status_code >= 400

    laptop.client("ana").send_many([{"to": "bob@desk", "body": MAIL * 100}] * 3)
    bob = desk.client("bob")
    bob.ack(bob.poll(limit=1, wait=30)[0].id)
    # A count that was held up is served for twenty times as long as it took.
    wait_until(lambda: scrape()["inbox_messages bob"] == 2 and scrape()["envelopes_total out"], 90)
    laptop.stop()
    bob.send("ana@laptop", MAIL)
    now = wait_until(lambda: (found := scrape())["peers offline"] and found["outbox_items message"] and found, 90)
    assert [now[f"deliveries {status}"] for status in ("outbound", "queued", "acked", "failed")] == [1, 2, 1, 0]
    assert (now["peers online"], now["refusals_total unauthorized request"]) == (0, 3)
    assert now["envelope_bytes_total in"] > 4500 > now["envelope_bytes_total out"] > 0
    assert now["oldest_waiting_seconds inbox"] > now["oldest_waiting_seconds outbox"] > 0
    assert now["spool_bytes database"] == (desk.home / "coordination.db").stat().st_size
    assert now["process_resident_memory_bytes"] > 1e7 and any(re.fullmatch(r"refusals_total \w+ call", k) for k in now)
    manual = (Path(__file__).parents[2] / "docs/guides/monitoring.md").read_text(encoding="utf-8")
    assert [name for name in {key.split()[0] for key in now} if f"{name}`" not in manual] == []


def test_the_envelopes_that_a_hub_holds_are_counted(network):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    network.settle()
    desk.stop()
    laptop.send("ana", "bob@desk", "x" * 5000)
    network.settle()
    counted = gauges.read(hub.spool)
    assert counted.held_envelopes == 1 and 5000 < counted.held_bytes < 8000


def test_only_the_fullest_inboxes_get_a_label(spool, clock):
    for name in [*(f"agent-{number}" for number in range(30)), "agent-29"]:
        registry.register(spool, name)
        send.send(spool, name, Draft(name, "x"))
    clock.advance(90)
    counted = gauges.read(spool)
    assert (len(counted.inboxes), counted.inboxes["agent-29"], counted.inboxes[gauges.OTHERS]) == (21, 2, 10)
    assert counted.oldest_seconds == {"inbox": 90, "outbox": 0}


def test_a_long_count_blocks_no_reader_or_writer_and_ends_when_the_relay_stops(spool):
    send.send(spool, "ana", Draft("ana", "x"))
    with spool.write() as tx:
        tx.execute(
            """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
            INSERT INTO outbox (node, kind) SELECT '', 'message' FROM n, (VALUES (1), (2), (3))"""
        )
    sent, (reader,) = [], spool._idle

    def meanwhile():
        with ThreadPoolExecutor(1) as other:
            sent.append(other.submit(lambda: send.send(spool, "ana", Draft("ana", "y"))).result(30))
            assert other.submit(gauges.read, spool).result(30).deliveries["queued"] > 1
        spool.interrupt_reads()

    reader.set_progress_handler(meanwhile, 1_000_000)
    with refused("closed"):
        gauges.read(spool)
    assert sent


@pytest.mark.anyio
async def test_scrapes_share_a_slow_count_and_get_the_last_one_meanwhile(spool, monkeypatch):
    housekeeping.start(spool, [], is_hub=False)
    cache = metrics._GaugeCache(Relay(spool, Options("127.0.0.1", 0), None))
    read, gate, counts = gauges.read, threading.Event(), []
    monkeypatch.setattr(metrics, "_REUSE_FACTOR", 0)
    monkeypatch.setattr(metrics, "_TIMEOUT_SECONDS", 0.01)
    first = await cache.get()
    send.send(spool, "ana", Draft("ana", "x"))
    monkeypatch.setattr(gauges, "read", lambda *given: (counts.append(gate.wait(30)), read(*given))[1])
    assert [await cache.get() for _ in range(3)] == [first] * 3
    monkeypatch.setattr(metrics, "_TIMEOUT_SECONDS", 30)
    gate.set()
    assert ((await cache.get()).deliveries["queued"], counts) == (1, [True])


@pytest.mark.long
def test_at_debug_level_the_log_has_no_mail_or_secret_and_an_unauthenticated_caller_cannot_fill_it(node):
    node.serve(env={"AGENT_COMM_LOG_LEVEL": "debug"})
    bot, token = Program(node), token_admin.create(node.spool, "ana", ["comm"])["token"]
    assert bot.send(bot.name, MAIL, subject=MAIL).status_code == 200
    assert bot.send(bot.name, priority=MAIL).status_code == 400
    headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
    for params in ({"name": "comm_send", "arguments": {"body": MAIL, "priority": MAIL}}, {"name": [MAIL]}):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        bot.request("POST", "/mcp", json=call, headers=headers)
    for _ in range(3 * logs.LINES_A_MINUTE):
        with socket.create_connection(("127.0.0.1", node.port)) as caller:
            caller.sendall(b"\x1b[2J not http\r\n\r\n")
            caller.recv(100)
        bot.request("POST", "/federation/v1/sync")
    node.stop()
    text = node.log.read_text()
    assert [secret for secret in (MAIL, bot.secret, token) if secret in text] == []
    assert all(re.match(r"[\d-]+ [\d:]+ [A-Z]+ ", line) and line.isprintable() for line in text.splitlines()), text
    assert 0 < text.count("Refused a call") < 3 * logs.LINES_A_MINUTE > text.count("WARNING")


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_relay_that_is_stopped_in_a_flood_answers_its_waiters_exits_0_and_loses_nothing(pair, number):
    laptop, desk = pair
    bob, waiter, stop, sent = desk.client("bob"), Program(desk), threading.Event(), []

    def flood():
        with Client("ana", laptop.home) as ana:
            while len(sent) < 10_000 and not stop.wait(0.01):
                sent.extend(ana.send_many([{"to": "bob@desk", "body": "x" * 1000}] * 50))

    bells = desk.home / "coordination.db-bells"
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        ringing = len(list(bells.iterdir()))
        waiting = pool.submit(waiter.poll, wait_seconds=50)
        wait_until(lambda: len(list(bells.iterdir())) > ringing)
        flooding = pool.submit(flood)
        wait_until(lambda: desk.json("stats")["total_messages"] > 500)

        def has_ended():
            # An impatient person presses Ctrl-C again and again.
            desk.relay.send_signal(number)
            return desk.relay.poll() is not None

        wait_until(has_ended)
        desk.stop()
        assert waiting.result(10) == []
    flooding.result()
    assert not (desk.home / "relay.json").exists() and "ERROR" not in desk.log.read_text()
    desk.serve()
    wait_until(lambda: desk.json("stats")["total_messages"] >= len(sent), 90)
    assert [message.id for message in bob.poll(limit=20_000)] == sent


@pytest.mark.long
def test_a_stopping_relay_does_not_wait_long_for_a_busy_spool(node):
    ana = node.client("ana")
    node.configure("lock_seconds = 3600")
    relay = psutil.Process(node.serve().relay.pid)
    # The relay must not expire the message before the lock is taken, nor be suspended with the lock in its hands.
    with node.spool.write():
        relay.suspend()
        wait_until(lambda: relay.status() == psutil.STATUS_STOPPED)
    ana.send("ana", "falls due", ttl_hours=0.5 / 3600)
    with node.spool.write() as tx:
        relay.resume()
        wait_until(lambda: node.spool.clock() > tx.now + 0.5)
        node.stop()
    assert "busy spool" in node.log.read_text()


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
def test_a_request_that_a_stop_cuts_off_is_hung_up_on_and_is_no_error_in_the_log(node):
    ana, body = Program(node.serve()), b"{}"
    caller = http.client.HTTPConnection("127.0.0.1", node.port, timeout=60)
    with contextlib.closing(caller), node.spool.write():
        caller.request("POST", "/api/v1/agents/register", body, signed(ana.name, ana.secret, body))
        # Requests are taken up in the order in which they came.
        assert ana.request("GET", "/api/v1/health").is_success
        node.relay.terminate()
        # Any status would be a claim about work that may yet be done.
        with pytest.raises(ConnectionError):
            caller.getresponse()
    node.stop()
    assert "ERROR" not in node.log.read_text()


@pytest.mark.anyio
async def test_a_stopping_relay_writes_the_marks_that_it_still_holds(spool):
    housekeeping.start(spool, [], is_hub=False)
    with spool.write() as tx:
        outbox.queue_receipt(tx, "elsewhere", {})
        row = tx.value("SELECT seq FROM outbox")
    relay = Relay(spool, Options("127.0.0.1", 0), None)
    async with sync.service(relay):
        await asyncio.sleep(0)
        relay.protocol.confirms.append(Confirm("delivered", [row]))
    assert gauges.read(spool).outbox["other"] == 0


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM")
def test_two_signals_that_arrive_together_stop_a_relay_without_a_traceback(node):
    relay = node.serve().relay
    relay.send_signal(signal.SIGSTOP)
    wait_until(lambda: psutil.Process(relay.pid).status() == psutil.STATUS_STOPPED)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
        relay.send_signal(number)
    assert (relay.wait(30), "Traceback" in node.log.read_text()) == (0, False)
