"""The names under which files travel. One is safe to write below a folder on Linux, macOS and Windows alike.

A sender changes a name that is not, and says so. A receiver refuses one, since only a faulty node can have sent it.
"""

import os.path
import re
import unicodedata
from collections.abc import Iterable

from agent_comm.node.errors import InvalidInput, quote

MAX_NAME_BYTES = 700
_MAX_PART_BYTES = 255
_MAX_PARTS = 64

# What Windows forbids, control codes, line breaks, marks that reverse the text, and the bytes of a name in no encoding
_FORBIDDEN = re.compile('[<>:"/\\\\|?*\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]')
# macOS's older file system compares names without these.
_IGNORED = re.compile("[\u200c-\u200f\u206a-\u206f\ufeff]")
# Windows' devices, with any extension
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *(\..*)?")
# Those, and git's folder, also under its short name on Windows
_RESERVED = re.compile(rf"{_DEVICE.pattern}|\.git|git~\d+")


def fold(name: str) -> str:
    """A form that is equal for two names if some file system takes them for one."""
    if name.isascii():
        return name.lower()
    # Windows compares in upper case, where a dotless i meets the dotted one.
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", _IGNORED.sub("", name)).upper().casefold())


def is_git(part: str) -> bool:
    return fold(part).rstrip(". ") == ".git"


def is_special_on_windows(part: str) -> bool:
    """Whether Windows takes one part of a path for a device, a drive, a file's stream or another name."""
    return ":" in part or part.endswith((".", " ")) or bool(_DEVICE.fullmatch(fold(part)))


def _portable(part: str) -> str:
    """One part of a path, with `_` in place of whatever makes it unsafe."""
    part = _FORBIDDEN.sub("_", part)
    if not fold(part).rstrip(". ") or part[-1] in ". ":
        part += "_"
    return f"_{part}" if _RESERVED.fullmatch(fold(part)) else part


class Namer:
    """Gives each file of one message a safe name that no other has."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._folders: dict[tuple[str, ...], str] = {(): ""}
        self._copies: dict[str, int] = {}

    def name(self, parts: tuple[str, ...]) -> str:
        """The name for the file at this relative path. It is the path itself wherever that is safe and free."""
        if len(parts) > _MAX_PARTS:
            raise _too_long("/".join(parts))
        name = self._claim(self._folder(parts[:-1]), parts[-1])
        if _is_too_long(name):
            raise _too_long(name)
        return name

    def _folder(self, parts: tuple[str, ...]) -> str:
        if parts not in self._folders:
            self._folders[parts] = self._claim(self._folder(parts[:-1]), parts[-1]) + "/"
        return self._folders[parts]

    def _claim(self, folder: str, part: str) -> str:
        name = folder + (part := _portable(part))
        wanted, (stem, extension) = fold(name), os.path.splitext(part)
        while fold(name) in self._taken:
            self._copies[wanted] = self._copies.get(wanted, 1) + 1
            name = f"{folder}{stem} ({self._copies[wanted]}){extension}"
        self._taken.add(fold(name))
        return name


def _is_too_long(name: str) -> bool:
    data = name.encode()
    return len(data) > MAX_NAME_BYTES or max(map(len, data.split(b"/"))) > _MAX_PART_BYTES


def _too_long(name: str) -> InvalidInput:
    return InvalidInput(
        f"The name {quote(name)} is too long: the limits are {MAX_NAME_BYTES} bytes, {_MAX_PARTS} levels, and "
        f"{_MAX_PART_BYTES} bytes a level. Shorten it, or attach an archive."
    )


def check(names: Iterable[str]) -> None:
    """Raises unless all the names are safe, and no two of them mean one file."""
    namer = Namer()
    for name in names:
        if namer.name(tuple(name.split("/"))) != name:
            raise InvalidInput(f"The file name {quote(name)} is not safe on every system, or is used twice.")
