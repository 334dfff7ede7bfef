"""Sets of segments. In memory a set is an integer with a bit for each segment, and on the wire a list of ranges."""

from collections.abc import Iterator
from itertools import islice

from agent_comm.crypto.errors import Refused

# A list is cut here. That understates what its sender has, and so only causes repeats.
MAX_RANGES = 256

Ranges = list[tuple[int, int]]


def run(first: int, count: int) -> int:
    return ((1 << count) - 1) << first


def first_run(segments: int, limit: int) -> tuple[int, int]:
    """The lowest index in a set that is not empty, and how many follow from there without a gap, up to `limit`."""
    first = (segments & -segments).bit_length() - 1
    rest = segments >> first
    return first, min((rest ^ (rest + 1)).bit_length() - 1, limit)


def runs(segments: int) -> Iterator[tuple[int, int]]:
    """A set's ranges in order, each as its first index and the one after its last."""
    while segments:
        first, count = first_run(segments, segments.bit_length())
        yield first, first + count
        segments ^= run(first, count)


def to_wire(segments: int) -> Ranges:
    return list(islice(runs(segments), MAX_RANGES))


def from_wire(ranges: Ranges, whole: int) -> int:
    """The set that a peer has listed, given the set of all the transfer's segments."""
    segments = 0
    for first, end in ranges:
        if not first <= end <= whole.bit_length():
            raise Refused("A range of segments is not part of its transfer.")
        segments |= run(first, end - first)
    return segments


def to_bytes(segments: int) -> bytes:
    return segments.to_bytes((segments.bit_length() + 7) // 8, "little")


def from_bytes(data: bytes) -> int:
    return int.from_bytes(data, "little")
