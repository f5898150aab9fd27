"""What `GiveLabels` commands make of verdicts, until a snapshot holds the join's own answer."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from covary.commands import GiveLabels
from covary.join.keys import URL, hashes_of
from covary.rows import Array
from covary.settings.pipeline import JoinSettings


def with_later_labels(
    stored: pa.StructArray, examples: pa.Table, later: Sequence[GiveLabels], join: JoinSettings
) -> pa.StructArray:
    """It cannot tell which label comes back into force when a stored one is retracted."""
    words: dict[int, dict[str, int | None]] = {}  # each source's last on a subject, latest last
    for command in later:
        for name in names_of_subjects(command, join).tolist():
            words.setdefault(name, {}).pop(command.source, None)
            words[name][command.source] = command.label
    names = names_of_examples(examples, join)
    rows = np.flatnonzero(np.isin(names, np.array(list(words), np.uint64)))

    def in_force(name: int, old: dict[str, object] | None) -> object:
        said = [old] if old and old["source"] not in words[name] else []
        said += [{"label": it, "source": by} for by, it in words[name].items() if it is not None]
        return max(
            said[::-1], key=lambda it: join.priorities.get(str(it["source"]), 0), default=None
        )

    changed = list(map(in_force, names[rows].tolist(), stored.take(rows).to_pylist()))
    places = np.arange(len(stored))
    places[rows] = len(stored) + np.arange(len(rows))
    return pa.concat_arrays([stored, pa.array(changed, stored.type)]).take(places)


def names_of_examples(examples: pa.Table, join: JoinSettings) -> Array:
    """The hashes by which a command's labels find them."""
    if join.key == "id":
        return examples["identity"].fill_null(0).to_numpy()
    return _hashes(pa.nulls(len(examples), pa.string()), examples["url"], join)


def names_of_subjects(command: GiveLabels, join: JoinSettings) -> Array:
    ids = pa.array([it.id for it in command.subjects], pa.string())
    urls = [None if join.key == "id" else it.url for it in command.subjects]
    return _hashes(ids, pa.array(urls, pa.string()), join)


def _hashes(ids: pa.Array, urls: pa.Array, join: JoinSettings) -> Array:
    return hashes_of(pa.table({"id": ids, "url": urls}), join)[:, URL]
