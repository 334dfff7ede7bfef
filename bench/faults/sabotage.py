"""Guarantees broken on purpose, to show that the checker notices. Each tampers with the items that a relay gets."""

import zlib
from typing import Any

Item = dict[str, Any]


def _chosen(item: Item, kind: str) -> bool:
    return item.get("kind") == kind and zlib.crc32(item["id"].encode()) % 10 == 0


def _lose(item: Item) -> list[Item]:
    return [] if _chosen(item, "message") else [item]


def _double(item: Item) -> list[Item]:
    """Only mail with time to spare, as a copy that is acked while its original expires would break a second rule."""
    return [item, {**item, "id": item["id"] + "-2"}] if _chosen(item, "message") and item["ttl"] > 3600 else [item]


def _alter(item: Item) -> list[Item]:
    if _chosen(item, "message"):
        item["content"]["body"] += "!"
    return [item]


def _lie(item: Item) -> list[Item]:
    """The destination's ack reaches the sender as a failure."""
    return [{**item, "status": "failed"} if _chosen(item, "receipt") and item["status"] == "acked" else item]


def _forget(item: Item) -> list[Item]:
    return [] if _chosen(item, "message") and item["to"].startswith("pool:") else [item]


def _misname(item: Item) -> list[Item]:
    """A pool's node names the wrong worker as the one whose ack counted."""
    is_chosen = item.get("status") == "acked" and item.get("holder")
    return [{**item, "holder": "other" + item["holder"]} if is_chosen else item]


def _boast(item: Item) -> list[Item]:
    """A node says `cancelled` of mail that a reader had."""
    return [{**item, "status": "cancelled", "cancel": None} if item.get("cancel") == "reader_told" else item]


def _hurry(item: Item) -> list[Item]:
    return [{**item, "delay": item["delay"] / 10} if item.get("kind") == "message" and item.get("delay") else item]


OF_MAIL = {"lose": _lose, "double": _double, "alter": _alter, "lie": _lie}
OF_JOBS = {"forget": _forget, "misname": _misname, "boast": _boast, "hurry": _hurry}
WAYS = OF_MAIL | OF_JOBS


def install(name: str) -> None:
    from agent_comm.crypto.envelopes import Envelope

    honest, tamper = Envelope.open, WAYS[name]
    Envelope.open = lambda *given: [changed for item in honest(*given) for changed in tamper(item)]
