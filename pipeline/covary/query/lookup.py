"""What Covary said of one URL or id, and the labels that cover it."""

from collections.abc import Iterator
from typing import get_args

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from covary.batches import EXAMPLES, batch_of
from covary.commands import GiveLabels
from covary.join.keys import DIRECT, EVENT, NAME_BITS, URL, hashes_of, names_of
from covary.join.logs import NO_LABEL
from covary.join.rules import RUNNER_UP
from covary.query.flagged import url_hashes
from covary.query.later import names_of_examples, names_of_subjects
from covary.query.shapes import HeldLabel, HeldPrediction, Lookup, Scope
from covary.query.window import (
    LAST_TIME,
    NO_TIME,
    Members,
    StoredWindow,
    as_dicts,
    newest_first,
    published_labels,
    times_of,
)
from covary.rows import Array

MOST = 100
"""Predictions, and likewise labels, in a reply."""

_ORDER = "timestamp", "round", "identity"
_READ = (*(n for n in HeldPrediction.__struct_fields__ if n != "label"), "flagged", *_ORDER)
_SCOPES: tuple[Scope, ...] = get_args(Scope)


def lookup(window: StoredWindow, text: str) -> Lookup:
    """The text is taken both as an id and as a URL, in any spelling."""
    asked = pa.table({"id": [text], "url": [text], "identity": pa.nulls(1, pa.uint64())})
    total, examples = _examples(window, text, url_hashes(window, asked)[0, URL])
    subjects = examples.select(asked.column_names) if total else asked
    verdicts = window.verdicts(subjects).drop_null()

    times = pa.array(times_of(examples), from_pandas=True)
    predictions = examples.drop_columns("time").append_column("time", times)
    predictions = predictions.append_column("label", pa.array(published_labels(examples) * 1))
    return msgspec.convert(
        {
            "snapshot": window.as_of,
            "total": total,
            "predictions": as_dicts(predictions),
            "labels": [*_pending(window, subjects), *_labels(window, subjects)][:MOST],
            "verdict": verdicts[0].as_py() if len(verdicts) else None,
            "override": window.overrides(subjects["url"][:1])[0].as_py(),
        },
        Lookup,
    )


def held_example(window: StoredWindow, id: str) -> pa.RecordBatch | None:
    """A held example with this id, as it came, but for its label."""
    given = [name for name in EXAMPLES.names if name not in ("label", "weight")]
    found = window.scan("examples", ["id"], lambda rows: pc.equal(rows["id"], id), given)
    for rows in filter(len, found):
        return batch_of(EXAMPLES, 1, **rows[-1:].to_pydict())
    return None


def _examples(window: StoredWindow, id: str, url: np.uint64) -> tuple[int, pa.Table]:
    hashed = window.join.key != "id"  # then `unit` is the hash of the URL

    def matches(rows: pa.Table) -> Array:
        urls = rows["unit"].to_numpy() if hashed else url_hashes(window, rows)[:, URL]
        return (urls == url) | pc.equal(rows["id"], id).to_numpy()

    total, latest = 0, []
    for found in window.scan("examples", ["id", "unit" if hashed else "url"], matches, _READ):
        total += len(found)
        latest.append(newest_first(found, *_ORDER)[:MOST])
    return total, newest_first(pa.concat_tables(latest), *_ORDER)[:MOST]


def _labels(window: StoredWindow, subjects: pa.Table) -> list[HeldLabel]:
    key = window.join.key
    names = names_of(hashes_of(subjects, window.join), key)
    names = names[:, EVENT] if key == "id" else names.ravel()
    covering, wanted = Members(names), Members(np.append(names, names ^ RUNNER_UP))

    def covers(rows: pa.Table) -> Array:
        return wanted.hold(rows["key"].to_numpy() & NAME_BITS)

    columns = ["key", "label", "source", "scope", "timestamp", "stated", "round"]
    rows = pa.concat_tables(window.scan("labels", ["key"], covers, columns))
    rows = newest_first(rows, "timestamp", "round")[: 10 * MOST]
    in_force = covering.hold(rows["key"].to_numpy() & NAME_BITS).tolist()
    given = {
        (it.source, it.milliseconds): it
        for it in window.commands(rows["round"].to_pylist())
        if isinstance(it, GiveLabels)
    }
    # The join logs a label again when it meets an example, or comes into force after all.
    labels: dict[tuple[object, ...], HeldLabel] = {}
    for row, applied in zip(rows.to_pylist(), in_force, strict=True):
        name = (row["key"] ^ (0 if applied else int(RUNNER_UP))) & int(NAME_BITS)
        same = name, row["timestamp"], row["stated"], row["source"], row["label"]
        if applied or same not in labels:
            labels[same] = HeldLabel(
                None if row["label"] == NO_LABEL else row["label"],
                row["source"],
                _SCOPES[DIRECT[key] if row["scope"] is None else row["scope"]],
                row["timestamp"] / 1000 if NO_TIME <= row["timestamp"] < LAST_TIME else None,
                not applied and row["label"] != NO_LABEL,
                row["source"] in window.controls.excluded,
            )
            if it := given.get((row["source"], row["stated"])):
                labels[same] = replace(labels[same], time=it.time, author=it.author, note=it.note)
    return list(labels.values())


def _pending(window: StoredWindow, subjects: pa.Table) -> Iterator[HeldLabel]:
    names, scope = (
        names_of_examples(subjects, window.join),
        _SCOPES[max(DIRECT[window.join.key], URL)],
    )
    for it in reversed(window.later):
        if isinstance(it, GiveLabels) and np.isin(names_of_subjects(it, window.join), names).any():
            yield HeldLabel(
                it.label, it.source, scope, it.time, False, False, it.author, it.note, True
            )
