"""Makes glibc reuse freed memory: page faults on fresh memory can cost more than a batch's work."""

import ctypes
import functools

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in malloc.h


@functools.cache
def keep_freed_pages() -> None:
    """Freeing one large block raises glibc's mmap threshold, so it keeps smaller freed blocks."""
    bytes(31 << 20)  # the threshold rises only for blocks of up to 32 MiB


def keep_many_freed_pages() -> None:
    """For a process that is all ours, and whose batches may each free hundreds of megabytes."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)
