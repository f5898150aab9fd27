"""Exact updates of the factored form, at a cost that does not depend on the number of features.

With G = I + UᵀD⁻¹U = LLᵀ, the mean is kept as μ = w − D⁻¹Ua. For an example x, z = UᵀD⁻¹x gives

    μ·x = w·x − a·z        v = xᵀD⁻¹x − ‖L⁻¹z‖²

An update is w += αy D⁻¹x and a += αy G⁻¹z. B gains the column √c x, and L the row
[√c (L⁻¹z)ᵀ, √(1 + cv)].
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from covary.jit import kernel
from covary.learners.member import DECAY, EXTRA, SEEN, WEIGHT
from covary.learners.precision import Precision
from covary.learners.rules import Rule, step
from covary.learners.slots import empty_index, enrol, place
from covary.learners.sparse import VECTORISE, add_scaled, cells_of, inlined, look_ahead, u
from covary.rows import Array, Rows

SLOTS, COLUMNS, FILED = range(3)
START, LENGTH = range(2)


class Workspace(NamedTuple):
    """A `Precision` with room to grow, its L and the mean's a."""

    used: Array  # how many slots, buffer columns and places in the two `filed` arrays
    lookup: Array  # from feature to slot
    features: Array
    diagonal: Array
    loadings: Array
    indptr: Array
    slots: Array
    values: Array
    runs: Array  # B again, by slot: the start and length of each slot's run in the next two
    filed_columns: Array
    filed_values: Array
    cholesky: Array
    a: Array

    @staticmethod
    def around(p: Precision, cholesky: Array, a: Array, columns: int, cells: int) -> "Workspace":
        """A workspace with room for so many more columns, with so many values among them."""
        indptr, slots, values = p.buffer
        features, index = _padded(p.features, cells), empty_index(len(p.features) + cells)
        enrol(index, features, p.features, np.empty_like(p.features))
        room = 4 * (len(values) + cells)  # a run has less than twice its length, as had its past
        space = Workspace(
            np.array([len(p.features), p.buffer.size, 0]),
            index,
            features,
            _padded(p.diagonal, cells),
            p.loadings,
            _padded(indptr, columns),
            _padded(slots, cells),
            _padded(values, cells),
            np.zeros((len(features), 2), np.int64),
            np.empty(room, np.uint16),
            np.empty(room),
            _padded(cholesky, columns),
            _padded(a, columns),
        )
        filed = space.runs, space.filed_columns, space.filed_values
        _file(space.used, *filed, p.buffer, 0, p.buffer.size)
        return space

    def precision(self) -> Precision:
        slots, columns, _ = self.used
        cells = self.indptr[columns]
        buffer = Rows(self.indptr[: columns + 1], self.slots[:cells], self.values[:cells])
        return Precision(self.features[:slots], self.diagonal[:slots], self.loadings, buffer)

    def factors(self) -> tuple[Array, Array]:
        """L and a."""
        width = self.loadings.shape[1] + self.used[COLUMNS]
        return self.cholesky[:width, :width], self.a[:width]

    def lag(self) -> Array:
        """D⁻¹Ua, by which w exceeds μ in each slot."""
        p = self.precision()
        return p.spread(self.factors()[1][:, None])[:, 0] / p.diagonal


