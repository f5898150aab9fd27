"""Cuts spans of text into tokens and hashes them. One kernel serves scoring and explaining."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.features.buffers import byte_table
from covary.features.hashing import hash_bytes, hash_number, hash_strings, mix
from covary.jit import kernel
from covary.rows import Array, Rows

Token = tuple[str, int, float]
"""A readable name, an index and a value."""

# The ways to cut a span. A positive number n cuts it into every run of n bytes, n at most 8.
WHOLE, NUMBER, WORDS, PAIRS, LINES = 0, -1, -2, -3, -4

IN_WORD = byte_table(bytes(c for c in range(256) if c > 127 or chr(c).isalnum()))
_IN_LINE = ~byte_table(b"\n")


class Field(NamedTuple):
    """One kind of token. Its name seeds the hash, so a stored model depends on it."""

    name: str
    cut: int
    weight: float = 1.0
    root: int = 0  # 2 or 4 divides the weight by that root of the span's count of tokens


class Spans(NamedTuple):
    """What to cut. Row i owns `table[indptr[i]:indptr[i + 1]]`."""

    text: Array  # read-only bytes
    indptr: Array
    table: Array  # field, start, end; a NUMBER is its own start and end


class Tokeniser:
    """Turns spans of the given fields into rows. A token counts once, however often it occurs."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        names, cuts, weights, roots = zip(*fields, strict=True)
        self._names = pa.array(names, pa.string())
        self._columns = np.array(cuts), np.array(weights, float), np.array(roots)

    def cells(self, spans: Spans, bits: int) -> Rows:
        """One cell for each token: those whose indices collide are not yet summed."""
        return Rows(*_cut(*spans, hash_strings(self._names), *self._columns, bits, False)[:3])

    def tokens(self, spans: Spans, bits: int) -> list[Token]:
        _, indices, values, origins = _cut(
            *spans, hash_strings(self._names), *self._columns, bits, True
        )
        names = [self._name(spans.text, *origin) for origin in origins.tolist()]
        return list(zip(names, indices.tolist(), values.tolist(), strict=True))

    def _name(self, text: Array, field: int, start: int, end: int) -> str:
        name, cut, _, _ = self._fields[field]
        if cut == NUMBER:
            return f"{name}={start}"
        token = text[start:end].tobytes().decode(errors="backslashreplace")
        if cut == PAIRS:
            token = " ".join(
                "".join(c if IN_WORD[min(ord(c), 255)] else " " for c in token).split()
            )
        return f"{name}={''.join(c if c.isprintable() else ascii(c)[1:-1] for c in token)}"


@kernel
def _cut(
    text: Array,
    span_indptr: Array,
    spans: Array,
    seeds: Array,
    cuts: Array,
    weights: Array,
    roots: Array,
    bits: int,
    explain: bool,
) -> tuple[Array, Array, Array, Array]:
    size = len(span_indptr) - 1
    total = widest = 0
    for row in range(size):
        most = 0
        for s in range(span_indptr[row], span_indptr[row + 1]):
            most += 1 + spans[s, 2] - spans[s, 1]
        total, widest = total + most, max(widest, most)
    indptr = np.zeros(size + 1, np.int64)
    indices, values = np.empty(total, np.int32), np.empty(total, np.float64)
    origins = np.empty((total if explain else 0, 3), np.int64)
    hashes, places = np.empty(widest, np.uint64), np.empty((widest, 2), np.int64)
    # The set of a row's hashes. A slot is free unless the current row owns it.
    mask = slots_for(widest) - 1
    seen, owner = np.empty(mask + 1, np.uint64), np.zeros(mask + 1, np.int32)

    at = 0
    for row in range(size):
        for s in range(span_indptr[row], span_indptr[row + 1]):
            field, first = spans[s, 0], at
            count = _hash_span(
                text, spans[s, 1], spans[s, 2], cuts[field], seeds[field], hashes, places
            )
            for t in range(count):
                h = hashes[t]
                slot = np.int64(h >> np.uint64(32)) & mask
                while owner[slot] == row + 1 and seen[slot] != h:
                    slot = (slot + 1) & mask
                if owner[slot] == row + 1:
                    continue
                owner[slot], seen[slot] = row + 1, h
                indices[at] = h & np.uint64((1 << bits) - 1)
                if explain:
                    origins[at, 0], origins[at, 1] = field, places[t, 0]
                    origins[at, 2] = places[t, 1]
                at += 1
            value = weights[field]
            if roots[field] and at > first:  # unlike a power, a square root is the same everywhere
                root = np.sqrt(at - first)
                value /= root if roots[field] == 2 else np.sqrt(root)
            for cell in range(first, at):
                values[cell] = value
        indptr[row + 1] = at
    return indptr, indices[:at], values[:at], origins[:at]


@kernel
def _hash_span(
    text: Array, start: int, end: int, cut: int, seed: np.uint64, hashes: Array, places: Array
) -> int:
    """Write each token's hash and place, and return their count."""
    if cut == WHOLE or cut == NUMBER:
        hashes[0] = hash_bytes(text, start, end, seed) if cut == WHOLE else hash_number(start, seed)
        places[0, 0], places[0, 1] = start, end
        return 1

    count = 0
    if cut > 0:  # `hash_bytes`, on a rolling word
        salt, word = hash_number(cut, seed), np.uint64(0)
        for i in range(start, end):
            word = word >> np.uint64(8) | np.uint64(text[i]) << np.uint64(8 * cut - 8)
            if i + 1 - cut >= start:
                hashes[count] = mix(salt ^ word)
                places[count, 0], places[count, 1] = i + 1 - cut, i + 1
                count += 1
        return count

    inside = _IN_LINE if cut == LINES else IN_WORD
    while start < end:
        stop = start
        while stop < end and inside[text[stop]]:
            stop += 1
        if stop > start:
            hashes[count] = hash_bytes(text, start, stop, seed)
            places[count, 0], places[count, 1] = start, stop
            count += 1
        start = stop + 1
    if cut == PAIRS:
        count = max(count - 1, 0)
        for t in range(count):
            hashes[t] = mix(mix(hashes[t]) ^ hashes[t + 1])
            places[t, 1] = places[t + 1, 1]
    return count


@kernel
def slots_for(count: int) -> int:
    """A power of two at which an open-addressed table of `count` keys stays sparse."""
    slots = 2048
    while slots < 2 * count:
        slots *= 2
    return slots
