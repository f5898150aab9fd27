"""Compaction: fit D + RRᵀ to P = D + RRᵀ + BBᵀ by factor analysis, and so empty the buffer.

After Ma, Kulesza, Dredze, Crammer, Saul and Pereira, "Exploiting Feature Covariance in
High-Dimensional Online Learning" (2010). Only the hottest features keep loadings, so the cost
does not depend on how many features there are.
"""

import numpy as np

from covary.jit import kernel
from covary.learners.precision import Precision
from covary.numeric.simd import LANES, load, splat, store, u
from covary.numeric.sparse import NO_ROWS, cells_of
from covary.numeric.thin import cross, row_dots, scale_rows, times
from covary.rows import Array, Rows

# Each compaction starts from the last one's R, so more of either bought no accuracy.
_SUBSPACE_STEPS = 1
_EM_PASSES = 1


def compact(p: Precision, hot_features: int) -> tuple[Precision, float]:
    """The new precision, and its fit: the share of tr(D⁻¹UUᵀ) that its start kept as loadings."""
    total = p.total_diagonal()
    heat = total / p.diagonal - 1  # ‖Uᵢ‖²/Dᵢ
    hot = _largest(heat, hot_features)
    p, total = _restricted(p, hot), total[hot]

    loadings = p.spread(_leading_directions(p))
    explained = row_dots(loadings, loadings)
    diagonal = np.maximum(total - explained, 1.0)
    for _ in range(_EM_PASSES):
        diagonal, loadings = em_pass(p, total, diagonal, loadings)
    fit = min(float((explained / p.diagonal).sum() / max(heat.sum(), 1e-300)), 1.0)
    return Precision(p.features, diagonal, loadings, NO_ROWS), fit


def em_pass(p: Precision, total: Array, d: Array, r: Array) -> tuple[Array, Array]:
    """A new D and R, with no greater KL(N(0, P) ‖ N(0, D + RRᵀ)). `total` is diag(P)."""
    scaled = scale_rows(r, 1 / d)
    phi = np.linalg.inv(np.eye(p.rank) + cross(r, scaled))
    y = times(scaled, phi, 0)
    py = p.spread(p.gather(y))
    py += scale_rows(y, p.diagonal)
    r = times(py, np.linalg.inv(phi + cross(y, py)), 0)
    return np.maximum(total - row_dots(r, py), 1.0), r  # never below the prior


def _leading_directions(p: Precision) -> Array:
    """Nearly the top eigenvectors of UᵀD⁻¹U, by subspace iteration from U's longest columns."""
    inverse = 1 / p.diagonal
    lengths = _squared_lengths(p.loadings, p.buffer, inverse)
    q = np.zeros((len(lengths), p.rank))
    q[_largest(lengths, p.rank), np.arange(p.rank)] = 1.0
    for _ in range(_SUBSPACE_STEPS):
        q = np.linalg.qr(p.gather(scale_rows(p.spread(q), inverse))).Q
    return q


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
def _squared_lengths(loadings: Array, buffer: Rows, inverse: Array) -> Array:
    """diag(UᵀD⁻¹U)"""
    indptr, slots, values = buffer
    hot, rank = loadings.shape
    lengths = np.empty((1, rank + len(indptr) - 1))
    for j in range(0, rank, LANES):
        totals = splat(0.0)
        for i in range(hot):
            row = load(loadings, i, j)
            totals += inverse[i] * row * row
        store(lengths, 0, j, totals)
    for n in range(len(indptr) - 1):
        total = 0.0
        for p in cells_of(indptr, n):
            total += values[p] * values[p] * inverse[u(slots[p])]
        lengths[0, rank + n] = total
    return lengths[0]


def _restricted(p: Precision, kept: Array) -> Precision:
    """The rows and columns of P at the given rising slots."""
    renumbered = np.full(len(p.features), -1, np.int32)
    renumbered[kept] = np.arange(len(kept))
    loadings = p.loadings.take(kept[: kept.searchsorted(len(p.loadings))], axis=0)
    return Precision(p.features[kept], p.diagonal[kept], loadings, _renumber(p.buffer, renumbered))


@kernel
def _renumber(buffer: Rows, renumbered: Array) -> Rows:
    """The buffer with new slots, and without the values whose new slot is −1."""
    indptr, slots, values = buffer
    new, count = Rows(np.zeros_like(indptr), np.empty_like(slots), np.empty_like(values)), 0
    for n in range(len(indptr) - 1):
        for p in cells_of(indptr, n):
            slot = renumbered[u(slots[p])]
            new.indices[u(count)], new.values[u(count)] = slot, values[p]
            count += slot >= 0
        new.indptr[n + 1] = count
    return Rows(new.indptr, new.indices[:count], new.values[:count])
