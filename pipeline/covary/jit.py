"""Compiles kernels with numba, behind a cache that is never stale."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from covary.paths import cache_folder

F = TypeVar("F", bound=Callable[..., Any])

u: Any = np.uint64
"""An index made unsigned spares a kernel the check for a negative one."""

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from (covary[\w.]*) import", re.MULTILINE)


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first call, releasing the GIL so that Kafka's I/O thread keeps running.

    Import other kernels as `from covary.x.y import name`: that is how their edits are noticed.
    """
    if function is None:
        return functools.partial(kernel, **options)
    folder = _cache_for(Path(function.__code__.co_filename))
    config = cast(Any, numba.config)
    before, config.CACHE_DIR = config.CACHE_DIR, str(folder or "")
    try:
        defaults: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "cache": folder is not None,
        }
        compiled: Any = numba.njit(**defaults | options)(function)
    finally:
        config.CACHE_DIR = before
    if folder and hasattr(compiled, "compile"):  # it has none under NUMBA_DISABLE_JIT
        compiled.compile = _in_turn(compiled.compile, folder / f"{function.__name__}.lock")
        _load_without_compiler(compiled._cache)
    return compiled


def lean(function: F) -> F:
    """A kernel that makes no array, and so need not count references to those that it is given."""
    return kernel(_nrt=False)(function)


def inner(function: F) -> F:
    """A function for the inner loops of kernels, which neither makes nor returns an array.

    It is `lean` and inlined, and unlike a kernel is not compiled again for each constant argument.
    """
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    return cast(F, register_jitable(no_cfunc_wrapper=True, **options)(function))


def _load_without_compiler(cache: Any) -> None:
    """Before it reads its cache, numba imports all it could compile, and scipy.linalg with it.

    A cached kernel needs only the runtime. One that is not cached still sets the compiler up.
    """

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    if hasattr(cache, "_load_overload") and hasattr(cache, "_guard_against_spurious_io_errors"):
        cache.load_overload = load


def _in_turn(compile: Callable[..., Any], lock: Path) -> Callable[..., Any]:
    """Shards all need a kernel at the same moment: one compiles it, and the rest find it cached."""

    def locked(signature: Any) -> Any:
        with global_compiler_lock, contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # then each compiles its own
                fcntl.lockf(stack.enter_context(open(lock, "a")), fcntl.LOCK_EX)
            return compile(signature)

    return locked


@functools.cache
def _cache_for(source: Path) -> Path | None:
    """A folder named for the source and all it imports; numba itself checks only the one file."""
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    queue = [source]
    for path in queue:
        if path.is_file():
            text = path.read_bytes()
            digest.update(text)
            for module in _IMPORT.findall(text):
                imported = _ROOT / f"{module.decode().replace('.', '/')}.py"
                if imported not in queue:
                    queue.append(imported)
    try:
        folder = cache_folder() / "kernels" / digest.hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None
