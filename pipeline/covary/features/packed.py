"""Reads, searches and copies text several bytes at a time, packed in little-endian words."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from covary.features.inner import inner, u
from covary.rows import Array

EACH = u(0x0101010101010101)
"""Times a byte, that byte in each place."""
TOPS = EACH * u(0x80)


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
    """`count` is from 1 to 8."""
    return word & ~u(0) >> u(64 - 8 * count)


@inner
def find_byte(text: Array, start: int, end: int, byte: int) -> int:
    """The first place of `byte` from `start`, or else `end`."""
    while start < end:
        word = eight_at(text, start) ^ EACH * u(byte)
        zeros = (word - EACH) & ~word & TOPS  # the lowest mark is always a true one
        if zeros:
            return min(start + int(np.int64(lowest_bit(zeros) >> u(3))), end)
        start += 8
    return end


@inner
def copy_bytes(text: Array, start: int, end: int, out: Array, at: int) -> int:
    """Returns where the copy ends in `out`."""
    for step in range(u(end - start)):
        out[u(at) + u(step)] = text[u(start) + u(step)]
    return at + end - start


def lowest_bit(word: np.uint64) -> np.uint64:
    """The place of the lowest bit that is set, or 64."""
    return u((int(word) & -int(word)).bit_length() - 1 if word else 64)


@overload(lowest_bit, jit_options={"forceinline": True})
def _compiled_lowest_bit(word: Any) -> Any:
    def one_instruction(word: Any) -> Any:
        return trailing_zeros(word)  # type: ignore[call-arg]

    return one_instruction
