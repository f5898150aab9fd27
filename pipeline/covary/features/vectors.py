"""Features that the user has made: named ones, and indices with values."""

import numpy as np
import pyarrow as pa

from covary.errors import InputError
from covary.features.buffers import frozen, is_present
from covary.features.hashing import hash_number, hash_strings
from covary.features.tokens import Token
from covary.jit import kernel, u
from covary.rows import Array, Rows


def named_cells(features: pa.MapArray, bits: int) -> Rows:
    indptr, entries = _flatten(features)
    hashes = hash_strings(entries.field(0)) & np.uint64((1 << bits) - 1)
    return _cells(indptr, hashes, entries.field(1), bits)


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
    return _cells(indptr, flat_indices.to_numpy(), flat_values, bits)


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


def _cells(indptr: Array, indices: Array, values: pa.Array, bits: int) -> Rows:
    """The cells, as writable copies. Raises `InputError` if a value is not finite."""
    given = _read_only(indices, np.uint64)
    numbers = _read_only(values.to_numpy(zero_copy_only=False), np.float64)
    placed, copied, finite = _copy(given, numbers, bits)
    if not finite:
        row = _row_of(np.argmin(np.isfinite(copied)), indptr)
        raise InputError(f"example {row}: a value is not a finite number")
    return Rows(indptr, placed, copied)


def _read_only(array: Array, kind: type) -> Array:
    return frozen(np.ascontiguousarray(array, kind)).view(kind)


@kernel
def _copy(indices: Array, values: Array, bits: int) -> tuple[Array, Array, bool]:
    """Copy cells, hashing any index of 2^bits or more. Also returns whether all are finite."""
    placed, copied = np.empty(len(indices), np.int32), np.empty(len(indices))
    all_bits, infinite = u(0), 0
    for cell in range(len(indices)):
        placed[cell], copied[cell] = indices[cell] & u(0x7FFFFFFF), values[cell]
        all_bits |= indices[cell]
        infinite += not abs(values[cell]) < np.inf
    if all_bits >> u(bits):
        for cell in range(len(indices)):
            if indices[cell] >> u(bits):
                placed[cell] = hash_number(indices[cell], u(0)) & u((1 << bits) - 1)
    return placed, copied, infinite == 0


def _row_of(cell: np.intp, indptr: Array) -> int:
    return int(np.searchsorted(indptr, cell, side="right")) - 1
