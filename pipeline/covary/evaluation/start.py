"""A quick start for one short command. It acts on the whole process."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def quick_start() -> Iterator[None]:
    """Wrap heavy imports in this, so that garbage collection never visits their objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
