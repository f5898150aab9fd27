"""The stored learner, for those who want it without the pipeline around it."""

import os
from typing import Any

from covary.snapshots.manifest import Manifest, open_snapshot
from covary.snapshots.parquet import read_state
from covary.snapshots.store import Store
from covary.state import State


def stored_model(
    state: str | os.PathLike[str], snapshot: int | None = None
) -> tuple[dict[str, Any], State]:
    """The settings and state of the learner that was making the predictions."""
    store = Store(os.fspath(state))

    def load(manifest: Manifest) -> tuple[dict[str, Any], State]:
        name = manifest.progress["controls"]["champion"]
        settings = manifest.settings | {"learner": manifest.settings["learner"] | {"name": name}}
        return settings, read_state(store, manifest.tables, f"model.{name}")

    return open_snapshot(store, load, snapshot)
