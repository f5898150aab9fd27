"""Dot products of sparse rows with a few hundred sparse centres, through an inverted index."""

import numpy as np
from scipy import sparse

from covary.jit import inner, kernel, u
from covary.kpca.inputs import squared_lengths
from covary.numeric.simd import prefetch
from covary.numeric.slots import home, localise
from covary.numeric.sparse import AHEAD, longest, read_only
from covary.rows import Array, Rows

_DENSE_SHARE = 12  # a column held by one centre in this many is faster as a dense row


class CentreIndex:
    """The centres, rounded to float32, by column."""

    def __init__(self, centres: Rows) -> None:
        values = centres.values.astype(np.float32).astype(np.float64)
        self.centres = centres = centres._replace(values=values)
        self.squares = squared_lengths(centres)
        columns, (_, ids, _) = localise(centres)
        counts = np.bincount(ids)
        dense = counts * _DENSE_SHARE >= centres.size
        # A hash table of columns, or −1. Beside each are the start of its postings, or ~ its dense
        # row, and their number. It is at most a quarter full, since collisions stall a lookup.
        lengths = np.where(dense, 0, counts)
        starts = np.where(dense, -dense.cumsum(), lengths.cumsum() - lengths)
        self._table = np.zeros((4 << len(columns).bit_length(), 3), np.int32)
        self._table[:, 0] = -1
        _fill(self._table, columns, starts, lengths)
        shape = centres.size, len(columns)
        by_column = sparse.csr_array(
            (values.astype(np.float32), ids, centres.indptr), shape
        ).tocsc()
        self._dense = by_column[:, dense].toarray("F").T
        posted = np.repeat(~dense, counts)
        self._owners = by_column.indices[posted].astype(np.uint16)
        self._values = by_column.data[posted]

    def dots(self, rows: Rows) -> Array:
        """rows × centres. `rows.indptr` may be a slice of a longer one."""
        dots = np.zeros((rows.size, self.centres.size))
        index = self._table, self._dense, self._owners, self._values
        _dots(read_only(rows.indptr), read_only(rows.indices), read_only(rows.values), *index, dots)
        return dots


@inner
def _slot(table: Array, column: int) -> int:
    slot = home(table, column)
    # One test, that is seldom true: whether a column is held or not cannot be predicted.
    while min(table[slot, 0] ^ column, table[slot, 0] + 1) > 0:
        slot = (slot + u(1)) & u(len(table) - 1)
    return slot


@kernel
def _fill(table: Array, columns: Array, starts: Array, lengths: Array) -> None:
    for i, column in enumerate(columns):
        slot = _slot(table, column)
        table[slot, 0], table[slot, 1], table[slot, 2] = column, starts[i], lengths[i]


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
    most = longest(indptr)
    starts, lengths = np.empty(most, np.int32), np.empty(most, np.uint32)
    common, factors = np.empty(most + 4, np.uint32), np.empty(most + 4)
    rare = np.empty(most, np.uint32)
    for row in range(len(dots)):
        first = u(indptr[row])
        size = u(indptr[row + 1]) - first
        # Look every column up before any is used, so that the cache misses overlap, and sort
        # them with no branch.
        for cell in range(size):
            later = min(first + cell + u(AHEAD), u(len(indices) - 1))
            prefetch(table, home(table, indices[later]))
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
