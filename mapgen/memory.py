"""Tuning glibc's malloc, so that one pass through a network reuses the memory of the last.

The tuning lasts for the life of the process, so only the command line, the service and workers ask for it.
"""

import ctypes
import os
import platform
from functools import cache

# The numbers of glibc's settings, from malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
_MIB = 2**20


@cache
def keep_freed_memory() -> None:
    """Tell glibc to hold on to freed tensors, for the rest of the process.

    It would hand each back to the system, and faulting the pages in again takes up to a third of a step.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    library = ctypes.CDLL(None)
    for size in (32, 64):  # older versions refuse more than 32
        library.mallopt(_MMAP_THRESHOLD, size * _MIB)
    library.mallopt(_TRIM_THRESHOLD, 256 * _MIB)
    # A thread's heaps are 64 MiB each, and an empty one is kept only if the padding is as large.
    library.mallopt(_TOP_PAD, 64 * _MIB)
    # Threads that share an arena fill each other's gaps. One for all would be contended on many cores.
    if "MALLOC_ARENA_MAX" not in os.environ:
        library.mallopt(_ARENA_MAX, max(1, len(os.sched_getaffinity(0)) // 2))


def release_freed_memory() -> None:
    """Hand back what was kept so far, so that the next stage's memory does not come on top of it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
