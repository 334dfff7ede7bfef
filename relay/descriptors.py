"""Limits that follow the number of file descriptors that the process may have, which on macOS is 256 by default."""

import sys


def within_a_quarter(most: int, each: int = 1) -> int:
    """How many things of `each` descriptors to allow: `most`, or fewer if they would take over a quarter of all."""
    if sys.platform == "win32":
        return most
    import resource

    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return most if descriptors < 0 else min(most, descriptors // (4 * each))
