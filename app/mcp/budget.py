"""Keeping a result small enough that no client cuts it. What is left out can always be fetched."""

from agent_comm.crypto.encoding import Json, dumps

MAX_CHARACTERS = 24_000
# What is left for the messages, once a result's other keys have their share
ROOM = MAX_CHARACTERS - 1_500


def size(value: object) -> int:
    return len(dumps(value)) + 1


def prefix(text: str, room: int) -> str:
    """The longest start of a text whose JSON fits."""
    low, high = 0, min(len(text), room)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if size(text[:middle]) <= room else (low, middle - 1)
    return text[:low]


def cut(message: Json, room: int = ROOM) -> Json:
    """Shortens a message to fit. `next_offset` and `next_payload_offset` say where comm_message_status reads on."""
    if size(message) <= room:
        return message
    shown = {**message, "body": "", "truncated": True, "next_offset": len(message["body"])}
    if size(shown) > room * 2 // 3:
        shown |= {"payload_data": None, "next_payload_offset": 0}
    shown["body"] = prefix(message["body"], room - size(shown))
    shown["next_offset"] = len(shown["body"])
    if shown["body"] == message["body"]:
        del shown["next_offset"]
    return shown


class Budget:
    """Admits things until the room is used. The first is always admitted, to be cut if need be."""

    def __init__(self, room: int = ROOM) -> None:
        self._left = room
        self._empty = True

    def admits(self, value: object) -> bool:
        self._left -= size(value)
        admitted, self._empty = self._empty or self._left >= 0, False
        return admitted


def leading(entries: list[Json], room: int = ROOM) -> list[Json]:
    """As many of the first entries as fit."""
    budget = Budget(room)
    return [entry for entry in entries if budget.admits(entry)]
