"""Named arrays of any shape as one Arrow table, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from covary.rows import Array, Rows


def to_table(arrays: Mapping[str, Any]) -> pa.Table:
    """One row. A number is a column, and an array two: `name`, flat, and `name_shape`.

    >>> from_table(to_table({"a": np.eye(2), "n": 3}))["a"].shape
    (2, 2)
    """
    columns = {}
    for name, value in arrays.items():
        if isinstance(value, np.ndarray):
            columns[name] = pa.ListArray.from_arrays([0, value.size], value.flatten())
            columns[f"{name}_shape"] = pa.array([value.shape])
        else:
            columns[name] = pa.array([value])
    return pa.table(columns)


def from_table(table: pa.Table) -> dict[str, Any]:
    arrays = {}
    for name in table.column_names:
        cell = table[name][0]
        if f"{name}_shape" in table.column_names:
            arrays[name] = np.array(cell.values).reshape(table[f"{name}_shape"][0].as_py())
        elif not name.endswith("_shape"):
            arrays[name] = cell.as_py()
    return arrays


def pop_rows(arrays: dict[str, Array]) -> Rows:
    """Take out the arrays that `Rows._asdict` put in."""
    return Rows(*(arrays.pop(name) for name in Rows._fields))
