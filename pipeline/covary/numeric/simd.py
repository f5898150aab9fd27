"""What an inner loop needs in order to keep the processor busy."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from covary.jit import kernel

VECTORISE = {"reassoc", "contract"}
"""The fast-math flags that let sums use SIMD. NaN and infinity keep their meaning."""

_intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 32 bits
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it rounds a number, and leaves it as a biased exponent
_TAYLOR = tuple(1 / math.factorial(n) for n in range(13, -1, -1))


@kernel(forceinline=True, fastmath={"contract"})
def exp(x: float) -> float:
    """eˣ = 2ᵏeʳ for |x| < 700. Unlike `math.exp`, it lets the loop around it be vectorised."""
    rounded: Any = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    k = rounded - _ROUNDER
    r, series = x - k * _LN2_HIGH - k * _LN2_LOW, 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    power: Any = np.int64(rounded.view(np.int64) << 52)
    return series * power.view(np.float64)


@_intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start to bring the beginning of `array[row]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        read, keep, data = map(ir.IntType(32), (0, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(array, types.intp), generate


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
