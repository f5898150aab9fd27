"""Makes cells into proper rows: each index once, and every value finite and not zero."""

import sys
from collections.abc import Sequence

import numpy as np

from covary.features.inner import inner, u
from covary.features.tokens import slots_for
from covary.jit import kernel
from covary.rows import Array, Rows

_LARGEST = sys.float_info.max
_OWNER, _INDEX, _CELL = range(3)


def sum_cells(parts: Sequence[Rows]) -> Rows:
    """Add up batches of cells, row by row. The parts are used up."""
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
    slots = slots_for(2 * widest)
    # A slot holds an index and its cell, and is free unless the current row owns it.
    table = np.zeros((slots, 3), np.int32)

    at = start = 0
    for row in range(len(indptr) - 1):
        first, end, zeros = at, indptr[row + 1], False
        mask = u(slots_for(2 * (end - start)) - 1)
        for cell in range(u(start), u(end)):
            index, value = indices[cell], values[cell]
            slot = u(index) * u(0x9E3779B1) >> u(20) & mask
            while table[slot, _OWNER] == row + 1 and table[slot, _INDEX] != index:
                slot = (slot + u(1)) & mask
            if table[slot, _OWNER] == row + 1:
                place = first + table[slot, _CELL]
                value = values[place] = min(max(values[place] + value, -_LARGEST), _LARGEST)
            else:
                table[slot, _OWNER], table[slot, _INDEX] = row + 1, index
                table[slot, _CELL] = at - first
                indices[u(at)], values[u(at)] = index, value
                at += 1
            zeros |= value == 0
        if zeros:
            at = _drop_zeros(indices, values, first, at)
        start, indptr[row + 1] = end, at
    return at


@inner
def _drop_zeros(indices: Array, values: Array, at: int, end: int) -> int:
    for cell in range(at, end):
        indices[at], values[at] = indices[cell], values[cell]
        at += values[at] != 0
    return at
