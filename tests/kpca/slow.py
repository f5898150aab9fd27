"""Slow, obvious versions."""

import numpy as np
from scipy import sparse


def capped(weights, d):
    """Set the largest weights to 1/d one by one, scaling the rest to keep the sum at 1."""
    order = np.argsort(-weights)
    for count in range(d):
        result = weights * (1 - count / d) / weights[order[count:]].sum()
        result[order[:count]] = 1 / d
        if result.max() <= 1 / d + 1e-15:
            return result
    raise AssertionError("the last count always fits")


def density_of(log_w, d):
    values, vectors = np.linalg.eigh(log_w)
    return (vectors * capped(np.exp(values), d)) @ vectors.T


def quadratic_map(X, gamma, coef0):
    """φ such that φ(x)·φ(y) = (γ x·y + coef0)²."""
    X = np.sqrt(gamma) * X
    if coef0:
        X = np.column_stack([X, np.full(len(X), np.sqrt(coef0))])
    i, j = np.triu_indices(X.shape[1])
    return X[:, i] * X[:, j] * np.where(i == j, 1, np.sqrt(2))


def matrix_of(rows, columns=2**22):
    return sparse.csr_array((rows.values, rows.indices, rows.indptr), shape=(rows.size, columns))
