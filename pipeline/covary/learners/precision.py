"""A precision matrix P = D + UUᵀ over some of the features, with U = [R B]. It is never formed."""

from typing import NamedTuple

import numpy as np

from covary.jit import kernel
from covary.learners.sparse import VECTORISE, add_scaled, cells_of, owned, owned_rows, u
from covary.rows import Array, Rows

_CG_STEPS = 12


class Precision(NamedTuple):
    """A feature's position here is its slot. The hot features, which have loadings, come first."""

    features: Array
    diagonal: Array  # D
    loadings: Array  # R, hot features × rank
    buffer: Rows  # Bᵀ: √c x for each update since the last compaction, indexed by slot

    @staticmethod
    def empty(rank: int) -> "Precision":
        return Precision(np.empty(0, np.int32), np.empty(0), np.empty((0, rank)), Rows.concat([]))

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    def owned(self) -> "Precision":
        features, diagonal, loadings, buffer = self
        return Precision(
            owned(features, np.int32), owned(diagonal), owned(loadings), owned_rows(buffer)
        )

    def spread(self, q: Array) -> Array:
        """UQ"""
        product = np.empty((len(self.features), q.shape[1]))
        product[len(self.loadings) :] = 0.0
        np.matmul(self.loadings, q[: self.rank], out=product[: len(self.loadings)])
        _add_spread(self.buffer, owned(q[self.rank :]), product)
        return product

    def gather(self, t: Array) -> Array:
        """UᵀT"""
        product = np.zeros((self.rank + self.buffer.size, t.shape[1]))
        product[: self.rank] = self.loadings.T @ t[: len(self.loadings)]
        _add_gather(self.buffer, owned(t), product[self.rank :])
        return product

    def gram(self) -> Array:
        """G = I + UᵀD⁻¹U"""
        if not self.buffer.size:
            return np.eye(self.rank) + self.gather(self.loadings * (1 / self.diagonal)[:, None])
        identity = np.eye(self.rank + self.buffer.size)
        blocks = np.array_split(identity, len(identity) // 16 + 1, axis=1)  # to bound the memory
        products = [self.gather(self.spread(block) / self.diagonal[:, None]) for block in blocks]
        return identity + np.hstack(products)

    def total_diagonal(self) -> Array:
        """diag(P)"""
        return _total_diagonal(self.diagonal, self.loadings, self.buffer)

    def solve(self, b: Array) -> Array:
        """P⁻¹b, roughly: a few steps of conjugate gradients, preconditioned by diag(P)."""
        inverse, hot = 1 / self.total_diagonal(), slice(len(self.loadings))
        x, r, p = np.zeros_like(b), b.copy(), b * inverse
        product = self.diagonal * p
        rz = start = float(r @ p)
        for _ in range(_CG_STEPS):
            if not rz > 1e-20 * start:
                break
            product[hot] += self.loadings @ (p[hot] @ self.loadings)
            _add_buffer_product(self.buffer, p, product)
            rz = _descend(self.diagonal, inverse, rz, x, r, p, product)
        return x


@kernel(fastmath=VECTORISE)
def _descend(
    diagonal: Array, inverse: Array, rz: float, x: Array, r: Array, p: Array, product: Array
) -> float:
    """A step along p, given Pp. It turns p, begins the next product with Dp, and returns r·z."""
    curvature = after = 0.0
    for i in range(len(p)):
        curvature += p[i] * product[i]
    length = rz / curvature
    for i in range(len(p)):
        r[i] -= length * product[i]
        after += r[i] * r[i] * inverse[i]
    turn = after / rz
    for i in range(len(p)):
        x[i] += length * p[i]
        p[i] = r[i] * inverse[i] + turn * p[i]
        product[i] = diagonal[i] * p[i]
    return after


@kernel(fastmath=VECTORISE)
def _total_diagonal(diagonal: Array, loadings: Array, buffer: Rows) -> Array:
    total = diagonal.copy()
    for i in range(len(loadings)):
        square = 0.0
        for j in range(loadings.shape[1]):
            square += loadings[i, j] * loadings[i, j]
        total[i] += square
    for p, slot in enumerate(buffer.indices):
        total[u(slot)] += buffer.values[p] * buffer.values[p]
    return total


@kernel
def _add_spread(buffer: Rows, q: Array, out: Array) -> None:
    indptr, slots, values = buffer
    for n in range(len(indptr) - 1):
        for p in cells_of(indptr, n):
            add_scaled(out, slots[p], values[p], q, n)


@kernel
def _add_gather(buffer: Rows, t: Array, out: Array) -> None:
    indptr, slots, values = buffer
    for n in range(len(indptr) - 1):
        for p in cells_of(indptr, n):
            add_scaled(out, n, values[p], t, slots[p])


@kernel
def _add_buffer_product(buffer: Rows, x: Array, out: Array) -> None:
    """out += BBᵀx"""
    indptr, slots, values = buffer
    for n in range(len(indptr) - 1):
        total = 0.0
        for p in cells_of(indptr, n):
            total += values[p] * x[u(slots[p])]
        for p in cells_of(indptr, n):
            out[u(slots[p])] += total * values[p]
