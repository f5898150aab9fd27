"""A vector type for kernels.

LLVM vectorises long loops by itself. Our rows are often as short as a rank, and are best summed in
registers. So kernels can hold *lanes*: 16 doubles that add and multiply as one value.

    for j in range(0, matrix.shape[1], LANES):
        store(out, 0, j, load(matrix, 0, j) + 2.0 * load(matrix, 1, j))
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from covary.numeric.simd import call_llvm

LANES = 16

_numba: Any = extending  # its stubs count the typing context as an argument
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")


@_numba.register_model(_Lanes)
def _model(manager: Any, kind: Any) -> Any:
    return _numba.models.PrimitiveModel(manager, kind, _VECTOR)


@_numba.intrinsic
def splat(_: Any, value: Any) -> Any:
    """The value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _splat(builder, arguments[0])

    return _lanes(types.float64), generate


@_numba.intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            places = ir.VectorType(_INT, half)
            low, high = (places(list(range(start, start + half))) for start in (0, half))
            halves = (builder.shuffle_vector(vector, vector, each) for each in (low, high))
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, _INT(0))

    return types.float64(_lanes), generate


@_numba.intrinsic
def load(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """`matrix[i, j : j + LANES]`, with zeros past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, whole, mask = _locate(context, builder, matrix, *arguments)
        result = cgutils.alloca_once(builder, _VECTOR)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(address, align=8), result)
            with otherwise:
                name, zeros = f"llvm.masked.load.v{LANES}f64.p0", _VECTOR(None)
                part = call_llvm(builder, name, _VECTOR, address, _INT(8), mask, zeros)
                builder.store(part, result)
        return builder.load(result)

    return (_lanes(matrix, types.intp, types.intp), generate) if _is_matrix(matrix) else None


@_numba.intrinsic
def store(_: Any, matrix: Any, i: Any, j: Any, lanes: Any) -> Any:
    """`matrix[i, j : j + LANES] = lanes`, up to the row's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *place, vector = arguments
        address, whole, mask = _locate(context, builder, matrix, *place)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(vector, address, align=8)
            with otherwise:
                name = f"llvm.masked.store.v{LANES}f64.p0"
                call_llvm(builder, name, ir.VoidType(), vector, address, _INT(8), mask)

    signature = types.void(matrix, types.intp, types.intp, _lanes)
    return (signature, generate) if _is_matrix(matrix) else None


def _define(operation: Any, instruction: str, left: Any) -> None:
    """Give lanes an operator. A product and the sum that it feeds may be fused."""

    @_numba.type_callable(operation)
    def typing(context: Any) -> Any:
        return lambda a, b: _lanes if (a, b) == (left, _lanes) else None

    @_numba.lower_builtin(operation, left, _lanes)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = arguments
        a = a if left == _lanes else _splat(builder, a)
        return getattr(builder, instruction)(a, b, flags=["contract"])


_define(operator.add, "fadd", _lanes)
_define(operator.iadd, "fadd", _lanes)
_define(operator.mul, "fmul", _lanes)
_define(operator.mul, "fmul", types.float64)


def _is_matrix(kind: Any) -> bool:
    return kind.ndim == 2 and kind.layout == "C" and kind.dtype == types.float64


def _locate(context: Any, builder: Any, matrix: Any, array: Any, i: Any, j: Any) -> tuple[Any, ...]:
    """The address of the lanes at [i, j], whether all are in the row, and which are."""
    view = context.make_array(matrix)(context, builder, array)
    width = builder.extract_value(view.shape, 1)
    first = builder.gep(view.data, [builder.add(builder.mul(i, width), j)])
    left = builder.sub(width, j)
    places = ir.VectorType(left.type, LANES)(list(range(LANES)))
    mask = builder.icmp_signed("<", places, _splat(builder, left))
    whole = builder.icmp_signed(">=", left, left.type(LANES))
    return builder.bitcast(first, _VECTOR.as_pointer()), whole, mask


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))
