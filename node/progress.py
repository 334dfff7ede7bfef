"""The callback through which a long job reports its progress."""

from collections.abc import Callable

# Given the name of a step, the amount done, and the whole amount if that is known. It may raise, to end the work.
Progress = Callable[[str, int, int | None], None]


def no_progress(step: str, done: int, total: int | None) -> None:
    """The callback for a job that nobody watches."""
