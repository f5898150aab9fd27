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

AHEAD = 48  # values between a prefetch and its use: about one row


def owned(array: Any, dtype: Any = np.float64) -> Array:
    """The array, copied if it is read-only or strided, for which numba would compile again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def read_only(array: Any, dtype: Any = np.float64) -> Array:
    """The other way to compile once, for a kernel that only reads the array. It copies less."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def owned_rows(rows: Rows) -> Rows:
    return Rows(owned(rows.indptr, np.int64), owned(rows.indices, np.int32), owned(rows.values))


def between(rows: Rows, start: int, stop: int) -> Rows:
    """A view of consecutive rows."""
    cells = slice(rows.indptr[start], rows.indptr[stop])
    indptr = rows.indptr[start : stop + 1] - rows.indptr[start]
    return Rows(indptr, rows.indices[cells], rows.values[cells])


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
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
def longest(indptr: Array) -> int:
    """The most values that any row has."""
    most = 0
    for n in range(len(indptr) - 1):
        most = max(most, indptr[n + 1] - indptr[n])
    return most


@inlined
def look_ahead(table: Array, indices: Array, p: int) -> None:
    """Start to fetch the table's row for a later value, since the table outgrows every cache."""
    prefetch(table, indices[min(u(p) + u(AHEAD), u(len(indices) - 1))])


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


@kernel
def row_sums(indptr: Array, values: Array) -> Array:
    sums = np.empty(len(indptr) - 1)
    for n in range(len(sums)):
        total = 0.0
        for p in cells_of(indptr, n):
            total += values[p]
        sums[n] = total
    return sums


@kernel
def pick(rows: Rows, which: Array) -> Rows:
    """`rows.take(which)`, in one pass."""
    indptr, indices, values = rows
    starts = np.empty(len(which) + 1, np.int64)
    starts[0] = 0
    for k, n in enumerate(which):
        starts[k + 1] = starts[k] + indptr[n + 1] - indptr[n]
    picked = Rows(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]))
    for k, n in enumerate(which):
        to, at = u(starts[k]), u(indptr[n])
        for j in range(u(starts[k + 1]) - to):
            picked.indices[to + j], picked.values[to + j] = indices[at + j], values[at + j]
    return picked
