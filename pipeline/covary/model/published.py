"""All that turns an example into a prediction. Every shard and the compaction actor hold one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from covary.features.featuriser import Featuriser
from covary.kpca.base import Observation, Stage
from covary.kpca.coordinates import with_coordinates
from covary.kpca.stage import NoveltyStage
from covary.learners.base import Learner
from covary.learners.catalogue import make_learner
from covary.rows import Rows
from covary.settings.pipeline import PipelineSettings
from covary.snapshots.manifest import Manifest
from covary.snapshots.parquet import read_state
from covary.snapshots.store import Store
from covary.state import State, nest


class Proposal(NamedTuple):
    """What one shard sends to the compaction actor. Either part may be None."""

    updates: dict[str, Any] | None  # by learner
    share: Any  # of the next kernel PCA basis


class Change(NamedTuple):
    """What the compaction actor publishes."""

    version: int
    learners: dict[str, Any]
    basis: Any


class Model:
    def __init__(self, settings: PipelineSettings) -> None:
        self.settings = settings
        self.version = 0
        self.featuriser = Featuriser(settings.features.bits)
        self.stage: Stage | None = None
        if settings.novelty.enabled:
            self.stage = NoveltyStage(settings.novelty, settings.features.bits)
        self.learners = {name: self._new_learner(name) for name in settings.learners}

    @staticmethod
    def stored(
        store: Store, manifest: Manifest, settings: PipelineSettings | None = None
    ) -> "Model":
        """A part that the snapshot lacks, such as a challenger just added, starts from nothing."""
        model = Model(settings or msgspec.convert(manifest.settings, PipelineSettings))
        model.version = manifest.model_version
        parts: dict[str, Learner | Stage | None] = {**model.learners, "novelty": model.stage}
        for name, part in parts.items():
            if part and (state := read_state(store, manifest.tables, f"model.{name}")):
                part.load(state)
        return model

    def state(self) -> State:
        parts: dict[str, Learner | Stage | None] = {**self.learners, "novelty": self.stage}
        state: State = {}
        for name, part in parts.items():
            state |= nest(f"model.{name}", part.state()) if part else {}
        return state

    def inputs(self, rows: Rows, observation: Observation | None = None) -> Rows:
        """The rows as the learners see them."""
        if not (self.stage and self.settings.novelty.feed_learner):
            return rows
        observation = observation or self.stage.observe(rows)
        return with_coordinates(rows, observation, self.settings.features.bits)

    def rows(self, examples: pa.RecordBatch) -> Rows:
        return self.featuriser.transform(examples)

    def merge(self, proposals: Sequence[Proposal]) -> Change | None:
        updates = [proposal.updates for proposal in proposals if proposal.updates is not None]
        shares = [proposal.share for proposal in proposals if proposal.share is not None]
        learned = {
            name: learner.merge([update[name] for update in updates])
            for name, learner in (self.learners.items() if updates else ())
        }
        basis = self.stage.merge(shares) if self.stage and shares else None
        if not learned and basis is None:
            return None
        self.version += 1
        return Change(self.version, learned, basis)

    def apply(self, change: Change) -> None:
        for name, learned in change.learners.items():
            self.learners[name].apply(learned)
        if self.stage and change.basis is not None:
            self.stage.apply(change.basis)
        self.version = change.version

    def roll_back(self, earlier: "Model") -> None:
        """Kernel PCA stays: no label has touched it."""
        self.learners = earlier.learners
        self.version += 1

    def _new_learner(self, name: str) -> Learner:
        return make_learner(replace(self.settings.learner, name=name), self.settings.features.bits)
