"""Measuring several systems in turn, so that a slow minute of the machine falls on all of them."""

import statistics
from collections.abc import Callable

import _rig

Figures = dict[str, list[float]]

OURS, ALWAYS, DEFAULT = "agent-comm", "NATS always", "NATS default"


def interleaved(rounds: int, measures: dict[str, Callable[[], float]]) -> Figures:
    """Each goes first in its turn."""
    figures: Figures = {name: [] for name in measures}
    names = list(measures)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            figures[name].append(measures[name]())
    return figures


def show(what: str, figures: Figures, unit: str, reference: str, *, minimum: float = 0, maximum: float = 0) -> None:
    print(f"\n{what}")
    digits = 0 if unit == "/s" else 2
    for name, values in figures.items():
        low, median, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
        _rig.report(f"  {name}", f"{median} {unit} ({low} to {high})")
    ratio = statistics.median(ours / theirs for ours, theirs in zip(figures[OURS], figures[reference], strict=True))
    if minimum or maximum:
        _rig.judge(f"  times {reference}", ratio, minimum=minimum, maximum=maximum)
    else:
        _rig.report(f"  times {reference}", f"{ratio:.2f}")
