"""Relays are killed at arbitrary moments while mail flows."""

import random
import threading
import time
from collections import Counter

import pytest

from support import wait_until

SENDS = 2000
KILLS = 6


@pytest.mark.long
def test_every_accepted_message_enters_the_inbox_exactly_once(pair):
    laptop, desk = pair
    ana, bob = laptop.client("ana"), desk.client("bob")
    accepted, received, finished = [], [], threading.Event()

    def read():
        while not finished.is_set():
            messages = bob.poll(limit=256, lease_seconds=3600, wait=0.2)
            received.extend(message.id for message in messages)
            bob.ack(*(message.id for message in messages))

    def send(count):
        for _ in range(count):
            accepted.append(ana.send("bob@desk", f"number {len(accepted)}"))

    reader = threading.Thread(target=read)
    reader.start()
    chance = random.Random(2000)
    try:
        for number in range(KILLS):
            victim, flowing = pair[number % 2], len(received)
            sender = threading.Thread(target=send, args=[(SENDS - len(accepted)) // (KILLS - number)])
            sender.start()
            # Each kill falls while mail is moving.
            wait_until(lambda flowing=flowing: len(received) > flowing)
            time.sleep(chance.uniform(0, 0.08))
            victim.kill()
            sender.join()
            victim.serve()
        wait_until(lambda: laptop.json("stats")["deliveries"]["acked"] == SENDS, 90)
    finally:
        finished.set()
        reader.join()
    assert len(accepted) == SENDS
    assert Counter(received) == Counter(accepted)
    assert received == accepted
    assert desk.json("stats")["total_messages"] == SENDS
