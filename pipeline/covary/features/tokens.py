"""Cuts spans of text into tokens and hashes them. One kernel serves scoring and explaining."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.features.buffers import byte_table
from covary.features.hashing import hash_bytes, hash_number, hash_strings, mix
from covary.features.inner import inner, u
from covary.jit import kernel
from covary.rows import Array, Rows

Token = tuple[str, int, float]
"""A readable name, an index and a value."""

# The ways to cut a span. A positive number n cuts it into every run of n bytes, n at most 8.
WHOLE, NUMBER, WORDS, PAIRS, LINES = 0, -1, -2, -3, -4

IN_WORD = byte_table(bytes(c for c in range(256) if c > 127 or chr(c).isalnum()))
_BETWEEN_WORDS = re.compile("[^0-9A-Za-z\x80-\U0010ffff]+")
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

    @functools.cached_property
    def _columns(self) -> tuple[Array, Array, Array, Array]:
        names, cuts, weights, roots = zip(*self._fields, strict=True)
        seeds = hash_strings(pa.array(names, pa.string()))
        return seeds, np.array(cuts), np.array(weights, float), np.array(roots)

    def cells(self, spans: Spans, bits: int) -> Rows:
        """One cell for each token: those whose indices collide are not yet summed."""
        return Rows(*_cut(*spans, *self._columns, bits, False)[:3])

    def tokens(self, spans: Spans, bits: int) -> list[Token]:
        _, indices, values, origins = _cut(*spans, *self._columns, bits, True)
        names = [self._name(spans.text, *origin) for origin in origins.tolist()]
        return list(zip(names, indices.tolist(), values.tolist(), strict=True))

    def _name(self, text: Array, field: int, start: int, end: int) -> str:
        name, cut, _, _ = self._fields[field]
        if cut == NUMBER:
            return f"{name}={start}"
        token = text[start:end].tobytes().decode(errors="backslashreplace")
        if cut == PAIRS:
            token = _BETWEEN_WORDS.sub(" ", token)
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
    """The cells in CSR form and, to explain them, each one's field, start and end."""
    total, widest = len(spans), 0
    for s in range(len(spans)):
        total += spans[s, 2] - spans[s, 1]
        widest = max(widest, spans[s, 2] - spans[s, 1])
    indptr = np.zeros(len(span_indptr), np.int64)
    indices, values = np.empty(total, np.int32), np.empty(total, np.float64)
    origins = np.empty((total if explain else 0, 3), np.int64)
    hashes, places = np.empty(widest + 1, np.uint64), np.empty((widest + 1, 2), np.int64)
    seen, owners = np.empty(slots_for(widest), np.uint64), np.zeros(slots_for(widest), np.int64)
    low_bits = np.uint64((1 << bits) - 1)

    at = 0
    for row in range(len(indptr) - 1):
        for s in range(u(span_indptr[row]), u(span_indptr[row + 1])):
            field, start, end = u(spans[s, 0]), spans[s, 1], spans[s, 2]
            cut, seed, value = cuts[field], seeds[field], weights[field]
            count = 1
            if cut == NUMBER or cut == WHOLE:
                whole = cut == WHOLE
                hashes[0] = (
                    hash_bytes(text, start, end, seed) if whole else hash_number(start, seed)
                )
                places[0, 0], places[0, 1] = start, end
            else:
                if cut > 0:
                    count = _hash_grams(text, start, end, cut, seed, hashes, places, explain)
                else:
                    count = _hash_words(text, start, end, cut, seed, hashes, places)
                count = _drop_repeats(hashes, places, count, seen, owners, at + 1, explain)
                if roots[field] and count:  # unlike a power, a square root is the same everywhere
                    value /= np.sqrt(count) if roots[field] == 2 else np.sqrt(np.sqrt(count))
            for t in range(count):
                indices[u(at)], values[u(at)] = hashes[t] & low_bits, value
                if explain:
                    origins[at, 0], origins[at, 1] = field, places[t, 0]
                    origins[at, 2] = places[t, 1]
                at += 1
        indptr[row + 1] = at
    return indptr, indices[:at], values[:at], origins[:at]


@inner
def _hash_grams(
    text: Array,
    start: int,
    end: int,
    n: int,
    seed: np.uint64,
    hashes: Array,
    places: Array,
    explain: bool,
) -> int:
    """`hash_bytes` of every n bytes, on a rolling word. Returns their count."""
    count = max(end - start - n + 1, 0)
    salt, word, top = hash_number(n, seed), u(0), u(8 * n - 8)
    for i in range(end - start):
        word = word >> u(8) | u(text[u(start + i)]) << top
        hashes[u(max(i + 1 - n, 0))] = mix(salt ^ word)
    for t in range(count if explain else 0):
        places[t, 0], places[t, 1] = start + t, start + t + n
    return count


@inner
def _hash_words(
    text: Array, start: int, end: int, cut: int, seed: np.uint64, hashes: Array, places: Array
) -> int:
    """Hash each word, pair of words or line. Returns their count."""
    inside = _IN_LINE if cut == LINES else IN_WORD
    count = 0
    while start < end:
        stop = start
        while stop < end and inside[text[u(stop)]]:
            stop += 1
        if stop > start:
            hashes[u(count)] = hash_bytes(text, start, stop, seed)
            places[u(count), 0], places[u(count), 1] = start, stop
            count += 1
        start = stop + 1
    if cut == PAIRS:
        count = max(count - 1, 0)
        for t in range(count):
            hashes[t] = mix(mix(hashes[t]) ^ hashes[t + 1])
            places[t, 1] = places[t + 1, 1]
    return count


@inner
def _drop_repeats(
    hashes: Array, places: Array, count: int, seen: Array, owners: Array, owner: int, explain: bool
) -> int:
    """Keep the first of each hash. Slots of the set `seen` are free unless `owner` owns them."""
    mask, kept = u(slots_for(count) - 1), 0
    for t in range(count):
        h = hashes[t]
        slot = h >> u(32) & mask
        while owners[slot] == owner and seen[slot] != h:
            slot = (slot + u(1)) & mask
        hashes[u(kept)] = h
        if explain:
            places[kept, 0], places[kept, 1] = places[t, 0], places[t, 1]
        kept += owners[slot] != owner
        owners[slot], seen[slot] = owner, h
    return kept


@inner
def slots_for(count: int) -> int:
    """A power of two at which an open-addressed table of `count` keys stays sparse."""
    slots = 1024
    while slots < 2 * count:
        slots *= 2
    return slots
