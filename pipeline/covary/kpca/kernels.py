"""Kernels, as functions of dot products and squared lengths."""

import math
from typing import NamedTuple

import numpy as np

from covary.jit import kernel
from covary.numeric.simd import exp
from covary.numeric.sparse import read_only
from covary.rows import Array

_ROUNDING = 1e-13  # a squared distance below this share of a squared length is none
_NARROWEST = 1e-24


class KernelFunction(NamedTuple):
    """exp(−γ‖x − y‖²) is `rbf`, x·y is `linear`, and (γ x·y + coef0)^degree is `polynomial`."""

    name: str
    gamma: float = 1.0
    degree: int = 2
    coef0: float = 1.0

    def between(self, dots: Array, left: Array, right: Array) -> Array:
        """k(x, y) from x·y, which it overwrites, and the squared lengths of the xs and the ys."""
        if self.name != "rbf":
            return self._of_dots(dots)
        _gaussian(dots, read_only(left), read_only(right), float(self.gamma))
        return dots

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

    def fitted(self, dots: Array) -> "KernelFunction":
        """With the γ that suits rows which have these dot products with each other.

        1/γ is the upper quartile of squared distances (`rbf`) or lengths (`polynomial`), which is
        moved neither by outliers nor by a flood of near copies.
        """
        sizes = squares = dots.diagonal()
        if self.name == "rbf":
            sizes = squares[:, None] + squares - 2 * dots
        sizes = sizes[sizes > np.maximum(_ROUNDING * squares, _NARROWEST)]
        if self.name == "linear" or not len(sizes):
            return self
        return self._replace(gamma=1 / float(np.quantile(sizes, 0.75)))

    def _of_dots(self, dots: Array) -> Array:
        return dots if self.name == "linear" else (self.gamma * dots + self.coef0) ** self.degree


@kernel
def _gaussian(dots: Array, left: Array, right: Array, gamma: float) -> None:
    for row in range(len(left)):
        square = left[row]
        for j in range(len(right)):
            exponent = gamma * (2 * dots[row, j] - square - right[j])
            # Subnormal results would be slow, and rounding can make a distance negative.
            dots[row, j] = exp(min(max(exponent, -200.0), 0.0))
