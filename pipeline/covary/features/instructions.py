"""Two CPU instructions that numba lacks: count trailing zeros, and a SIMD byte comparison.

The Python bodies define their meaning, and run only under NUMBA_DISABLE_JIT.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from covary.jit import u
from covary.rows import Array

STRIDE = 32

_numba: Any = extending  # these decorators have no types


def lowest_bit(word: np.uint64) -> np.uint64:
    """The place of the lowest bit that is set, or 64."""
    return u((int(word) & -int(word)).bit_length() - 1 if word else 64)


def places_of(text: Array, at: int, byte: int) -> np.uint64:
    """A bit for each of the next `STRIDE` bytes, set where it is `byte`."""
    return u(sum(1 << place for place in range(STRIDE) if text[at + place] == byte))


@_numba.type_callable(lowest_bit)
def _type_lowest_bit(_: Any) -> Any:
    return lambda word: types.uint64


@_numba.lower_builtin(lowest_bit, types.uint64)
def _lower_lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], ir.IntType(1)(0))


@_numba.type_callable(places_of)
def _type_places(_: Any) -> Any:
    return lambda text, at, byte: types.uint64 if text.layout == "C" else None


@_numba.lower_builtin(places_of, types.Array, types.Integer, types.Integer)
def _lower_places(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    text, at, byte = arguments
    data = context.make_array(signature.args[0])(context, builder, text).data
    vector = ir.VectorType(ir.IntType(8), STRIDE)
    stretch = builder.load(cgutils.pointer_add(builder, data, at, vector.as_pointer()), align=1)
    wanted = vector(None)
    for place in range(STRIDE):
        narrow = builder.trunc(byte, vector.element)
        wanted = builder.insert_element(wanted, narrow, ir.IntType(32)(place))
    bits = builder.bitcast(builder.icmp_unsigned("==", stretch, wanted), ir.IntType(STRIDE))
    return builder.zext(bits, ir.IntType(64))
