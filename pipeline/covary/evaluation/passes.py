"""One pass of a contest over a stream, on two threads."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from covary.evaluation.contest import Contest, lesson_of
from covary.features.featuriser import Featuriser
from covary.learners.base import LabelledBatch

_BUSY = 2  # batches that wait for the learners before the reader starts to featurise for them
_MOST_WAITING = 4


def play(contest: Contest, batches: Iterable[pa.RecordBatch], featuriser: Featuriser) -> None:
    """This thread reads and another learns, in order. Whichever has time to spare featurises.

    With a third thread on two cores, one is often put aside while it holds the GIL.
    """

    def learn(batch: pa.RecordBatch, lesson: LabelledBatch | None) -> None:
        contest.learn(lesson or lesson_of(batch, featuriser))

    learning = ThreadPoolExecutor(1)
    try:
        waiting = deque([learning.submit(contest.warm_up)])
        for batch in batches:
            while waiting and (waiting[0].done() or len(waiting) > _MOST_WAITING):
                waiting.popleft().result()
            lesson = lesson_of(batch, featuriser) if len(waiting) > _BUSY else None
            waiting.append(learning.submit(learn, batch, lesson))
        for step in waiting:
            step.result()
    finally:  # an error or Ctrl-C is not kept waiting for what has not begun
        learning.shutdown(cancel_futures=True)
