"""Dot products of sparse rows with a few hundred sparse centres, through an inverted index."""

import numpy as np

from covary.jit import kernel
from covary.kpca.inputs import read_only, squared_lengths
from covary.rows import Array, Rows

_DENSE_SHARE = 12  # a column held by one centre in this many is faster as a dense row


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
        self._table = _empty_table(len(columns), 3)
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


@kernel(inline="always")
def _slot(table: Array, column: int) -> np.uint32:
    mask = np.uint32(len(table) - 1)
    slot = np.uint32(column * 0x9E3779B1 >> 15) & mask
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
    common, factors = np.zeros(longest + 4, np.uint32), np.zeros(longest + 4)
    spans, scales = np.empty((longest, 2), np.uint32), np.empty(longest)
    for row in range(len(dots)):
        columns = indices[indptr[row] : indptr[row + 1]]
        cells, sums = values[indptr[row] : indptr[row + 1]], dots[row]
        # Look every column up before any is used, and sort them with no branch, so that the
        # cache misses overlap.
        count = rare = 0
        for cell in range(len(columns)):
            slot = _slot(table, columns[cell])
            start, postings = table[slot, 1], table[slot, 2]
            spans[rare, 0], spans[rare, 1], scales[rare] = start, start + postings, cells[cell]
            rare += postings > 0
            common[count], factors[count] = ~start, cells[cell]
            count += start < 0
        for spare in range(count, count + 4):
            common[spare], factors[spare] = 0, 0.0
        for i in range(0, count, 4):
            p, q, r, s = common[i], common[i + 1], common[i + 2], common[i + 3]
            a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
            for j in range(len(sums)):
                total = sums[j] + a * dense[p, j] + b * dense[q, j]
                sums[j] = total + c * dense[r, j] + d * dense[s, j]
        for i in range(rare):
            scale = scales[i]
            for place in range(spans[i, 0], spans[i, 1]):
                sums[owners[place]] += scale * posted[place]
