"""Dot products of sparse rows with a few hundred sparse centres, through an inverted index."""

import numpy as np

from covary.jit import kernel
from covary.kpca.inputs import read_only, squared_lengths
from covary.rows import Array, Rows
from covary.simd import inlined, prefetch, u

_DENSE_SHARE = 12  # a column held by one centre in this many is faster as a dense row
_AHEAD = 32  # cells between a prefetch and its use


class Index:
    """The centres, rounded to float32, by column."""

    def __init__(self, centres: Rows) -> None:
        values = centres.values.astype(np.float32).astype(np.float64)
        self.centres = centres = centres._replace(values=values)
        self.squares = squared_lengths(centres)
        ids, columns = number_columns(centres.indices)
        counts = np.bincount(ids)
        dense = counts * _DENSE_SHARE >= centres.size
        # The table holds a column, where its postings start (or ~ its dense row), and their number.
        lengths = np.where(dense, 0, counts)
        starts = np.where(dense, -dense.cumsum(), lengths.cumsum() - lengths)
        self._table = _empty_table(2 * len(columns), 3)  # roomy, as most lookups miss
        _fill(self._table, columns, starts, lengths)
        self._dense = np.zeros((dense.sum(), centres.size), np.float32)
        self._owners = np.empty(lengths.sum(), np.uint16)
        self._values = np.empty(lengths.sum(), np.float32)
        indptr, values = read_only(centres.indptr), read_only(centres.values)
        _post(indptr, ids, values, starts, self._dense, self._owners, self._values)

    def dots(self, rows: Rows) -> Array:
        """rows × centres. `rows.indptr` may be a slice of a longer one."""
        dots = np.zeros((rows.size, self.centres.size))
        index = self._table, self._dense, self._owners, self._values
        _dots(read_only(rows.indptr), read_only(rows.indices), read_only(rows.values), *index, dots)
        return dots


def number_columns(indices: Array) -> tuple[Array, Array]:
    """Number the distinct columns: each cell's number, and each number's column."""
    return _number(read_only(indices), _empty_table(len(indices), 2))


def _empty_table(keys: int, width: int) -> Array:
    """An open-addressed hash table, at most half full, whose first column is the key or −1."""
    table = np.zeros((2 << keys.bit_length(), width), np.int32)
    table[:, 0] = -1
    return table


@inlined
def _home(table: Array, column: int) -> np.uint32:
    return np.uint32(column * 0x9E3779B1 >> 15) & np.uint32(len(table) - 1)


@inlined
def _slot(table: Array, column: int) -> np.uint32:
    mask, slot = np.uint32(len(table) - 1), _home(table, column)
    # One test, that is seldom true: whether a column is held or not cannot be predicted.
    while min(table[slot, 0] ^ column, table[slot, 0] + 1) > 0:
        slot = np.uint32(slot + 1) & mask
    return slot


@kernel
def _number(indices: Array, table: Array) -> tuple[Array, Array]:
    ids, columns = np.empty(len(indices), np.int32), np.empty(len(indices), np.int32)
    count = 0
    for cell, column in enumerate(indices):
        slot = _slot(table, column)
        if table[slot, 0] < 0:
            table[slot, 0], table[slot, 1], columns[count] = column, count, column
            count += 1
        ids[cell] = table[slot, 1]
    return ids, columns[:count]


@kernel
def _fill(table: Array, columns: Array, starts: Array, lengths: Array) -> None:
    for i, column in enumerate(columns):
        slot = _slot(table, column)
        table[slot, 0], table[slot, 1], table[slot, 2] = column, starts[i], lengths[i]


@kernel
def _post(
    indptr: Array,
    ids: Array,
    values: Array,
    ends: Array,
    dense: Array,
    owners: Array,
    posted: Array,
) -> None:
    for centre in range(len(indptr) - 1):
        for cell in range(indptr[centre], indptr[centre + 1]):
            place = ends[ids[cell]]
            if place < 0:
                dense[~place, centre] = values[cell]
            else:
                owners[place], posted[place] = centre, values[cell]
                ends[ids[cell]] += 1


@kernel(fastmath={"contract"})
def _dots(
    indptr: Array,
    indices: Array,
    values: Array,
    table: Array,
    dense: Array,
    owners: Array,
    posted: Array,
    dots: Array,
) -> None:
    longest = 0
    for row in range(len(dots)):
        longest = max(longest, indptr[row + 1] - indptr[row])
    starts, lengths = np.empty(longest, np.int32), np.empty(longest, np.uint32)
    common, factors = np.empty(longest + 4, np.uint32), np.empty(longest + 4)
    rare = np.empty(longest, np.uint32)
    for row in range(len(dots)):
        first = u(indptr[row])
        size = u(indptr[row + 1]) - first
        # Look every column up before any is used, so that the cache misses overlap, and sort
        # them with no branch.
        for cell in range(size):
            later = min(first + cell + u(_AHEAD), u(len(indices) - 1))
            prefetch(table, _home(table, indices[later]))
            slot = _slot(table, indices[first + cell])
            starts[cell], lengths[cell] = table[slot, 1], table[slot, 2]
        commons = rares = 0
        for cell in range(size):
            common[u(commons)], factors[u(commons)] = ~starts[cell], values[first + cell]
            rare[u(rares)] = cell
            commons += starts[cell] < 0
            rares += lengths[cell] > 0

        for spare in range(commons, commons + 4):
            common[spare], factors[spare] = 0, 0.0
        for i in range(0, commons, 4):
            p, q, r, s = common[i], common[i + 1], common[i + 2], common[i + 3]
            a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
            for j in range(dots.shape[1]):
                total = dots[row, j] + a * dense[p, j] + b * dense[q, j]
                dots[row, j] = total + c * dense[r, j] + d * dense[s, j]
        for k in range(rares):
            value, start = values[first + rare[k]], u(starts[rare[k]])
            for place in range(start, start + lengths[rare[k]]):
                dots[u(row), owners[place]] += value * posted[place]
