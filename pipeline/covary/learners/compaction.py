"""Compaction: fit D + RRᵀ to P = D + RRᵀ + BBᵀ by factor analysis, and so empty the buffer.

After Ma, Kulesza, Dredze, Crammer, Saul and Pereira, "Exploiting Feature Covariance in
High-Dimensional Online Learning" (2010). Only the hottest features keep loadings, so the cost
does not depend on how many features there are.
"""

import numpy as np

from covary.jit import kernel
from covary.learners.precision import Precision
from covary.learners.sparse import row_sums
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
    explained = np.einsum("ij,ij->i", loadings, loadings)
    diagonal = np.maximum(total - explained, 1.0)
    for _ in range(_EM_PASSES):
        diagonal, loadings = em_pass(p, total, diagonal, loadings)
    fit = min(float((explained / p.diagonal).sum() / max(heat.sum(), 1e-300)), 1.0)
    return Precision(p.features, diagonal, loadings, Rows.concat([])), fit


def em_pass(p: Precision, total: Array, d: Array, r: Array) -> tuple[Array, Array]:
    """A new D and R, with no greater KL(N(0, P) ‖ N(0, D + RRᵀ)). `total` is diag(P)."""
    scaled = _scale_rows(r, 1 / d)
    phi = np.linalg.inv(np.eye(p.rank) + r.T @ scaled)
    y = scaled @ phi
    py = p.spread(p.gather(y))
    py += _scale_rows(y, p.diagonal)
    r = py @ np.linalg.inv(phi + y.T @ py)
    return np.maximum(total - np.einsum("ij,ij->i", r, py), 1.0), r  # never below the prior


def _leading_directions(p: Precision) -> Array:
    """Nearly the top eigenvectors of UᵀD⁻¹U, by subspace iteration from U's longest columns."""
    inverse = 1 / p.diagonal
    _, slots, values = p.buffer
    lengths = np.concatenate(
        [
            inverse[: len(p.loadings)] @ np.square(p.loadings),
            row_sums(p.buffer.indptr, values * values * inverse.take(slots)),
        ]
    )
    q = np.zeros((len(lengths), p.rank))
    q[_largest(lengths, p.rank), np.arange(p.rank)] = 1.0
    for _ in range(_SUBSPACE_STEPS):
        q = np.linalg.qr(p.gather(_scale_rows(p.spread(q), inverse))).Q
    return q


def _largest(values: Array, count: int) -> Array:
    """The positions of the largest values, in order. Ties go to the earliest."""
    if len(values) <= count:
        return np.arange(len(values))
    least = np.partition(values, -count)[-count]
    chosen = values > least
    chosen[np.flatnonzero(values == least)[: count - np.count_nonzero(chosen)]] = True
    return np.flatnonzero(chosen)


def _restricted(p: Precision, kept: Array) -> Precision:
    """The rows and columns of P at the given rising slots."""
    renumbered = np.full(len(p.features), -1, np.int32)
    renumbered[kept] = np.arange(len(kept))
    indptr, slots, values = p.buffer
    slots = renumbered.take(slots)
    cells = np.flatnonzero(slots >= 0)
    buffer = Rows(np.searchsorted(cells, indptr), slots[cells], values[cells])
    loadings = p.loadings.take(kept[kept < len(p.loadings)], axis=0)
    return Precision(p.features[kept], p.diagonal[kept], loadings, buffer)


@kernel
def _scale_rows(matrix: Array, factors: Array) -> Array:
    """numpy broadcasts slowly along rows as short as the rank."""
    scaled = np.empty(matrix.shape)
    for i, factor in enumerate(factors):
        for j in range(matrix.shape[1]):
            scaled[i, j] = factor * matrix[i, j]
    return scaled
