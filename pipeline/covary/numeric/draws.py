"""Samples that need no random numbers, and so are the same whenever a round is played."""

import numpy as np

from covary.rows import Array

_GOLDEN = (5**0.5 - 1) / 2


def even_draws(count: int) -> Array:
    """Numbers spread evenly from 0 to 1. So is every n-th of them, so no pattern in a batch, such
    as classes that take turns, can bias a sample.

    >>> [float((even_draws(6000)[::step] < 0.25).mean().round(2)) for step in (1, 2, 3, 4)]
    [0.25, 0.25, 0.25, 0.25]
    """
    return np.arange(count) * _GOLDEN % 1
