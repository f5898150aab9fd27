"""The mean and covariance of the stream in feature space, with a short memory and a long one."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from covary.rows import Array


class Moments(NamedTuple):
    """Averages over examples. z is an example's image, in orthonormal coordinates."""

    weight: float  # how many examples they stand for
    own: float  # of k(x, x)
    first: Array  # of z
    second: Array  # of zzᵀ
    shares: Array  # of the examples, by their nearest landmark

    @staticmethod
    def of(z: Array, own: Array, owners: Array, landmarks: int, count: int) -> "Moments":
        shares = np.bincount(owners, minlength=landmarks) / len(owners)
        return Moments(float(count), float(own.mean()), z.mean(axis=0), z.T @ z / len(z), shares)

    def towards(self, other: "Moments", step: float) -> "Moments":
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return Moments._make((1 - step) * a + step * b for a, b in pairs)

    def plus(self, other: "Moments", decay: float = 1.0) -> "Moments":
        """These, their weight multiplied by `decay`, and the other examples together."""
        weight = decay * self.weight + other.weight
        return self.towards(other, other.weight / weight)._replace(weight=weight)

    def carried(self, change: Array) -> "Moments":
        """In another basis, where an image is z @ change."""
        return self._replace(first=self.first @ change, second=change.T @ self.second @ change)

    def inherited(self, heirs: Array, landmarks: int) -> "Moments":
        return self._replace(shares=np.bincount(heirs, self.shares, landmarks))

    @property
    def covariance(self) -> Array:
        return self.second - np.outer(self.first, self.first)
