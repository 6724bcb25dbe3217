"""The garbage collector's settings, for the commands that work through many records."""

import gc


def collect_seldom() -> None:
    """A batch makes many short-lived objects and no cycles, and a full collection of Numba's modules is slow."""
    gc.freeze()
    gc.set_threshold(100_000)
