"""A precision matrix P = D + UUᵀ over some of the features, with U = [R B]. It is never formed."""

from typing import NamedTuple

import numpy as np

from covary.jit import kernel
from covary.learners.sparse import add_scaled, cells_of, owned, owned_rows, u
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
        _, slots, values = self.buffer
        total = self.diagonal + np.bincount(slots, values * values, len(self.features))
        total[: len(self.loadings)] += np.einsum("ij,ij->i", self.loadings, self.loadings)
        return total

    def solve(self, b: Array) -> Array:
        """P⁻¹b, roughly: a few steps of conjugate gradients, preconditioned by diag(P)."""
        inverse = 1 / self.total_diagonal()
        x, r, p = np.zeros_like(b), b.copy(), b * inverse
        rz = start = r @ p
        for _ in range(_CG_STEPS):
            if not rz > 1e-20 * start:
                break
            product = self.diagonal * p
            hot = slice(len(self.loadings))
            product[hot] += self.loadings @ (p[hot] @ self.loadings)
            _add_buffer_product(self.buffer, p, product)
            length = rz / (p @ product)
            x += length * p
            r -= length * product
            z = r * inverse
            rz, before = r @ z, rz
            p = z + rz / before * p
        return x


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
