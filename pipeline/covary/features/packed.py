"""Reads, searches and copies text several bytes at a time. Words are little-endian."""

import numpy as np

from covary.features.instructions import STRIDE, lowest_bit, places_of
from covary.jit import inner, u
from covary.rows import Array


@inner
def eight_at(text: Array, at: np.uint64 | int) -> np.uint64:
    """The eight bytes from `at`, with zeros for those past the end of the text."""
    word = u(0)
    if u(at) + u(8) <= u(len(text)):
        for place in range(8):  # compiles to one load
            word |= u(text[u(at) + u(place)]) << u(8 * place)
    else:
        for place in range(len(text) - np.int64(at)):
            word |= u(text[u(at) + u(place)]) << u(8 * place)
    return word


@inner
def four_at(text: Array, at: int) -> np.uint64:
    """Four bytes that lie within the text."""
    word = u(0)
    for place in range(4):
        word |= u(text[u(at) + u(place)]) << u(8 * place)
    return word


@inner
def first_bytes(word: np.uint64, count: int) -> np.uint64:
    """Keep the first `count` bytes of a word, from 1 to 8, and zero the rest."""
    return word & ~u(0) >> u(64 - 8 * count)


@inner
def find_byte(text: Array, start: int, end: int, byte: int) -> int:
    """The first place of `byte` from `start`, or else `end`."""
    while start < end and start + STRIDE <= len(text):
        places = places_of(text, start, byte)
        if places:
            return min(start + int(np.int64(lowest_bit(places))), end)
        start += STRIDE
    while start < end and text[u(start)] != byte:
        start += 1
    return min(start, end)


@inner
def copy_bytes(text: Array, start: int, end: int, out: Array, at: int) -> int:
    """Returns where the copy ends in `out`."""
    for step in range(u(end - start)):
        out[u(at) + u(step)] = text[u(start) + u(step)]
    return at + end - start
