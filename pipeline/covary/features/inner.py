"""Marks the helpers of the inner loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

u: Any = np.uint64
"""An index made unsigned spares the check for a negative one."""


def inner(function: F) -> F:
    """A function for kernels to call, which neither makes nor returns an array.

    Unlike a kernel it is not compiled again for each constant argument, and it counts no
    references to its arrays, which would cost more than its own work.
    """
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    return cast(F, register_jitable(no_cfunc_wrapper=True, **options)(function))
