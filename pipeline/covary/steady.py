"""Timestamps made fit to order records by."""

import numpy as np

from covary.rows import Array

WITNESSES = 4
"""So many absurd timestamps in a row are harmless."""


def steady(timestamps: Array) -> Array:
    """Timestamps that never fall, and that rise only when the next few agree.

    >>> steady(np.array([1, 2, 99, 99, 3, 4, 5, 0, 7])).tolist()
    [1, 2, 3, 3, 3, 3, 3, 3, 7]
    """
    agreed = timestamps.copy()
    for ahead in range(1, 1 + WITNESSES):
        np.minimum(agreed[:-ahead], timestamps[ahead:], out=agreed[:-ahead])
    return np.maximum.accumulate(agreed)
