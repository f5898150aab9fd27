"""Decompositions of matrices so small that a call to LAPACK costs ten times the arithmetic."""

from math import copysign, sqrt

import numpy as np

from covary.jit import inner, kernel
from covary.numeric.lanes import LANES, load, splat, store
from covary.rows import Array


@kernel
def inverse(a: Array) -> Array:
    """A⁻¹ by Gauss–Jordan elimination. A is positive definite, and so needs no pivoting."""
    a = a.copy()
    for k in range(len(a)):
        pivot, a[k, k] = a[k, k], 1.0
        for j in range(len(a)):
            a[k, j] /= pivot
        for i in range(len(a)):
            if i != k:
                factor, a[i, k] = a[i, k], 0.0
                _add_row(a, i, -factor, k, 0, len(a))
    return a


@kernel
def whitener(a: Array) -> Array:
    """The lower triangular M with MᵀM = A⁻¹: the inverse of A's Cholesky factor."""
    a, m = a.copy(), np.zeros(a.shape)
    for k in range(len(a)):
        m[k, k] = 1.0
        for i in range(k + 1, len(a)):
            factor = a[k, i] / a[k, k]
            _add_row(a, i, -factor, k, i - i % LANES, len(a))  # only the upper triangle is read
            _add_row(m, i, -factor, k, 0, k + 1)
        for j in range(k + 1):
            m[k, j] /= sqrt(a[k, k])
    return m


@kernel
def orthonormal(a: Array) -> Array:
    """Q of A = QR, by Householder's reflections. It is orthonormal even if A lacks full rank."""
    a = a.copy()
    size, rank = a.shape
    normals, q = np.zeros((rank, size)), np.zeros(a.shape)
    for k in range(rank):
        below = 0.0
        for i in range(k + 1, size):
            below += a[i, k] * a[i, k]
        if below > 1e-300:
            first = a[k, k] + copysign(sqrt(below + a[k, k] * a[k, k]), a[k, k])
            scale = 1 / sqrt(below + first * first)
            for i in range(k, size):
                normals[k, i] = scale * (a[i, k] if i > k else first)
            _reflect(a, normals, k)
    for k in range(rank - 1, -1, -1):
        q[k, k] = 1.0
        _reflect(q, normals, k)
    return q


@inner
def _add_row(a: Array, to: int, factor: float, source: int, start: int, stop: int) -> None:
    for j in range(start, stop, LANES):
        store(a, to, j, load(a, to, j) + factor * load(a, source, j))


@inner
def _reflect(a: Array, normals: Array, k: int) -> None:
    """A −= 2nnᵀA, for the unit normal n in row k, which begins with k zeros."""
    for j in range(0, a.shape[1], LANES):
        along = splat(0.0)
        for i in range(k, len(a)):
            along += normals[k, i] * load(a, i, j)
        for i in range(k, len(a)):
            store(a, i, j, load(a, i, j) + -2 * normals[k, i] * along)
