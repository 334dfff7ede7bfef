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


WAYS = {"lose": _lose, "double": _double, "alter": _alter, "lie": _lie}


def install(name: str) -> None:
    from agent_comm.crypto.envelopes import Envelope

    honest, tamper = Envelope.open, WAYS[name]
    Envelope.open = lambda *given: [changed for item in honest(*given) for changed in tamper(item)]
