"""Compiled pieces that the svmlight and Vowpal Wabbit parsers share.

Text ends in a line feed, which stops every scan, so no loop tests for the end of the array.
Positions are unsigned, which spares numba's test for a negative index on each byte.
"""

from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covary.codec.checks import Columns, Problems
from covary.files.base import Block, Parsed, Parser, Reading, strings
from covary.files.labels import LabelReader
from covary.files.numbers import plain_numbers
from covary.jit import kernel
from covary.rows import Array

ONE, TEN, ZERO = np.uint64(1), np.uint64(10), np.uint64(ord("0"))
NEWLINE, SPACE, TAB, COLON, HASH, MINUS, POINT = b"\n \t:#-."
_POWERS = 10.0 ** np.arange(16)


scanner = kernel(_nrt=False, forceinline=True)
"""A kernel that allocates nothing, and so need not count references to the text on each call."""


@scanner
def is_gap(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@scanner
def skip_gaps(text: Array, at: np.uint64) -> np.uint64:
    while is_gap(text[at]):
        at += ONE
    return at


@scanner
def ends_word(byte: int, stop: int) -> bool:
    return is_gap(byte) | (byte == NEWLINE) | (byte == stop)


@scanner
def word_end(text: Array, at: np.uint64, stop: int) -> np.uint64:
    while not ends_word(text[at], stop):
        at += ONE
    return at


@scanner
def short_decimal(text: Array, start: np.uint64, end: np.uint64) -> float:
    """A word's value if it has at most 15 digits and no exponent, or else NaN.

    The digits and the power of ten are then both exact, so their quotient is correctly rounded.
    """
    negative = text[start] == MINUS
    at = start + ONE if negative else start
    whole, digits, point = 0, 0, -1
    while at < end and digits <= 15:
        digit = int(np.int64(text[at])) - 48
        if 0 <= digit <= 9:
            whole, digits = whole * 10 + digit, digits + 1
        elif text[at] == POINT and point < 0:
            point = digits
        else:
            return np.nan
        at += ONE
    if digits == 0 or digits > 15:
        return np.nan
    value = whole / _POWERS[digits - point] if point >= 0 else float(whole)
    return -value if negative else value


@kernel
def _gather(text: Array, spans: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(spans) + 1, np.int32)
    for row in range(len(spans)):
        offsets[row + 1] = offsets[row] + spans[row, 1] - spans[row, 0]
    data = np.empty(offsets[-1], np.uint8)
    for row in range(len(spans)):
        to, start = np.uint64(offsets[row]), np.uint64(spans[row, 0])
        for step in range(np.uint64(offsets[row + 1]) - to):
            data[to + np.uint64(step)] = text[start + np.uint64(step)]
    return offsets, data


class ScanningParser(Parser):
    """A format whose kernel gives each row a fault code, and the span of its label."""

    NAME: ClassVar[str]
    FAULTS: ClassVar[dict[int, str]]

    def __init__(self, reading: Reading, head: Block) -> None:
        reading.note(self.NAME)
        self._labels = LabelReader(reading.options)

    def parsed(
        self, block: Block, columns: Columns, lines: Array, faults: Array, labels: pa.Array
    ) -> Parsed:
        problems = Problems()
        for code, reason in self.FAULTS.items():
            problems.flag(faults == code, reason)
        columns["label"] = self._labels.read(labels, problems)
        return Parsed.of_block(block, columns, lines + np.int64(block.first), problems)


def pooled(size: int, kind: type) -> Array:
    """An empty array from Arrow's pool, which unlike malloc keeps its pages from block to block."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(kind).itemsize), kind)


def words(text: Array, spans: Array) -> pa.Array:
    """The text from each start to each end."""
    return strings(*_gather(text, np.ascontiguousarray(spans)))


def long_decimals(text: Array, spans: Array) -> Array:
    """The values that `short_decimal` leaves to Arrow, with NaN for what is no number at all."""
    found = words(text, spans)
    if b"," in found.buffers()[2].to_pybytes():  # a program that wrote in its user's locale
        found = pc.replace_substring(found, ",", ".")
    return plain_numbers(found).to_numpy()
