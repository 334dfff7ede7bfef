"""Guarantees broken on purpose, to show that the checkers notice.

Most ways tamper with the items that a relay gets. The others replace a function of the product.
"""

import os
import sqlite3
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

Item = dict[str, Any]

# With `stale`, a backup is this much older than the run says.
STALE_SECONDS = 3.0


def _chosen(item: Item, kind: str, one_in: int = 10) -> bool:
    return item.get("kind") == kind and zlib.crc32(item["id"].encode()) % one_in == 0


def _lose(item: Item) -> list[Item]:
    return [] if _chosen(item, "message") else [item]


def _double(item: Item) -> list[Item]:
    """Only mail with time to spare, as a copy that is acked while its original expires would break a second rule."""
    is_chosen = _chosen(item, "message") and item["ttl"] > 3600 and "transfer" not in item
    return [item, {**item, "id": item["id"] + "-2"}] if is_chosen else [item]


def _alter(item: Item) -> list[Item]:
    if _chosen(item, "message") and "transfer" not in item:
        item["content"]["body"] += "!"
    return [item]


def _lie(item: Item) -> list[Item]:
    """The destination's ack reaches the sender as a failure."""
    return [{**item, "status": "failed"} if _chosen(item, "receipt") and item["status"] == "acked" else item]


def _forget(item: Item) -> list[Item]:
    return [] if _chosen(item, "message", 4) and item["to"].startswith("pool:") else [item]


def _misname(item: Item) -> list[Item]:
    """A pool's node names the wrong worker as the one whose ack counted."""
    is_chosen = item.get("status") == "acked" and item.get("holder")
    return [{**item, "holder": "other" + item["holder"]} if is_chosen else item]


def _boast(item: Item) -> list[Item]:
    """A node says `cancelled` of mail that a reader had."""
    return [{**item, "status": "cancelled", "cancel": None} if item.get("cancel") == "reader_told" else item]


def _hurry(item: Item) -> list[Item]:
    return [{**item, "delay": item["delay"] / 10} if item.get("kind") == "message" and item.get("delay") else item]


def _is_team_request(item: Item, move: str) -> bool:
    return item.get("kind") == "team.request" and item["data"]["event"]["move"] == move


def _ignore(item: Item) -> list[Item]:
    """A space's home answers a request for a seat as done, and does nothing."""
    if _is_team_request(item, "seat"):
        item["data"]["event"]["move"] = "join"
        del item["data"]["event"]["seat"]
    return [item]


def _garble(item: Item) -> list[Item]:
    """A copy of a handoff gets another note than its home has."""
    for event in item["data"].get("events", ()) if _chosen(item, "team.log") else ():
        event["note"] = "m1"
    return [item]


def _mute(item: Item) -> list[Item]:
    return [] if _chosen(item, "message", 4) and item["content"].get("group") else [item]


def _is_reply(item: Item, *starts: str) -> bool:
    return item.get("kind") == "message" and item["content"].get("body", "").startswith(starts)


def _swallow(item: Item) -> list[Item]:
    return [] if _is_reply(item, "Keep") else [item]


def _echo(item: Item) -> list[Item]:
    return [item, {**item, "id": item["id"] + "-2"}] if _is_reply(item, "Done") else [item]


def _sway(item: Item) -> list[Item]:
    """The person's answer reaches an asker, and a worker, as the other choice."""
    if _is_reply(item, "Drop", "Deny"):
        item["content"]["body"] = {"Drop": "Keep!", "Deny": "Allow"}.get(item["content"]["body"], "")
    return [item]


def _tamper(change: Callable[[Item], list[Item]]) -> None:
    from agent_comm.crypto.envelopes import Envelope

    honest = Envelope.open
    Envelope.open = lambda *given: [changed for item in honest(*given) for changed in change(item)]


def _chip() -> None:
    """A file that arrives from another node gets one more byte after its hash was checked."""
    from agent_comm.node.attachments.staging import Staging

    honest = Staging.add

    def add(staging: Staging, name: str, *given: Any, **options: Any) -> str:
        digest = honest(staging, name, *given, **options)
        if name.endswith("/0.bin") and "serve" in sys.argv:
            os.chmod(path := f"{staging._path}/{name}", 0o600)
            with open(path, "ab") as file:
                file.write(b"!")
        return digest

    Staging.add = add


def _shirk() -> None:
    from agent_comm import Client

    Client.retry = lambda *_: None


def _flatter() -> None:
    """Each rival is told that the work is theirs."""
    from agent_comm.team import Handoffs

    honest = Handoffs.accept

    def accept(*given: Any) -> Item:
        try:
            return {**honest(*given), "yours": True}
        except Exception as error:
            if getattr(error, "code", "") != "already_taken":
                raise
            return {"yours": True}

    Handoffs.accept = accept


def _skip_syncs() -> None:
    """Files are never synced. SQLite syncs only at checkpoints, so a cut costs it commits but does it no damage."""
    connect = sqlite3.connect

    def lazy(*given: Any, **options: Any) -> sqlite3.Connection:
        connection = connect(*given, **options)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.set_authorizer(
            lambda action, name, *_: (
                sqlite3.SQLITE_IGNORE if (action, name) == (sqlite3.SQLITE_PRAGMA, "synchronous") else sqlite3.SQLITE_OK
            )
        )
        return connection

    sqlite3.connect = lazy
    os.fsync = os.fdatasync = lambda _: None


class Way(NamedTuple):
    workload: str
    install: Callable[[], None]
    fault: str | None = None
    """The kind of fault without which it does no harm."""


def _of_items(workload: str, *changes: Callable[[Item], list[Item]]) -> dict[str, Way]:
    return {change.__name__.lstrip("_"): Way(workload, partial(_tamper, change)) for change in changes}


WAYS = {
    **_of_items("mail", _lose, _double, _alter, _lie),
    "chip": Way("mail", _chip),
    "shirk": Way("mail", _shirk),
    "nosync": Way("mail", _skip_syncs, "power"),
    "stale": Way("mail", lambda: None, "restore"),
    **_of_items("jobs", _forget, _misname, _boast, _hurry),
    **_of_items("teams", _ignore, _garble, _mute),
    "flatter": Way("teams", _flatter),
    **_of_items("asks", _swallow, _echo, _sway),
}
