"""Compaction: fit D + RRᵀ to P = D + RRᵀ + BBᵀ by factor analysis, and so empty the buffer.

After Ma, Kulesza, Dredze, Crammer, Saul and Pereira, "Exploiting Feature Covariance in
High-Dimensional Online Learning" (2010). Only the hottest features keep loadings, so the cost
does not depend on how many features there are.
"""

import numpy as np

from covary.jit import kernel, u
from covary.learners.precision import Precision
from covary.numeric.lanes import LANES, load, splat, store
from covary.numeric.small import inverse, orthonormal
from covary.numeric.sparse import NO_ROWS, cells_of
from covary.numeric.thin import cross, row_dots, scale_rows, times
from covary.rows import Array, Rows


def compact(p: Precision, hot_features: int) -> tuple[Precision, float]:
    """The new precision, and its fit: the share of tr(D⁻¹UUᵀ) in the loadings before EM."""
    total = p.total_diagonal()
    heat = total / p.diagonal - 1  # ‖Uᵢ‖²/Dᵢ
    hot = _largest(heat, hot_features)
    p, total = _restricted(p, hot), total[hot]

    loadings = p.spread(_leading_directions(p))
    explained = row_dots(loadings, loadings)
    diagonal = np.maximum(total - explained, 1.0)
    # One pass is enough, as is one step below: each compaction starts from the last one's R.
    diagonal, loadings = em_pass(p, total, diagonal, loadings)
    fit = min(float((explained / p.diagonal).sum() / max(heat.sum(), 1e-300)), 1.0)
    return Precision(p.features, diagonal, loadings, NO_ROWS), fit


def em_pass(p: Precision, total: Array, d: Array, r: Array) -> tuple[Array, Array]:
    """A new D and R, with no greater KL(N(0, P) ‖ N(0, D + RRᵀ)). `total` is diag(P)."""
    scaled = scale_rows(r, 1 / d)
    phi = inverse(np.eye(p.rank) + cross(r, scaled))
    y = times(scaled, phi, 0)
    py = p.times(y)
    r = times(py, inverse(phi + cross(y, py)), 0)
    return np.maximum(total - row_dots(r, py), 1.0), r  # never below the prior


def _leading_directions(p: Precision) -> Array:
    """Nearly the top eigenvectors of UᵀD⁻¹U: a step of subspace iteration from long columns."""
    variances = 1 / p.diagonal
    lengths = _squared_lengths(p.loadings, p.buffer, variances)
    q = np.zeros((len(lengths), p.rank))
    q[_largest(lengths, p.rank), np.arange(p.rank)] = 1.0
    return orthonormal(p.gather(scale_rows(p.spread(q), variances)))


def _largest(values: Array, count: int) -> Array:
    """The positions of the largest values, in order. Ties go to the earliest."""
    if len(values) <= count:
        return np.arange(len(values))
    return _down_to(np.partition(values, -count)[-count], values, count)


@kernel
def _down_to(least: float, values: Array, count: int) -> Array:
    ties = count
    for value in values:
        ties -= value > least
    chosen, found = np.empty(len(values), np.int64), 0
    for i, value in enumerate(values):
        tied = (value == least) & (ties > 0)
        ties -= tied
        chosen[found] = i
        found += (value > least) | tied
    return chosen[:found]


@kernel
def _squared_lengths(loadings: Array, buffer: Rows, variances: Array) -> Array:
    """diag(UᵀD⁻¹U)"""
    indptr, slots, values = buffer
    hot, rank = loadings.shape
    lengths = np.empty((1, rank + len(indptr) - 1))
    for j in range(0, rank, LANES):
        totals = splat(0.0)
        for i in range(hot):
            row = load(loadings, i, j)
            totals += variances[i] * row * row
        store(lengths, 0, j, totals)
    for n in range(len(indptr) - 1):
        total = 0.0
        for p in cells_of(indptr, n):
            total += values[p] * values[p] * variances[u(slots[p])]
        lengths[0, rank + n] = total
    return lengths[0]


@kernel
def _restricted(p: Precision, kept: Array) -> Precision:
    """The rows and columns of P at the given rising slots."""
    features, diagonal = np.empty(len(kept), np.int32), np.empty(len(kept))
    renumbered, hot = np.full(len(p.features), -1, np.int32), 0
    for new, old in enumerate(kept):
        features[new], diagonal[new], renumbered[old] = p.features[old], p.diagonal[old], new
        hot += old < len(p.loadings)
    loadings = np.empty((hot, p.loadings.shape[1]))
    for j in range(0, loadings.shape[1], LANES):
        for new in range(hot):
            store(loadings, new, j, load(p.loadings, kept[new], j))

    indptr, slots, values = p.buffer
    buffer, count = Rows(np.zeros_like(indptr), np.empty_like(slots), np.empty_like(values)), 0
    for n in range(len(indptr) - 1):
        for cell in cells_of(indptr, n):
            slot = renumbered[u(slots[cell])]
            buffer.indices[u(count)], buffer.values[u(count)] = slot, values[cell]
            count += slot >= 0
        buffer.indptr[n + 1] = count
    buffer = Rows(buffer.indptr, buffer.indices[:count], buffer.values[:count])
    return Precision(features, diagonal, loadings, buffer)
