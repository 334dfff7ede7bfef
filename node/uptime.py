"""A clock that nobody can set: the time since this device booted, which also counts while it sleeps.

Only Linux says which boot a reading belongs to. Elsewhere, and across a reboot, the wall clock is all there is.
"""

import sys
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple


class Reading(NamedTuple):
    boot: str
    seconds: float


Clock = Callable[[], Reading | None]


def system() -> Reading | None:
    if sys.platform == "linux" and (boot := _boot_id()):
        return Reading(boot, time.clock_gettime(time.CLOCK_BOOTTIME))
    return None


def unknown() -> None:
    """Goes with a wall clock other than the system's."""


@cache
def _boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()
    except OSError:
        return ""


def stamp(clock: Clock, ahead: float = 0) -> str | None:
    """A moment `ahead` seconds from now, as text to store beside its wall-clock time."""
    reading = clock()
    return reading and f"{reading.boot} {reading.seconds + ahead}"


def seconds_until(clock: Clock, stamp: str | None, by_wall_clock: float) -> float:
    """The seconds until a stamped moment, negative if it is past. After a reboot they are those `by_wall_clock`."""
    if stamp is None or (reading := clock()) is None:
        return by_wall_clock
    boot, _, seconds = stamp.partition(" ")
    return float(seconds) - reading.seconds if boot == reading.boot else by_wall_clock
