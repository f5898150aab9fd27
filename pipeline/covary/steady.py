"""Timestamps made fit to order records by."""

import numpy as np

from covary.rows import Array


def steady(timestamps: Array) -> Array:
    """Timestamps that never fall, and that rise only when the next two agree.

    >>> steady(np.array([1, 2, 99, 3, 0, 5, 6, 7])).tolist()
    [1, 2, 2, 2, 2, 5, 6, 7]
    """
    agreed = timestamps.copy()
    for ahead in 1, 2:
        np.minimum(agreed[:-ahead], timestamps[ahead:], out=agreed[:-ahead])
    return np.maximum.accumulate(agreed)
