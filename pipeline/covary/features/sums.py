"""Sums cells (index, value) into rows with each index once, and every value finite and not zero."""

import sys
from collections.abc import Sequence

import numpy as np

from covary.features.tokens import slots_for
from covary.jit import inner, kernel, u
from covary.rows import Array, Rows

_LARGEST = sys.float_info.max
_LEAST_SLOTS = 4096  # so that a probe is rare, and its branch well predicted


def sum_cells(parts: Sequence[Rows]) -> Rows:
    """Add up batches of cells, row by row. This may overwrite the parts."""
    indptr, indices, values = parts[0] if len(parts) == 1 else _side_by_side(parts)
    cells = _sum_repeats(indptr, indices, values)
    return Rows(indptr, indices[:cells], values[:cells])


def _side_by_side(parts: Sequence[Rows]) -> Rows:
    order = np.arange(len(parts) * parts[0].size).reshape(len(parts), -1).T.ravel()
    indptr, indices, values = Rows.concat(parts).take(order)
    return Rows(indptr[:: len(parts)].copy(), indices, values)


@kernel
def _sum_repeats(indptr: Array, indices: Array, values: Array) -> int:
    """In place, keeping the order of first appearance. A sum stops at the largest float."""
    widest = 0
    for row in range(len(indptr) - 1):
        widest = max(widest, indptr[row + 1] - indptr[row])
    # A slot holds 1 + a cell's position. Earlier rows' slots count as free, so none is cleared.
    table = np.zeros(max(slots_for(2 * widest), _LEAST_SLOTS), np.uint32)
    mask = u(len(table) - 1)

    at, start, zeros = u(0), u(0), False
    for row in range(len(indptr) - 1):
        first, end = at, u(indptr[row + 1])
        for cell in range(start, end):
            index, value = indices[cell], values[cell]
            slot = u(index) * u(0x9E3779B1) >> u(20) & mask
            while table[slot] > first and indices[table[slot] - u(1)] != index:
                slot = (slot + u(1)) & mask
            if table[slot] > first:
                place = table[slot] - u(1)
                value = values[place] = min(max(values[place] + value, -_LARGEST), _LARGEST)
            else:
                indices[at], values[at] = index, value
                at += u(1)
                table[slot] = at
            zeros |= value == 0
        start, indptr[row + 1] = end, at
    if zeros:
        _drop_zeros(indptr, indices, values)
    return int(indptr[-1])


@inner
def _drop_zeros(indptr: Array, indices: Array, values: Array) -> None:
    at = start = 0
    for row in range(1, len(indptr)):
        for cell in range(u(start), u(indptr[row])):
            indices[u(at)], values[u(at)] = indices[cell], values[cell]
            at += values[cell] != 0
        start, indptr[row] = indptr[row], at
