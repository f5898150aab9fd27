"""Products of thin matrices: many rows, and about as many columns as a rank.

BLAS takes twice as long on such shapes, and rounds a row differently in batches of different sizes.
Each loop keeps two sums going, since one would leave the multipliers waiting.
"""

import numpy as np

from covary.jit import kernel, u
from covary.numeric.lanes import LANES, lane_sum, load, splat, store
from covary.rows import Array

_BLOCK = 64  # rows that stay in the nearest cache


@kernel
def times(a: Array, b: Array, spare: int) -> Array:
    """AB, and under it so many spare rows of zeros. B's further rows are ignored."""
    out = np.empty((len(a) + spare, b.shape[1]))
    out[len(a) :] = 0.0
    for j in range(0, b.shape[1], LANES):
        for i in range(0, len(a), 2):
            other = min(i + 1, len(a) - 1)
            first = second = splat(0.0)
            for k in range(a.shape[1]):
                row = load(b, k, j)
                first += a[u(i), k] * row
                second += a[u(other), k] * row
            store(out, i, j, first)
            store(out, other, j, second)
    return out


@kernel
def cross(a: Array, b: Array) -> Array:
    """AᵀB. B's further rows are ignored."""
    out = np.zeros((a.shape[1], b.shape[1]))
    for start in range(0, len(a), _BLOCK):
        for j in range(0, b.shape[1], LANES):
            for i in range(0, len(out), 2):
                other = min(i + 1, len(out) - 1)
                first, second = load(out, i, j), load(out, other, j)
                for k in range(u(start), u(min(start + _BLOCK, len(a)))):
                    row = load(b, k, j)
                    first += a[k, u(i)] * row
                    second += a[k, u(other)] * row
                store(out, i, j, first)
                store(out, other, j, second)
    return out


@kernel
def scale_rows(a: Array, factors: Array) -> Array:
    """diag(factors) A"""
    out = np.empty(a.shape)
    for j in range(0, a.shape[1], LANES):
        for i in range(len(a)):
            store(out, i, j, factors[i] * load(a, i, j))
    return out


@kernel
def add_scaled_rows(out: Array, a: Array, factors: Array) -> None:
    """out += diag(factors) A"""
    for j in range(0, a.shape[1], LANES):
        for i in range(len(a)):
            store(out, i, j, load(out, i, j) + factors[i] * load(a, i, j))


@kernel
def row_dots(a: Array, b: Array) -> Array:
    """diag(ABᵀ)"""
    dots = np.zeros(len(a))
    for j in range(0, a.shape[1], LANES):
        for i in range(len(a)):
            dots[i] += lane_sum(load(a, i, j) * load(b, i, j))
    return dots
