"""A quick start for one short command. Both savings act on the whole process."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def quick_start() -> Iterator[None]:
    """Around the heavy imports, whose objects last: no collection visits them, even at exit."""
    gc.disable()
    try:
        _load_without_compiler()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _load_without_compiler() -> None:
    """Before it reads its cache, numba imports all it could compile, and scipy.linalg with it.

    A cached kernel needs only the runtime. One that is not cached still sets the compiler up.
    """
    from numba.core.caching import Cache
    from numba.core.runtime import rtsys

    def load(cache: Any, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    if hasattr(Cache, "_load_overload") and hasattr(Cache, "_guard_against_spurious_io_errors"):
        Cache.load_overload = load  # type: ignore[method-assign]
