"""Lets `covary replay` and `covary demo` run in the test's own process."""

import contextlib
import sys
from types import SimpleNamespace

import pytest

from covary_workers.runtime import launch
from tests.pipeline.local import LocalPool


@contextlib.contextmanager
def without_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "ray_cluster", lambda address: contextlib.nullcontext())
        pool = SimpleNamespace(RayPool=lambda *_: LocalPool())
        patch.setitem(sys.modules, "covary_workers.actors.ray_pool", pool)
        yield
