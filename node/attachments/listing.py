"""A message's files in short, for a person or a model: a line for each, or a few of them and a summary."""

from collections.abc import Sequence
from typing import NamedTuple

from agent_comm.node.attachments.manifest import Attachment

MAX_LISTED = 20
_LISTED_OF_MANY = 5


class Summary(NamedTuple):
    files: int
    size: int
    folder: str | None
    """The folder on this device that holds them all."""


def order(attachments: Sequence[Attachment]) -> list[int]:
    """The files' indexes with the shallowest first, so that a large folder does not hide the files sent beside it."""
    return sorted(range(len(attachments)), key=lambda index: attachments[index].name.count("/"))


def chosen(attachments: Sequence[Attachment]) -> list[int]:
    """The indexes of the files that get a line of their own."""
    return order(attachments)[: None if len(attachments) <= MAX_LISTED else _LISTED_OF_MANY]


def summary(attachments: Sequence[Attachment]) -> Summary:
    first = attachments[0]
    folder = first.path and first.path[: -len(first.name) - 1]
    return Summary(len(attachments), sum(attachment.size for attachment in attachments), folder)


def lines(attachments: Sequence[Attachment]) -> list[str]:
    shown = [attachments[index] for index in chosen(attachments)]
    found = [f"File: {each.name} ({size_text(each.size)})" + f" at {each.path}" * bool(each.path) for each in shown]
    if len(shown) < len(attachments):
        files, size, folder = summary(attachments)
        found.append(f"Files: {files:,} in all ({size_text(size)})" + f" in {folder}" * bool(folder))
    return found


def size_text(size: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 1 << power:
            return f"{size / (1 << power):.1f} {unit}"
    return f"{size} B"
