"""Makes glibc reuse freed memory: page faults on fresh memory can cost more than a batch's work."""

import functools


@functools.cache
def keep_freed_pages() -> None:
    """Freeing one large block raises glibc's mmap threshold, so it keeps smaller freed blocks."""
    bytes(31 << 20)  # the threshold rises only for blocks of up to 32 MiB
