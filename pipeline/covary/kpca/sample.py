"""The rows from which the next basis is made."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covary.rows import Array, Rows


class Sample(NamedTuple):
    """Prepared rows, and their dot products with the landmarks.

    `dots` give the rows' kernel values K, and their covariance is KᵀK. So joining samples sums
    covariances, and four rows cost four vectors rather than an M×M matrix.
    """

    rows: Rows
    draws: Array  # a uniform random number for each row
    dots: Array  # rows × landmarks

    @staticmethod
    def join(parts: Sequence["Sample"], size: int) -> "Sample":
        """The `size` rows with the lowest draws, in that order, however they were divided."""
        draws = np.concatenate([part.draws for part in parts])
        order = np.argsort(draws, kind="stable")[:size]
        rows = Rows.concat([part.rows for part in parts]).take(order)
        return Sample(rows, draws[order], np.concatenate([part.dots for part in parts])[order])
