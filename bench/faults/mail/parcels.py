"""The files that go with mail."""

import os
import random
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

_KIB, _MIB = 2**10, 2**20
# The number of files, and the most bytes in each. Over 200 files are synced in another way than a few.
_SMALL = ((1, 1), (1, 300 * _KIB), (3, 40 * _KIB))
_LARGE = ((1, 2 * _MIB), (1, 16 * _MIB), (1, 48 * _MIB), (5, 4 * _MIB), (250, 4 * _KIB))


def pack(folder: Path, chance: random.Random, *, is_large: bool) -> tuple[int, int]:
    """Fills a folder anew with random files. Returns their size, and their fingerprint as attachments."""
    shutil.rmtree(folder, ignore_errors=True)
    count, most = chance.choice(_LARGE if is_large else _SMALL)
    paths = [folder / ("", "logs", "logs/old")[number % 3] / f"{number}.bin" for number in range(count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(chance.randrange(most)))
    named = ((path.relative_to(folder.parent).as_posix(), path) for path in paths)
    return sum(path.stat().st_size for path in paths), fingerprint(named)


def fingerprint(files: Iterable[tuple[str, str | Path]]) -> int:
    """Of these names, and what is at their paths now. It is 0 for no files, and -1 if one is missing."""
    sum = 0
    for name, path in sorted(files):
        try:
            with open(path, "rb") as file:
                sum = _add(file, zlib.crc32(name.encode(), sum))
        except FileNotFoundError:
            return -1
    return sum


def _add(file: BinaryIO, sum: int) -> int:
    while chunk := file.read(_MIB):
        sum = zlib.crc32(chunk, sum)
    return sum