def _padded(array: Array, extra: int) -> Array:
    padded = np.zeros([size + extra for size in array.shape], array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


@inlined
def _file(
    used: Array, runs: Array, columns: Array, values: Array, buffer: Rows, first: int, last: int
) -> None:
    """Add columns of B to their slots' runs. A full run moves to the end, and doubles its room."""
    for column in range(first, last):
        for p in cells_of(buffer.indptr, column):
            slot = u(buffer.indices[p])
            start, length = runs[slot, START], runs[slot, LENGTH]
            if length & (length - 1) == 0:
                end = used[FILED]
                for q in range(length):
                    columns[end + q], values[end + q] = columns[start + q], values[start + q]
                runs[slot, START] = start = end
                used[FILED] += max(1, 2 * length)
            columns[start + length], values[start + length] = column, buffer.values[p]
            runs[slot, LENGTH] += 1


@kernel(fastmath=VECTORISE)
def sweep(
    rule: Rule,
    table: Array,
    scalars: Array,
    space: Workspace,
    rows: Rows,
    y: Array,
    h: Array,
    start: int,
    scores: Array,
    variances: Array,
) -> int:
    """Score and learn from `start` on. Returns the row before which the workspace was full.

    With weights of 0 it changes nothing. It fills `variances` unless that is empty.
    """
    indptr, indices, values = rows
    used, index, features, diagonal, loadings, starts, slots, cells = space[:8]
    runs, filed_columns, filed_values, cholesky, a = space[8:]
    hot, rank = loadings.shape
    decay = scalars[DECAY]
    z_row = np.empty((1, len(a)))
    z, z_buffer = z_row[0], z_row[0, rank:]

    for n in range(start, len(scores)):
        columns = used[COLUMNS]
        width, cell = rank + columns, starts[columns]
        if h[n] > 0 and cell + indptr[n + 1] - indptr[n] > len(cells):
            return n

        # z = UᵀD⁻¹x, and the score
        score = v = 0.0
        for j in range(width):
            z[j] = 0.0
        for p in cells_of(indptr, n):
            look_ahead(table, indices, p)
            i, x = indices[p], values[p]
            score += table[u(i), WEIGHT] * x
            slot = index[place(index, features, i)]
            t = x / (diagonal[u(slot)] if slot >= 0 else 1 + decay * table[u(i), EXTRA])
            v += t * x
            if slot >= 0:
                if slot < hot:
                    add_scaled(z_row, 0, t, loadings, slot)
                run = u(runs[u(slot), START])
                for r in range(run, run + u(runs[u(slot), LENGTH])):
                    z_buffer[filed_columns[r]] += t * filed_values[r]
        for j in range(width):
            score -= a[j] * z[j]
        scores[n] = score

        # So far v is an upper bound, and a rule that rests at the bound rests at the true v.
        seen = scalars[SEEN]
        if h[n] > 0:
            scalars[SEEN] += 1
        if len(variances) == 0 and step(rule, y[n] * score, v, h[n], seen)[0] == 0:
            continue
        for j in range(width):  # z ← L⁻¹z
            total = 0.0
            for k in range(u(j)):
                total += cholesky[j, k] * z[k]
            z[j] = (z[j] - total) / cholesky[j, j]
            v -= z[j] * z[j]
        if len(variances):
            variances[n] = max(v, 0.0)
        alpha, c = step(rule, y[n] * score, v, h[n], seen)
        if alpha == 0:
            continue

        pull, root = alpha * y[n], sqrt(c)
        for j in range(width):
            cholesky[width, j] = root * z[j]
        cholesky[width, width] = sqrt(1 + c * v)
        for j in range(width - 1, -1, -1):  # a += αy L⁻ᵀz
            t = z[j] / cholesky[j, j]
            a[j] += pull * t
            for k in range(u(j)):
                z[k] -= t * cholesky[j, k]
        for p in cells_of(indptr, n):
            i, x = indices[p], values[p]
            at = place(index, features, i)
            if index[at] < 0:
                slot = index[at] = used[SLOTS]
                features[slot], diagonal[slot] = i, 1 + decay * table[i, EXTRA]
                used[SLOTS] += 1
            table[i, WEIGHT] += pull * x / diagonal[index[at]]
            table[i, EXTRA] += c * x * x / decay
            slots[cell], cells[cell] = index[at], root * x
            cell += 1
        used[COLUMNS] += 1
        starts[columns + 1] = cell
        buffer = Rows(starts, slots, cells)
        _file(used, runs, filed_columns, filed_values, buffer, columns, columns + 1)
        if width + 1 == len(a):
            return n + 1
    return len(scores)
