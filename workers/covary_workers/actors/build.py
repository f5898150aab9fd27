"""Tells builds of Covary apart. Calls name their functions, so all nodes need the same code."""

import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

import covary
import covary_workers


@functools.cache
def build() -> str:
    """The version, and a digest of the source, since many commits share a version."""
    digest = hashlib.sha256()
    for package in covary, covary_workers:
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{version('covary')} (source {digest.hexdigest()[:8]})"
