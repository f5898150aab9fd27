"""Dot products of sparse rows with a few hundred sparse centres, through an inverted index."""

import numpy as np

from covary.jit import kernel
from covary.kpca.inputs import read_only, squared_lengths
from covary.rows import Array, Rows

_DENSE_SHARE = 8  # a column held by one centre in this many is faster as a dense row


class Index:
    """The centres, by column. Their values must be exact in float32."""

    def __init__(self, centres: Rows) -> None:
        self.centres = centres
        self.squares = squared_lengths(centres)
        ids, self._table, _ = number_columns(centres.indices)
        counts = np.bincount(ids)
        dense = counts * _DENSE_SHARE >= centres.size
        # A column's place is its row of `_dense`, as ~row, or where its postings start.
        lengths = np.where(dense, 0, counts)
        starts = np.where(dense, -dense.cumsum(), lengths.cumsum() - lengths)
        self._spans = np.stack([starts, starts + lengths], axis=1).astype(np.int32)
        self._dense = np.zeros((dense.sum(), centres.size), np.float32)
        self._owners = np.empty(lengths.sum(), np.uint16)
        self._values = np.empty(lengths.sum(), np.float32)
        indptr, values = read_only(centres.indptr), read_only(centres.values)
        _post(indptr, ids, values, starts, self._dense, self._owners, self._values)

    def dots(self, rows: Rows) -> Array:
        """rows × centres. `rows.indptr` may be a slice of a longer one."""
        dots = np.zeros((rows.size, self.centres.size))
        index = self._table, self._spans, self._dense, self._owners, self._values
        _dots(read_only(rows.indptr), read_only(rows.indices), read_only(rows.values), *index, dots)
        return dots


def number_columns(indices: Array) -> tuple[Array, Array, Array]:
    """Number the distinct columns: each cell's number, a hash table of them, and the columns."""
    table = np.full((2 << len(indices).bit_length(), 2), -1, np.int32)
    ids, columns = _number(read_only(indices), table)
    return ids, table, columns


@kernel(inline="always")
def _slot(table: Array, column: int) -> int:
    mask = len(table) - 1
    slot = (column * 0x9E3779B1 >> 15) & mask
    while table[slot, 0] != column and table[slot, 0] >= 0:
        slot = (slot + 1) & mask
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


@kernel
def _dots(
    indptr: Array,
    indices: Array,
    values: Array,
    table: Array,
    spans: Array,
    dense: Array,
    owners: Array,
    posted: Array,
    dots: Array,
) -> None:
    for row in range(len(dots)):
        for cell in range(indptr[row], indptr[row + 1]):
            column = table[_slot(table, indices[cell]), 1]
            if column < 0:
                continue
            start, value = spans[column, 0], values[cell]
            if start < 0:
                for centre in range(dots.shape[1]):
                    dots[row, centre] += value * dense[~start, centre]
            else:
                for place in range(np.uint32(start), np.uint32(spans[column, 1])):
                    dots[row, owners[place]] += value * posted[place]
