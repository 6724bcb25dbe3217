"""Settings of the garbage collector and the allocator, for the commands that work through many records."""

import ctypes
import gc
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def collect_seldom() -> None:
    """Makes the garbage collector run rarely, and skip all that is loaded by now.

    A batch makes many short-lived objects and no cycles, and a full collection of Numba's modules is slow.
    """
    gc.freeze()
    gc.set_threshold(100_000)


def share_one_heap() -> None:
    """Makes all threads allocate from one heap. Call it before any thread starts.

    By default glibc gives each thread a heap of its own, and each would grow to hold a batch.
    """
    if "MALLOC_ARENA_MAX" not in os.environ:
        _set_allocator(_ARENA_MAX, 1)
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Keeps what one batch frees for the next, which then takes no page faults.

    The copies of a huge record are given back, since they would leave holes that nothing else fills.
    """
    _set_allocator(_MMAP_THRESHOLD, 12 << 20)
    _set_allocator(_TRIM_THRESHOLD, 128 << 20)


def _set_allocator(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)
