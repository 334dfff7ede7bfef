"""Counters for /metrics: the envelopes that this process has carried, and what it has refused, since it started."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

envelopes: Counter[str] = Counter()
envelope_bytes: Counter[str] = Counter()
# By what was refused and the error's code. Both are this program's own words, so there are only so many.
refusals: Counter[tuple[Literal["request", "call", "envelope"], str]] = Counter()


def carried(direction: Literal["in", "out"], sizes: Sequence[int]) -> None:
    envelopes[direction] += len(sizes)
    envelope_bytes[direction] += sum(sizes)
