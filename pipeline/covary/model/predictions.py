"""From scores to the predictions that users receive."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covary.batches import PREDICTIONS, batch_of
from covary.kpca.base import Observation
from covary.learners.base import Scores
from covary.model.controls import Controls
from covary.model.explain import explain
from covary.model.published import Model
from covary.rows import Array, Rows

_COPIED = ("id", "url", "source", "time", "partition", "offset", "row")


class Scored(NamedTuple):
    predictions: pa.RecordBatch
    scores: dict[str, Scores]  # by learner


def predict(
    model: Model,
    controls: Controls,
    threshold: float,
    examples: pa.RecordBatch,
    rows: Rows,
    observation: Observation | None,
) -> Scored:
    """`rows` are the model's inputs for the examples."""
    settings, size = model.settings, len(examples)
    scores = {
        name: learner.score(
            rows, variance=settings.predictions.variance and name == controls.champion
        )
        for name, learner in model.learners.items()
    }
    score, probability, _, variance = scores[controls.champion]
    flagged = probability > threshold
    columns = {name: examples[name] for name in _COPIED if name in examples.schema.names}

    if rules := controls.overrides.match(examples["url"]):
        columns["override"] = rules
        for i, rule in enumerate(rules):
            flagged[i] = rule.startswith("block") if rule else flagged[i]
    if top := settings.predictions.tokens:
        columns["tokens"] = [
            explain(model, controls.champion, examples.slice(i, 1))[:top] if flagged[i] else None
            for i in range(size)
        ]
    if observation:
        columns["novelty"] = pa.array(observation.novelty, pa.float64(), from_pandas=True)
        if settings.novelty.publish_coordinates:
            columns["coordinates"] = as_lists(observation.coordinates)

    predictions = batch_of(
        PREDICTIONS,
        size,
        score=score,
        probability=probability,
        label=flagged.astype(np.int8),
        threshold=np.full(size, threshold),
        model_version=np.full(size, model.version),
        variance=variance,
        **columns,
    )
    return Scored(predictions, scores)


def as_lists(matrix: Array) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.astype(np.float64).ravel())
