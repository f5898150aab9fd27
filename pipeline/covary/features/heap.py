"""Spares each batch the page faults of fresh memory, which can cost more than its work."""

import functools


@functools.cache
def keep_freed_pages() -> None:
    """Once glibc has freed one large block, it stops handing back the pages of smaller ones."""
    bytes(31 << 20)  # nearly the largest that it heeds
