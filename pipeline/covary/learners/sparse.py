"""The sparse-row kernels that the learners share."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from covary.jit import kernel
from covary.rows import Array, Rows

VECTORISE = {"reassoc", "contract"}
"""The fast-math flags that let sums use SIMD. NaN and infinity keep their meaning."""

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

u: Any = np.uint64
"""An index made unsigned spares the check for a negative one."""

inlined = kernel(_nrt=False, forceinline=True)
"""A helper of an inner loop, where counting references to arrays would cost more than its work."""

_AHEAD = 48  # values between a prefetch and its use: about one row


def owned(array: Any, dtype: Any = np.float64) -> Array:
    """The array, copied if it is read-only or strided, for which numba would compile again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def owned_rows(rows: Rows) -> Rows:
    return Rows(owned(rows.indptr, np.int64), owned(rows.indices, np.int32), owned(rows.values))


def between(rows: Rows, start: int, stop: int) -> Rows:
    """A view of consecutive rows."""
    cells = slice(rows.indptr[start], rows.indptr[stop])
    indptr = rows.indptr[start : stop + 1] - rows.indptr[start]
    return Rows(indptr, rows.indices[cells], rows.values[cells])


@intrinsic
def _prefetch(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep, data

    return types.void(array, types.intp), generate


@inlined
def cells_of(indptr: Array, row: int) -> range:
    return range(u(indptr[row]), u(indptr[row + 1]))


@inlined
def look_ahead(table: Array, indices: Array, p: int) -> None:
    """Start to fetch the table's row for a later value, since the table outgrows every cache."""
    _prefetch(table, indices[min(u(p) + u(_AHEAD), u(len(indices) - 1))])


@intrinsic
def _add_eight(_: Any, out: Any, to: Any, factor: Any, source: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        eight = ir.VectorType(ir.DoubleType(), 8)

        def pointer(kind: Any, array: Any, offset: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), eight.as_pointer())

        target, origin = pointer(out, *arguments[:2]), pointer(source, *arguments[3:])
        factors = eight(None)
        for lane in range(8):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(origin, align=8))
        builder.store(builder.fadd(builder.load(target, align=8), product), target, align=8)

    return types.void(out, types.intp, types.float64, source, types.intp), generate


@inlined
def add_scaled(out: Array, to: int, factor: float, source: Array, at: int) -> None:
    """out[to] += factor × source[at], for contiguous matrices.

    Rows are as short as the rank, too short for the loops that LLVM would vectorise by itself.
    """
    width = source.shape[1]
    for j in range(0, width - 7, 8):
        _add_eight(out, to * out.shape[1] + j, factor, source, at * width + j)
    for j in range(width & ~7, width):
        out[to, j] += factor * source[at, j]


@kernel
def dot(table: Array, column: int, rows: Rows) -> Array:
    """Each row's product with one column of the table."""
    indptr, indices, values = rows
    products = np.empty(len(indptr) - 1)
    for n in range(len(products)):
        total = 0.0
        for p in cells_of(indptr, n):
            look_ahead(table, indices, p)
            total += table[u(indices[p]), column] * values[p]
        products[n] = total
    return products


def row_sums(rows: Rows, values: Array) -> Array:
    """The sum in each row of values that are aligned with `rows.indices`."""
    owners = np.repeat(np.arange(rows.size), np.diff(rows.indptr))
    return np.bincount(owners, values, rows.size).astype(np.float64, copy=False)


def empty_index(capacity: int) -> Array:
    """An open-addressing hash table for `capacity` features. It holds their slots, or −1."""
    return np.full(2 << capacity.bit_length(), -1, np.int32)


@inlined
def place(index: Array, features: Array, feature: int) -> int:
    """Where the index holds the feature's slot, or would. `features` gives each slot's feature."""
    mask = u(len(index) - 1)
    at = u(feature * 0x9E3779B1 >> 15) & mask
    while index[at] >= 0 and features[u(index[at])] != feature:
        at = (at + u(1)) & mask
    return at


@kernel
def enrol(index: Array, features: Array, indices: Array, slots: Array) -> int:
    """Fill an empty index, giving slots in order of appearance. Returns how many it gave."""
    count = 0
    for p in range(len(indices)):
        at = place(index, features, indices[p])
        if index[at] < 0:
            index[at] = count
            features[count] = indices[p]
            count += 1
        slots[p] = index[at]
    return count


def localise(rows: Rows, known: Array | None = None) -> tuple[Array, Rows]:
    """The distinct features, `known` ones first, and the rows with positions among those."""
    indices = rows.indices if known is None else np.concatenate([known, rows.indices])
    features, slots = np.empty_like(indices), np.empty_like(indices)
    count = enrol(empty_index(len(indices)), features, indices, slots)
    return features[:count], rows._replace(indices=slots[len(slots) - len(rows.indices) :])
