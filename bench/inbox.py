"""How long a person's inbox takes to open in Chromium at a phone's size, on a full spool. The argument is a count.

Each figure runs from the start of a navigation to the frame after the one that painted the list or the thread. Before
each, the relay is restarted and the spool is dropped from the system's cache. The browser signed in earlier.
The smaller inbox is also opened across a link with a round trip of 100 ms, on new connections.
"""

import contextlib
import os
import random
import shutil
import statistics
import string
import sys

import psutil
from _rig import Node, judge, message_count, report, scratch
from _shaper import Link, Shaper
from playwright.sync_api import BrowserContext, sync_playwright

from agent_comm import Client
from agent_comm.node.home import Home

COUNT = message_count(__doc__)
BATCH = 2000
RUNS = 5
FEW = 200
ROUND_TRIP_SECONDS = 0.1
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
LONG_THREAD = "reports"
# Resolves with the milliseconds since the navigation began, once an element has been painted.
PAINTED = """(selector) => new Promise((done) => {
    const frame = () => requestAnimationFrame(document.querySelector(selector) ? () => done(performance.now()) : frame);
    frame();
})"""


def fill(node: Node, persons_share: int) -> str:
    """Stores COUNT unread messages, of which that many are the person's, a tenth of them in one thread.

    Returns the id of the oldest, which is a question.
    """
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 9))) for _ in range(20_000)]
    every = max(COUNT // persons_share, 1)

    def draft(number: int) -> dict[str, str]:
        body = " ".join(chance.choices(words, k=40))
        if number % every:
            return {"to": "sink", "body": body}
        return {"to": "ada", "body": body, **({} if number // every % 10 else {"conversation_id": LONG_THREAD})}

    with Client("ana", node.home) as ana:
        question = ana.send("ada", "Shall I **deploy**?", choices=["yes", "no"])
        for first in range(1, COUNT, BATCH):
            ana.send_many(map(draft, range(first, min(first + BATCH, COUNT))))
    return question


def restart_cold(node: Node) -> None:
    node.stop()
    if hasattr(os, "posix_fadvise"):
        with Home(node.home).spool.open("rb") as spool:
            os.posix_fadvise(spool.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    node.serve()


def seconds_to_paint(phone: BrowserContext, url: str, selector: str) -> float:
    with contextlib.closing(phone.new_page()) as page:
        page.goto(url, wait_until="commit")
        return float(page.evaluate(PAINTED, selector)) / 1000


def measure(node: Node, phone: BrowserContext, question: str) -> None:
    link = node.run("dashboard")["url"]
    seconds_to_paint(phone, link, ".entry")
    inbox = f"{link.partition('#')[0]}#/inbox"
    views = {
        "The list": (inbox, ".entry"),
        "The oldest question": (f"{inbox}/{question}", ".asking"),
        "The long thread": (f"{inbox}/{LONG_THREAD}", ".letter"),
    }
    for name, view in views.items():
        cold, warm = [], []
        for _ in range(RUNS):
            restart_cold(node)
            cold.append(seconds_to_paint(phone, *view))
            warm.append(seconds_to_paint(phone, *view))
        judge(f"{name}, cold: median seconds", statistics.median(cold), maximum=1)
        report("  The slowest; the median once warm", f"{max(cold):.2f}; {statistics.median(warm):.2f}")
    assert node.relay is not None
    with contextlib.closing(phone.new_page()) as page:
        page.goto(inbox)
        report("The relay's processor use with the list open", f"{psutil.Process(node.relay.pid).cpu_percent(10)}%")


def measure_far(node: Node, phone: BrowserContext, question: str) -> None:
    """Opens a question as the link of a notification does, with and without the page's files in the browser's cache."""
    with contextlib.closing(Shaper(node, *(Link(delay=ROUND_TRIP_SECONDS / 2) for _ in range(2)))) as far:
        seconds_to_paint(phone, f"{far.url}/dashboard/#{node.run('dashboard')['url'].partition('#')[2]}", ".entry")
        first, repeated = [], []
        for _ in range(RUNS):
            with contextlib.closing(phone.new_page()) as page:
                phone.new_cdp_session(page).send("Network.clearBrowserCache")
            for times in (first, repeated):
                far.drop_connections()
                times.append(seconds_to_paint(phone, f"{far.url}/dashboard/#/inbox/{question}", ".asking"))
    judge("A question across 100 ms: median seconds", statistics.median(repeated), maximum=1)
    report("  The slowest; the median with nothing cached", f"{max(repeated):.2f}; {statistics.median(first):.2f}")


def main() -> None:
    program = shutil.which("chromium") or shutil.which("chromium-browser") or sys.exit("chromium is not on PATH.")
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    for persons_share in (FEW, COUNT):
        with scratch() as folder, contextlib.ExitStack() as stack:
            node = Node(folder / "home")
            node.run("register", "sink")
            node.run("person", "add", "ada")
            question = fill(node, persons_share)
            print(f"{COUNT:,} unread messages of 40 words, {persons_share:,} of them the person's")
            stack.callback(node.stop)
            node.serve()
            browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=program, args=flags)
            phone = browser.new_context(**PHONE)
            measure(node, phone, question)
            if persons_share == FEW:
                measure_far(node, phone, question)


if __name__ == "__main__":
    main()
