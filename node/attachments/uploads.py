"""Files that arrive in parts before their message is sent, as a phone's do. An upload that was cut goes on from there.

An upload is a temporary folder of the home: a list of names and sizes, and the bytes so far of each file under its
index. It belongs to no message. Sending stages its files like any others, and clean-up removes it after a day.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from agent_comm.crypto.encoding import dumps
from agent_comm.node import files, validation
from agent_comm.node.attachments import folders, manifest, names
from agent_comm.node.attachments.finding import Renamed
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.home import Home
from agent_comm.node.settings import Limits

# A further upload takes the place of the one that has rested longest.
MAX_OPEN = 8

_PREFIX = "upload-"
_LIST = "list"


class Expected(NamedTuple):
    name: str
    size: int


def checked(given: object, limits: Limits) -> list[Expected]:
    """The files of a list such as `[{"name": "a.png", "size": 7}]`. Raises unless one message can take them."""
    if not (isinstance(given, list) and given and all(isinstance(each, dict) for each in given)):
        raise InvalidInput("The files must be a list, each with its name and size.")
    manifest.check_limits(len(given), 0, limits)
    expected = [
        Expected(validation.text(each.get("name"), "A file's name"), validation.integer(each.get("size"), "Its size"))
        for each in given
    ]
    manifest.check_limits(len(expected), sum(file.size for file in expected), limits)
    namer = names.Namer()
    for file in expected:
        namer.name((file.name,))
    return expected


def begin(home: Home, id: str, expected: list[Expected]) -> list[int]:
    """Opens an upload, or takes up the one that has this id and these files. Returns the bytes that each file has."""
    folder, listed = _folder(home, id), dumps(expected).encode()
    with folders.storage_errors():
        if not (folder / _LIST).exists() or files.read_bytes(folder / _LIST) != listed:
            folders.remove(folder)
            # Staging makes a second copy, beside which this one lasts until the message is stored.
            folders.check_space(home, 2 * sum(file.size for file in expected))
            _make_room(home)
            folders.root(home).mkdir(0o700, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            for index in range(len(expected)):
                (folder / str(index)).touch(0o600)
            files.replace(folder / _LIST, listed)
        return [(folder / str(index)).stat().st_size for index in range(len(expected))]


def _make_room(home: Home) -> None:
    pattern = folders.temporary(home, f"{_PREFIX}*").name
    for folder in sorted(folders.root(home).glob(pattern), key=os.path.getmtime, reverse=True)[MAX_OPEN - 1 :]:
        folders.remove(folder)


def write(home: Home, id: str, index: int, offset: int, part: bytes) -> None:
    """Stores a part of one file. A part may come twice, but may leave no gap."""
    folder = _folder(home, id)
    with folders.storage_errors():
        expected = _expected(folder)
        if index >= len(expected) or offset + len(part) > expected[index].size:
            raise InvalidInput("The upload has more than was announced. Attach the files again.")
        with (folder / str(index)).open("r+b") as file:
            if offset > file.seek(0, os.SEEK_END):
                raise _incomplete(f"A part of {quote(expected[index].name)} is missing.")
            file.seek(offset)
            file.write(part)
            file.flush()
            # After a power cut, a file's length must not promise bytes that never reached the disk.
            os.fsync(file.fileno())
        os.utime(folder)


def finished(home: Home, id: str) -> list[Renamed]:
    """An upload's files as a draft takes them. Raises unless each is whole."""
    folder = Path(os.path.realpath(_folder(home, id)))
    with folders.storage_errors():
        expected = _expected(folder)
        for index, file in enumerate(expected):
            if (folder / str(index)).stat().st_size != file.size:
                raise _incomplete(f"Only a part of {quote(file.name)} has arrived.")
    return [Renamed(file.name, folder / str(index)) for index, file in enumerate(expected)]


def discard(home: Home, id: str) -> None:
    folders.remove(_folder(home, id))


def _folder(home: Home, id: str) -> Path:
    digest = hashlib.sha256(validation.label(id, "The upload's id").encode()).hexdigest()
    return folders.temporary(home, f"{_PREFIX}{digest[:32]}")


def _expected(folder: Path) -> list[Expected]:
    with contextlib.suppress(FileNotFoundError):
        return [Expected(*each) for each in json.loads(files.read_bytes(folder / _LIST))]
    raise _incomplete("The uploaded files are no longer on the relay.")


def _incomplete(cause: str) -> AgentCommError:
    return AgentCommError(f"{cause} Send the message again, which uploads what is missing.", code="upload_incomplete")
