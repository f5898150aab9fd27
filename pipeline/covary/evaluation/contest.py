"""Several learners on one pass over the same examples."""

import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from covary.evaluation.scorecard import Scorecard
from covary.features.featuriser import Featuriser
from covary.learners.base import LabelledBatch
from covary.learners.catalogue import make_learner
from covary.rows import Rows
from covary.settings.learner import LearnerSettings


def labelled_batch(examples: pa.RecordBatch, featuriser: Featuriser) -> LabelledBatch:
    """The examples that have a label."""
    if examples["label"].null_count:
        examples = examples.filter(examples["label"].is_valid())
    weight = np.ones(len(examples))
    if examples["weight"].null_count < len(examples):
        weight = np.nan_to_num(examples["weight"].to_numpy(zero_copy_only=False), nan=1.0)
    y = np.where(examples["label"].to_numpy() > 0, 1.0, -1.0)
    return LabelledBatch(featuriser.transform(examples), y, weight)


class Entrant:
    def __init__(self, settings: LearnerSettings, bits: int) -> None:
        self.settings, self.learner = settings, make_learner(settings, bits)
        self.scorecard = Scorecard()
        self.seconds = 0.0

    def learn(self, batch: LabelledBatch) -> None:
        start = time.thread_time()
        scores = self.learner.learn(batch)
        self.seconds += time.thread_time() - start
        self.scorecard.add(scores.probability, batch.y > 0)

    def warm_up(self) -> None:
        """Load or compile the kernels on a throwaway learner, so that this is not timed."""
        row = Rows(np.array([0, 1]), np.zeros(1, np.int32), np.ones(1))
        learner = make_learner(replace(self.settings, buffer=1), bits=1)
        learner.learn(LabelledBatch(row, np.ones(1), np.ones(1)))


class Contest:
    def __init__(self, learners: Sequence[LearnerSettings], bits: int) -> None:
        self.entrants = {settings.name: Entrant(settings, bits) for settings in learners}
        self.labelled = self.bad = 0
        self.started = False

    def warm_up(self) -> None:
        for entrant in self.entrants.values():
            entrant.warm_up()

    def learn(self, batch: LabelledBatch) -> None:
        for entrant in self.entrants.values():
            entrant.learn(batch)
        self.started = True
        self.labelled += len(batch.y)
        self.bad += int(np.count_nonzero(batch.y > 0))
