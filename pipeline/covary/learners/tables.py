"""Arrays to and from the Arrow tables of a learner's state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from covary.rows import Array


def record(names: Sequence[str], values: Any) -> pa.Table:
    """A table of one row."""
    return pa.table({name: [float(value)] for name, value in zip(names, values, strict=True)})


def column(table: pa.Table | pa.RecordBatch, name: str) -> Array:
    """A column as an array of our own."""
    return np.array(table[name].to_numpy())


def columns(table: pa.Table | pa.RecordBatch, names: Sequence[str]) -> Array:
    return np.column_stack([column(table, name) for name in names])


def lists(matrix: Array) -> pa.Array:
    """A copy of a matrix as a column of lists."""
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.LargeListArray.from_arrays(offsets, matrix.flatten())


def matrix(table: pa.Table, name: str, width: int) -> Array:
    values = table[name].combine_chunks().flatten().to_numpy()
    return np.array(values).reshape(len(table), width)
