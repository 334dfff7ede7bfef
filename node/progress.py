"""How long work says how far it has come."""

from collections.abc import Callable

# Given the name of a step, the amount done, and the whole amount if that is known. It may raise, to end the work.
Progress = Callable[[str, int, int | None], None]


def unseen(step: str, done: int, total: int | None) -> None:
    """For work that nobody watches."""
