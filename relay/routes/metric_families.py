"""The metrics' names and meanings. docs/guides/monitoring.md lists them, and none is ever renamed."""

import contextlib
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import psutil
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from agent_comm.node import counters
from agent_comm.node.monitor.gauges import Gauges
from agent_comm.node.spool.database import Spool
from agent_comm.relay.context import Relay

TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _family(name: str, meaning: str, value: float | Mapping[Any, float], *labels: str) -> Metric:
    """One metric. If `value` is a mapping, its keys are the values of the labels."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name if name.startswith("process_") else f"agent_comm_{name}", meaning, labels=labels)
    # Copied in one step, because the relay goes on counting meanwhile.
    for key, number in sorted((dict(value) if isinstance(value, Mapping) else {(): value}).items()):
        family.add_metric([key] if isinstance(key, str) else key, number)
    return family


def render(relay: Relay, gauges: Gauges, peers: dict[str, int]) -> bytes:
    """Every metric, in Prometheus' text format."""
    families = [*_spool(relay.spool, gauges), *_traffic(relay, peers), *_process()]
    return generate_latest(SimpleNamespace(collect=lambda: families))


def _spool(spool: Spool, g: Gauges) -> Iterator[Metric]:
    yield _family("deliveries", "Deliveries in the spool, cleaned ones included.", g.deliveries, "status")
    yield _family("inbox_messages", "Messages that wait in the fullest inboxes.", g.inboxes, "agent")
    yield _family("pool_tasks", "The tasks of the pools that this node holds.", g.tasks, "pool", "state")
    yield _family("outbox_items", "What other nodes have still to get or confirm.", g.outbox, "kind")
    yield _family("oldest_waiting_seconds", "The age of the oldest message that waits.", g.oldest_seconds, "place")
    yield _family("hub_envelopes", "Envelopes held for other nodes.", g.held_envelopes)
    yield _family("hub_bytes", "What they count towards their origins' quotas.", g.held_bytes)
    yield _family("files", "The files of mail that has not been cleaned.", g.usage.files)
    yield _family("file_bytes", "Their size.", g.usage.file_bytes)
    yield _family("transfers", "Files and long mail on their way between nodes.", g.transfers, "direction")
    yield _family("transfers_held_up", "Those of them that an error holds up.", g.transfers_held_up, "direction")
    yield _family("transfer_bytes", "The disk that arriving and held transfers take.", g.usage.transfer_bytes)
    sizes = {"database": 0, "wal": 0}
    for file, suffix in (("database", ""), ("wal", "-wal")):
        with contextlib.suppress(OSError):
            sizes[file] = spool.home.beside_spool(suffix).stat().st_size
    yield _family("spool_bytes", "The size of the spool's files.", sizes, "file")
    yield _family("spool_free_bytes", "Room inside the spool that new mail will use.", g.free_bytes)
    yield _family("count_age_seconds", "How long ago the spool was counted.", max(spool.clock() - g.at, 0))


def _traffic(relay: Relay, peers: dict[str, int]) -> Iterator[Metric]:
    yield _family("peers", "The other nodes of the mesh.", peers, "state")
    for name, meaning, counter in (
        ("envelopes_total", "Envelopes taken in and handed out, repeats included.", counters.envelopes),
        ("envelope_bytes_total", "Their size.", counters.envelope_bytes),
    ):
        yield _family(name, meaning, {direction: counter[direction] for direction in ("in", "out")}, "direction")
    yield _family("refusals_total", "What was refused, by error code.", counters.refusals, "what", "reason")
    yield _family("events_total", "Anything else that the relay counts.", relay.counts, "event", "reason")


def _process() -> Iterator[Metric]:
    """The process's metrics under their usual names. The library's own collector works on Linux only."""
    process = psutil.Process()
    yield _family("process_cpu_seconds_total", "User and system CPU time.", sum(process.cpu_times()[:2]))
    yield _family("process_resident_memory_bytes", "Resident memory.", process.memory_info().rss)
    yield _family("process_start_time_seconds", "When the relay started, in Unix seconds.", process.create_time())
    opened = getattr(process, "num_handles", None) or getattr(process, "num_fds")  # noqa: B009
    yield _family("process_open_fds", "Open files and sockets.", opened())
