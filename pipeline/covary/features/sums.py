"""Makes cells into proper rows: each index once, and every value finite and not zero."""

import sys
from collections.abc import Sequence

import numpy as np

from covary.features.tokens import slots_for
from covary.jit import kernel
from covary.rows import Array, Rows

_LARGEST = sys.float_info.max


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
    mask = slots_for(widest) - 1
    # A slot holds a cell's number, and is free if that is from before the current row.
    table = np.full(mask + 1, -1, np.int64)
    kept = np.empty(widest, np.int32)

    at = start = 0
    for row in range(len(indptr) - 1):
        first, end, count, zeros = at, indptr[row + 1], 0, False
        for cell in range(start, end):
            index, value = indices[cell], values[cell]
            slot = (np.int64(index) * 0x9E3779B1 >> 20) & mask
            while table[slot] >= start and kept[table[slot] - start] != index:
                slot = (slot + 1) & mask
            if table[slot] >= start:
                place = first + table[slot] - start
                value = values[place] = min(max(values[place] + value, -_LARGEST), _LARGEST)
            else:
                table[slot], kept[count] = start + count, index
                indices[first + count], values[first + count] = index, value
                count += 1
            zeros |= value == 0
        at = first + count
        if zeros:
            at = first
            for cell in range(first, first + count):
                if values[cell] != 0:
                    indices[at], values[at] = indices[cell], values[cell]
                    at += 1
        start, indptr[row + 1] = end, at
    return at
