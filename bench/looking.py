"""The dashboard, search and watch on a full spool, and what an open page costs the mail. The argument is a count."""

import functools
import itertools
import random
import shutil
import statistics
import string
import threading
import time
from collections.abc import Callable

import httpx
import psutil
from _rig import mesh, message_count, report

from agent_comm import Client
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.mail import search, search_index
from agent_comm.node.monitor import change_scan
from agent_comm.node.monitor.tail import Tail

COUNT = message_count(__doc__)
BATCH = 2000


def timed(work: Callable[[], object], pid: int | None = None) -> str:
    """How long the work took, and its process's processor time, which a busy machine changes less."""
    worker = psutil.Process(pid)
    started, used = time.perf_counter(), sum(worker.cpu_times()[:2])
    work()
    return f"{time.perf_counter() - started:.2f} s ({sum(worker.cpu_times()[:2]) - used:.2f} s of processor)"


def fill(sender: Client) -> str:
    """Sends COUNT messages that stay unread, which costs a change scan the most. Returns the commonest word."""
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 9))) for _ in range(20_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sender.send("sink0", "a needle in the oldest message")
    for batch in range(COUNT // BATCH):
        bodies = (" ".join(chance.choices(words, cum_weights=weights, k=40)) for _ in range(BATCH))
        sender.send_many({"to": f"sink{batch % 4}", "body": body} for body in bodies)
    return words[0]


def latency(sender: Client, reader: Client) -> str:
    times = []
    for _ in range(400):
        started = time.perf_counter()
        sender.send(reader.address, "ping")
        (mail,) = reader.poll(wait=60)
        times.append((time.perf_counter() - started) * 1000)
        reader.ack(mail.id)
        time.sleep(0.02)
    return f"p50 {statistics.median(times):.1f} ms, p99 {statistics.quantiles(times, n=100)[98]:.1f} ms"


def main() -> None:
    with mesh("here", "there") as (here, there), Client("ana", here.home) as ana, Client("bob", there.home) as bob:
        for number in range(4):
            here.run("register", f"sink{number}")
        common, spool = fill(ana), open_spool(Home(here.home))
        token = here.run("token", "create", "--scope", "dashboard")["token"]
        base = here.run("dashboard")["url"].partition("#")[0]
        page = httpx.Client(base_url=base, headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=300)

        def ask(action: str, given: dict[str, str]) -> None:
            page.post(f"api/{action}", json=given).raise_for_status()

        def look() -> None:
            ask("overview", {})

        assert here.relay is not None
        print(f"{COUNT:,} unread messages of 40 words")
        report("Node to node, nobody looking", latency(ana, bob))
        report("The dashboard's first look", timed(look, here.relay.pid))
        time.sleep(change_scan.MAX_PAUSE_SECONDS)
        ana.send("sink0", "news")
        report("A look after a change", timed(look, here.relay.pid))
        older = page.post("api/overview", json={}).json()["view"]["older"]
        for name, action, given in (
            ("Opening a queue", "queue", {"id": "sink1"}),
            ("A page of older conversations", "conversations", {"before": older}),
        ):
            time.sleep(change_scan.MAX_PAUSE_SECONDS)
            report(name, timed(functools.partial(ask, action, given), here.relay.pid))
        closed = threading.Event()

        def keep_looking() -> None:
            while not closed.wait(1):
                look()

        looking = threading.Thread(target=keep_looking)
        looking.start()
        report("Node to node, with a page open", latency(ana, bob))
        report("The relay's processor use, idle with a page open", f"{psutil.Process(here.relay.pid).cpu_percent(10)}%")
        closed.set()
        looking.join()
        report("Starting a watch", timed(lambda: Tail(spool, statuses=True)))
        report("Search for a common word, no index", timed(lambda: search.search(spool, common)))
        report("Search for a word of the oldest message, no index", timed(lambda: search.search(spool, "needle")))
        page.post("api/search", json={"text": common}).raise_for_status()
        report("Node to node, while the relay builds the index", latency(ana, bob))
        here.stop()
        shutil.rmtree(spool.home.beside_spool("-search"))
        report("Building the whole index", timed(lambda: search_index.extend(spool, lambda: True)))
        size = sum(part.file.stat().st_size for part in search_index.parts(spool) if part.file)
        report(
            "Its size, and the spool's", f"{size / 2**20:,.0f} MiB, {spool.home.spool.stat().st_size / 2**20:,.0f} MiB"
        )
        report("Search for a word of the oldest message", timed(lambda: search.search(spool, "needle")))
        report("Search for that word and its recipient", timed(lambda: search.search(spool, "needle sink0")))


if __name__ == "__main__":
    main()
