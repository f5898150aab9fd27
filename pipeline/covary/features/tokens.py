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


class _Sink(NamedTuple):
    """Where a span's tokens go."""

    indices: Array
    origins: Array
    seen: Array  # an owner and a hash in each slot
    low_bits: np.uint64
    field: int
    explain: bool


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
    seen = np.zeros((slots_for(widest), 2), np.uint64)
    low_bits = u((1 << bits) - 1)

    at = 0
    for row in range(len(indptr) - 1):
        for s in range(u(span_indptr[row]), u(span_indptr[row + 1])):
            field, start, end = spans[s, 0], spans[s, 1], spans[s, 2]
            cut, seed, value = cuts[u(field)], seeds[u(field)], weights[u(field)]
            sink = _Sink(indices, origins, seen, low_bits, field, explain)
            if cut > 0:
                stop = _put_grams(sink, at, text, start, end, cut, seed)
            elif cut == NUMBER:
                stop = _put(sink, at, hash_number(start, seed), start, end)
            elif cut == WHOLE:
                stop = _put(sink, at, hash_bytes(text, start, end, seed), start, end)
            else:
                stop = _put_words(sink, at, text, start, end, cut, seed)
            if roots[u(field)] and stop > at:  # unlike a power, a square root is the same anywhere
                root = np.sqrt(stop - at)
                value /= root if roots[u(field)] == 2 else np.sqrt(root)
            while at < stop:
                values[u(at)] = value
                at += 1
        indptr[row + 1] = at
    return indptr, indices[:at], values[:at], origins[:at]


@inner
def _put_grams(
    sink: _Sink, at: int, text: Array, start: int, end: int, n: int, seed: np.uint64
) -> int:
    """`hash_bytes` of every n bytes, on a rolling word."""
    owner, mask = u(at + 1), u(slots_for(end - start) - 1)
    salt, word = hash_number(n, seed), u(0)
    for i in range(start, end):
        word = word >> u(8) | u(text[u(i)]) << u(8 * n - 8)
        if i + 1 - n >= start:
            h = mix(salt ^ word)
            if _is_new(sink.seen, mask, owner, h):
                at = _put(sink, at, h, i + 1 - n, i + 1)
    return at


@inner
def _put_words(
    sink: _Sink, at: int, text: Array, start: int, end: int, cut: int, seed: np.uint64
) -> int:
    """Each word, pair of words or line."""
    owner, mask = u(at + 1), u(slots_for(end - start) - 1)
    inside = _IN_LINE if cut == LINES else IN_WORD
    last, last_start = u(0), -1
    while start < end:
        stop = start
        while stop < end and inside[text[u(stop)]]:
            stop += 1
        if stop > start:
            word = hash_bytes(text, start, stop, seed)
            h, first = (mix(mix(last) ^ word), last_start) if cut == PAIRS else (word, start)
            if first >= 0 and _is_new(sink.seen, mask, owner, h):
                at = _put(sink, at, h, first, stop)
            last, last_start = word, start
        start = stop + 1
    return at


@inner
def _is_new(seen: Array, mask: np.uint64, owner: np.uint64, h: np.uint64) -> bool:
    """Add a hash to a span's set. Slots of another owner are free, so it is never cleared."""
    slot = h >> u(32) & mask
    while seen[slot, 0] == owner:
        if seen[slot, 1] == h:
            return False
        slot = (slot + u(1)) & mask
    seen[slot, 0], seen[slot, 1] = owner, h
    return True


@inner
def _put(sink: _Sink, at: int, h: np.uint64, start: int, end: int) -> int:
    sink.indices[u(at)] = h & sink.low_bits
    if sink.explain:
        sink.origins[at, 0], sink.origins[at, 1], sink.origins[at, 2] = sink.field, start, end
    return at + 1


@inner
def slots_for(count: int) -> int:
    """A power of two at which an open-addressed table of `count` keys stays sparse."""
    slots = 1024
    while slots < 2 * count:
        slots *= 2
    return slots
