"""How much of what was learned after a snapshot a rollback could learn again."""

import numpy as np
import pyarrow as pa

from covary.join import ledger
from covary.query.shapes import Relearning
from covary.query.window import Members, StoredWindow
from covary.rows import Array
from covary.snapshots.formats import Manifest


def relearning(window: StoredWindow, then: Manifest) -> Relearning:
    """A label is lost to a rollback once its example has left the window."""
    before, now = (ledger.from_names(it.progress.ledger) for it in (then, window.manifest))
    learned, entries = (now[at] - before[at] for at in (ledger.LEARNED, ledger.ENTRIES_LEARNED))
    joined, progress = learned - entries, window.manifest.progress
    if not (joined and progress.example_cutoff):
        return Relearning(joined, 0)

    def since(joins: pa.Table) -> Array:
        return (joins["round"].to_numpy() > then.round) & joins["learned"].to_numpy()

    joins = pa.concat_tables(window.scan("joins", ["round", "learned"], since, ["identity"]))
    wanted = Members(joins["identity"].to_numpy())
    held = window.scan(
        "examples", ["identity"], lambda it: wanted.hold(it["identity"]), ["identity"]
    )
    kept = np.isin(joins["identity"], pa.concat_tables(held)["identity"])
    return Relearning(joined, joined - int(kept.sum()))
