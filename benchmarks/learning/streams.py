"""Generated streams."""

import numpy as np

from covary.learners.base import LabelledBatch
from covary.rows import Rows


def labelled(rows, y):
    return LabelledBatch(rows, y, np.ones(len(y)))


def correlated(seed, size=1000):
    """The test of Ma and others (2010): 100 noisy copies of 10 coins, which decide the label."""
    random = np.random.default_rng(seed)
    truth, coins = random.normal(size=10), random.choice([-1.0, 1.0], (size, 10))
    x = np.tile(coins, 100) * np.where(random.random((size, 1000)) < 0.05, -1, 1)
    indices = np.tile(np.arange(1000, dtype=np.int32), size)
    return labelled(Rows(np.arange(size + 1) * 1000, indices, x.ravel()), np.sign(coins @ truth))


def sparse(seed, size, *, fields=20, words=5000, noise=0.05):
    """One word from each field, by Zipf's law. Each seed has its own, unrelated concept."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=fields * words)
    indices = (words ** random.random((size, fields))).astype(np.int32)
    indices += words * np.arange(fields, dtype=np.int32) - 1
    sums = truth[indices].sum(axis=1)
    y = np.where(sums > np.median(sums), 1.0, -1.0)
    rows = Rows(np.arange(size + 1) * fields, indices.ravel(), np.ones(indices.size))
    return labelled(rows, flipped(y, noise, seed + 1))


def flipped(y, share, seed=0):
    return np.where(np.random.default_rng(seed).random(len(y)) < share, -y, y)
