"""Kernels, as functions of dot products and squared lengths."""

import math
from typing import NamedTuple

import numpy as np

from covary.rows import Array

_NARROWEST = 1e-12  # squared distances below this are taken for rounding


class Kernel(NamedTuple):
    """exp(−γ‖x − y‖²) is `rbf`, x·y is `linear`, and (γ x·y + coef0)^degree is `polynomial`."""

    name: str
    gamma: float = 1.0
    degree: int = 2
    coef0: float = 1.0

    def between(self, dots: Array, left: Array, right: Array) -> Array:
        """k(x, y) from x·y, which it overwrites, and the squared lengths of the xs and the ys."""
        if self.name != "rbf":
            return self._of_dots(dots)
        dots -= 0.5 * left[:, None]
        dots -= 0.5 * right
        dots *= 2 * self.gamma
        # Subnormal results would be slow, and rounding can make a distance negative.
        return np.exp(np.clip(dots, -200.0, 0.0, out=dots), out=dots)

    def diagonal(self, squares: Array) -> Array:
        """k(x, x) from ‖x‖²."""
        return np.ones_like(squares) if self.name == "rbf" else self._of_dots(squares)

    def dimension(self, columns: int) -> float:
        """N, the dimension of the feature space."""
        if self.name == "rbf":
            return math.inf
        if self.name == "linear":
            return columns
        exact = math.comb(columns + self.degree - (self.coef0 == 0), self.degree)
        return exact if exact < 2**53 else math.inf

    def fitted(self, squares: Array, distances: Array) -> "Kernel":
        """With the γ that suits rows of these squared lengths and mutual squared distances.

        The upper quartile is moved neither by outliers nor by a flood of near copies.
        """
        sizes = distances if self.name == "rbf" else squares
        sizes = sizes[sizes > _NARROWEST]
        if self.name == "linear" or not len(sizes):
            return self
        return self._replace(gamma=1 / float(np.quantile(sizes, 0.75)))

    def _of_dots(self, dots: Array) -> Array:
        return dots if self.name == "linear" else (self.gamma * dots + self.coef0) ** self.degree
