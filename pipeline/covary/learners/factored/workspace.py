"""The factored form laid out for one update at a time. `lazy` has the equations."""

from typing import NamedTuple

import numpy as np

from covary.jit import inner, lean, u
from covary.learners.precision import Precision
from covary.numeric.lanes import LANES
from covary.numeric.slots import empty_index, enrol
from covary.numeric.sparse import cells_of, read_only
from covary.rows import Array, Rows

SLOTS, COLUMNS, FILED = range(3)
START, LENGTH = range(2)
_LINE = 8  # doubles in a cache line
LONG = 8  # a run with more values than this is dense


class Workspace(NamedTuple):
    """A `Precision` with room to grow, and the M and a of the lazy mean."""

    used: Array  # how many slots, buffer columns and places in the two `filed` arrays
    lookup: Array  # from feature to slot
    features: Array
    diagonal: Array
    loadings: Array
    indptr: Array
    slots: Array
    values: Array
    runs: Array  # the start and length of each slot's row of B, or run, in the next two arrays
    filed_columns: Array  # unused by a dense run, which has a value for every column
    filed_values: Array  # one row
    whitener: Array
    a: Array

    @staticmethod
    def around(p: Precision, whitener: Array, a: Array, columns: int, cells: int) -> "Workspace":
        """A workspace with room for so many more columns, with so many values among them."""
        indptr, slots, values = p.buffer
        features, index = _padded(p.features, cells + 1), empty_index(len(p.features) + cells)
        enrol(index, features, read_only(p.features), np.empty_like(p.features))
        total, dense = len(values) + cells, _dense_length(len(indptr) + columns)
        room = 4 * total + min(total // LONG, len(features)) * (dense + _LINE)  # see `file_columns`
        width = len(a) + columns
        square = _aligned(width, width)
        square[:] = 0.0
        square[: len(a), : len(a)] = whitener
        space = Workspace(
            np.array([len(p.features), p.buffer.size, 0]),
            index,
            features,
            _padded(p.diagonal, cells + 1),
            p.loadings,
            _padded(indptr, columns),
            _padded(slots, cells),
            _padded(values, cells),
            np.zeros((len(features), 2), np.uint32),
            np.empty(room, np.uint16),
            _aligned(1, room),
            square,
            np.concatenate([a, np.zeros(columns)]),
        )
        file_columns(space, 0, p.buffer.size)
        return space

    def precision(self) -> Precision:
        slots, columns, _ = self.used
        cells = self.indptr[columns]
        buffer = Rows(self.indptr[: columns + 1], self.slots[:cells], self.values[:cells])
        return Precision(self.features[:slots], self.diagonal[:slots], self.loadings, buffer)

    def factors(self) -> tuple[Array, Array]:
        """M and a."""
        width = self.loadings.shape[1] + self.used[COLUMNS]
        return self.whitener[:width, :width], self.a[:width]

    def lag(self) -> Array:
        """D⁻¹Ua, by which w exceeds μ in each slot."""
        p = self.precision()
        return p.spread_vector(self.factors()[1]) / p.diagonal


def _aligned(rows: int, columns: int) -> Array:
    """An empty array that starts on a cache line, so that no SIMD load straddles two."""
    memory = np.empty(8 * (rows * columns + _LINE), np.uint8)
    return np.ndarray((rows, columns), np.float64, memory, -memory.ctypes.data % (8 * _LINE))


def _padded(array: Array, extra: int) -> Array:
    padded = np.zeros(len(array) + extra, array.dtype)
    padded[: len(array)] = array
    return padded


@inner
def _dense_length(offsets: int) -> int:
    """The columns of a buffer with so many offsets, rounded up to whole lanes."""
    return (offsets - 1 + LANES - 1) // LANES * LANES


@lean
def file_columns(space: Workspace, first: int, last: int) -> None:
    """Add columns of B to their slots' runs.

    A full run moves to the end, and doubles its room or becomes dense. So a sparse run has taken
    less than four times its length in all.
    """
    used, runs, columns, values = space.used, space.runs, space.filed_columns, space.filed_values
    dense = _dense_length(len(space.indptr))
    for column in range(first, last):
        for p in cells_of(space.indptr, column):
            slot = u(space.slots[p])
            start, length = np.int64(runs[slot, START]), np.int64(runs[slot, LENGTH])
            end = used[FILED]
            if length == LONG:
                end += -end % _LINE
                for q in range(u(end), u(end + dense)):
                    values[0, q] = 0.0
                for q in range(start, start + length):
                    values[0, end + columns[q]] = values[0, q]
                start, used[FILED] = end, end + dense
            elif (length < LONG) & (length & (length - 1) == 0):
                for q in range(length):
                    columns[u(end + q)] = columns[u(start + q)]
                    values[0, u(end + q)] = values[0, u(start + q)]
                start, used[FILED] = end, end + max(1, 2 * length)
            if length < LONG:
                columns[u(start + length)] = column
            values[0, u(start + (length if length < LONG else column))] = space.values[p]
            runs[slot, START], runs[slot, LENGTH] = start, length + 1
