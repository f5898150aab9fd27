"""Features that the user has made: named ones, and indices with values."""

import numpy as np
import pyarrow as pa

from covary.errors import InputError
from covary.features.buffers import is_present
from covary.features.hashing import hash_numbers, hash_strings
from covary.features.tokens import Token
from covary.rows import Array, Rows


def named_cells(features: pa.MapArray, bits: int) -> Rows:
    indptr, entries = _flatten(features)
    indices = hash_strings(entries.field(0)) & np.uint64((1 << bits) - 1)
    return Rows(indptr, indices.astype(np.int32), _finite(entries.field(1), indptr))


def named_tokens(features: pa.MapArray, bits: int) -> list[Token]:
    return _tokens(_flatten(features)[1].field(0).to_pylist(), named_cells(features, bits))


def indexed_cells(indices: pa.ListArray, values: pa.ListArray, bits: int) -> Rows:
    indptr, flat_indices = _flatten(indices)
    value_indptr, flat_values = _flatten(values)
    if not np.array_equal(indptr, value_indptr):
        row = int(np.argmax(indptr != value_indptr)) - 1
        raise InputError(f"example {row}: indices and values differ in length")
    if flat_indices.null_count:
        row = _row_of(np.argmin(is_present(flat_indices)), indptr)
        raise InputError(f"example {row}: an index is null")
    given = flat_indices.to_numpy().astype(np.uint64, copy=False)
    placed = given.astype(np.int32)
    if given.max(initial=0) >= 1 << bits:
        large = given >= 1 << bits
        placed[large] = hash_numbers(given[large], np.uint64(0)) & np.uint64((1 << bits) - 1)
    return Rows(indptr, placed, _finite(flat_values, indptr))


def indexed_tokens(indices: pa.ListArray, values: pa.ListArray, bits: int) -> list[Token]:
    names = [f"index={index}" for index in _flatten(indices)[1].to_pylist()]
    return _tokens(names, indexed_cells(indices, values, bits))


def _tokens(names: list[str], cells: Rows) -> list[Token]:
    tokens = zip(names, cells.indices.tolist(), cells.values.tolist(), strict=True)
    return [token for token in tokens if token[2]]


def _flatten(lists: pa.ListArray) -> tuple[Array, pa.Array]:
    """The offsets from 0, and the items, of a column of lists or maps."""
    edges = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1, 4 * lists.offset)
    if lists.null_count and np.diff(edges)[~is_present(lists)].any():
        return _flatten(lists.take(np.arange(len(lists))))  # drops the items that nulls hide
    return edges.astype(np.int64) - edges[0], lists.values[edges[0] : edges[-1]]


def _finite(values: pa.Array, indptr: Array) -> Array:
    """A writable copy."""
    copy = values.to_numpy(zero_copy_only=False).astype(np.float64)
    finite = np.isfinite(copy)
    if not finite.all():
        row = _row_of(np.argmin(finite), indptr)
        raise InputError(f"example {row}: a value is not a finite number")
    return copy


def _row_of(cell: np.intp, indptr: Array) -> int:
    return int(np.searchsorted(indptr, cell, side="right")) - 1
