"""Predictions from a snapshot, with no pipeline running."""

import pyarrow as pa
from msgspec.structs import replace

from covary.model.explain import explain
from covary.model.predictions import predict
from covary.model.published import Model
from covary.snapshots.manifest import Manifest, open_snapshot
from covary.snapshots.store import Store
from covary.stream.progress import Progress


class Scorer:
    """Scores as the pipeline did at the snapshot, with its threshold and overrides."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.manifest = manifest
        self.model = Model.stored(store, manifest)
        self._progress = Progress.stored(manifest)

    @staticmethod
    def open(store: Store, snapshot: int | None = None) -> "Scorer":
        return open_snapshot(store, lambda manifest: Scorer(store, manifest), snapshot)

    def include(self, *, coordinates: bool, variance: bool) -> None:
        """Put these on predictions, even if the pipeline did not."""
        settings = self.model.settings
        novelty = replace(settings.novelty, publish_coordinates=True)
        predictions = replace(settings.predictions, variance=True)
        self.model.settings = replace(
            settings,
            novelty=novelty if coordinates else settings.novelty,
            predictions=predictions if variance else settings.predictions,
        )

    def predict(self, examples: pa.RecordBatch) -> pa.RecordBatch:
        model, progress = self.model, self._progress
        rows = model.rows(examples)
        observation = model.stage.observe(rows) if model.stage else None
        rows = model.inputs(rows, observation)
        scored = predict(model, progress.controls, progress.threshold, examples, rows, observation)
        return scored.predictions

    def explain(self, example: pa.RecordBatch) -> list[tuple[str, float]]:
        return explain(self.model, self._progress.controls.champion, example)
