"""svmlight text: `label qid:3 index:value ... # comment`, where the label may be missing."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from covary.codec.checks import BAD_INDEX
from covary.files.base import Block, Parsed
from covary.files.scanning import (
    COLON,
    HASH,
    NEWLINE,
    ONE,
    SPACE,
    TEN,
    ZERO,
    ScanningParser,
    ends_word,
    long_decimals,
    pooled,
    scanner,
    short_decimal,
    skip_gaps,
    word_end,
    words,
)
from covary.rows import Array

_FAULTS = {1: "syntax: a feature is not written as index:value", 2: BAD_INDEX}
_QID = np.frombuffer(b"qid:", np.uint8)
_BYTES = np.uint64(0x0101010101010101)
_LARGEST = np.frombuffer(b"%d" % (2**64 - 1), np.uint8)


class SvmlightParser(ScanningParser):
    NAME, FAULTS = "svmlight", _FAULTS

    def parse(self, block: Block) -> Iterator[Parsed]:
        text = np.frombuffer(block.data, np.uint8)
        rows, most = len(block.ends), len(text) // 3 + 1
        lines, faults, offsets = (np.zeros(rows + 1, np.int32) for _ in range(3))
        labels, hard = np.zeros((rows, 2), np.int32), pooled(3 * most, np.int32).reshape(-1, 3)
        indices, values = pooled(most, np.uint64), pooled(most, np.float64)
        rows, hards = _scan(text, block.ends, lines, faults, labels, offsets, indices, values, hard)
        if hards:
            values[hard[:hards, 2]] = long_decimals(text, hard[:hards, :2])
        starts, count = pa.array(offsets[: rows + 1]), offsets[rows]
        columns = {
            "indices": pa.ListArray.from_arrays(starts, indices[:count]),
            "values": pa.ListArray.from_arrays(starts, values[:count]),
        }
        yield self.parsed(block, columns, lines[:rows], faults, words(text, labels[:rows]))


@scanner
def _scan(
    text: Array,
    ends: Array,
    lines: Array,
    faults: Array,
    labels: Array,
    offsets: Array,
    indices: Array,
    values: Array,
    hard: Array,
) -> tuple[int, int]:
    """Fill the arrays. `hard` gets the start, end and place of each value that is left unread."""
    row, hards, count = 0, 0, np.uint64(0)
    for line in range(len(ends)):
        at = skip_gaps(text, np.uint64(ends[line - 1] + 1 if line else 0))
        if ends_word(text[at], HASH):
            continue
        end = word_end(text, at, HASH)
        if word_end(text, at, COLON) >= end:
            labels[row, 0], labels[row, 1] = at, end
            at = skip_gaps(text, end)
        if _starts_with(text, at, _QID):
            at = skip_gaps(text, word_end(text, at, HASH))
        while text[at] != NEWLINE and text[at] != HASH:
            start = at
            index, at = _first_digits(text, at)
            while text[at] ^ ZERO < TEN:
                index = index * TEN + (text[at] ^ ZERO)
                at += ONE
            if at == start or text[at] != COLON or text[at + ONE] == NEWLINE:
                faults[row] = 1
                break
            if at - start >= np.uint64(len(_LARGEST)) and _overflows(text, start, at):
                faults[row] = 2
                break
            at += ONE
            indices[count] = index
            if text[at] == ZERO + ONE and text[at + ONE] == SPACE:  # the usual value
                values[count] = 1.0
                at += ONE + ONE
            else:
                start = at
                at = word_end(text, start, HASH)
                values[count] = short_decimal(text, start, at)
                if np.isnan(values[count]):
                    hard[hards, 0], hard[hards, 1], hard[hards, 2] = start, at, count
                    hards += 1
            at = skip_gaps(text, at)
            count += ONE
        lines[row], offsets[row + 1] = line, count
        row += 1
    return row, hards


@scanner
def _first_digits(text: Array, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The value and end of up to eight digits, worked out together in the bytes of one word."""
    u = np.uint64
    if at + u(8) > u(len(text)):
        return u(0), at
    word = u(0)
    for place in range(8):  # compiles to one load
        word |= u(text[at + u(place)]) << u(8 * place)
    word ^= _BYTES * ZERO
    others = ((word + _BYTES * u(0x76)) | word) & _BYTES * u(0x80)  # marks the bytes over 9
    before = (others - ONE) & ~others
    size = (((before >> u(7)) & _BYTES) * _BYTES) >> u(56)
    word = word << ((u(64) - u(8) * size) & u(63)) if size else u(0)
    word = (word * u(10) + (word >> u(8))) & u(0x00FF00FF00FF00FF)
    word = (word * u(100) + (word >> u(16))) & u(0x0000FFFF0000FFFF)
    return (word * u(10_000) + (word >> u(32))) & u(0xFFFFFFFF), at + size


@scanner
def _starts_with(text: Array, at: np.uint64, prefix: Array) -> bool:
    same = 0
    while same < len(prefix) and text[at + np.uint64(same)] == prefix[same]:
        same += 1
    return same == len(prefix)


@scanner
def _overflows(text: Array, at: np.uint64, end: np.uint64) -> bool:
    while text[at] == ZERO:
        at += ONE
    if end - at != np.uint64(len(_LARGEST)):
        return bool(end - at > np.uint64(len(_LARGEST)))
    for digit in _LARGEST:
        if text[at] != digit:
            return bool(text[at] > digit)
        at += ONE
    return False
