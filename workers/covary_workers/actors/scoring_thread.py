"""The thread in which a shard scores records as they arrive."""

import contextlib
import threading
import time
from collections.abc import Callable

from covary.stream.live import LiveScorer

_LONGEST_POLL = 0.1  # seconds, and so the longest that a round may wait for the log

# A step of one record costs nearly what one of fifty does. So, like a producer's linger, steps are
# spaced to let a few records gather. A record that follows a pause is scored at once.
_RECORDS_A_STEP = 3
_LEAST_SPACING, _MOST_SPACING = 0.012, 0.06  # seconds
_MEMORY = 0.9  # of the rate, from one step to the next


class ScoringThread:
    def __init__(self, live: LiveScorer, deliver: Callable[[], None]) -> None:
        """`deliver` hurries what has been published on its way."""
        self._live, self._deliver, self._stopping = live, deliver, False
        self._thread = threading.Thread(target=self._run, name="covary-scoring", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        """Returns once nothing more can be published."""
        self._stopping = True
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        pace = StepPace(time.monotonic())
        while not self._stopping:
            if self._live.running.wait(_LONGEST_POLL):
                started = time.monotonic()
                if count := self._live.step(_LONGEST_POLL):
                    with contextlib.suppress(Exception):  # the outbox raises it again
                        self._deliver()
                    time.sleep(max(0, pace.next_step(started, count) - time.monotonic()))


class StepPace:
    """
    >>> def spacing(rate):
    ...     pace = StepPace(0.0)
    ...     return [pace.next_step(i / 20, rate // 20) - i / 20 for i in range(1, 99)][-1]
    >>> [round(spacing(rate), 3) for rate in (20, 100, 5000)]
    [0.06, 0.03, 0.012]
    """

    def __init__(self, now: float) -> None:
        self._last, self._seconds, self._records = now, 0.0, 0.0

    def next_step(self, started: float, records: int) -> float:
        """When to begin the step after this one."""
        self._seconds = _MEMORY * self._seconds + min(started - self._last, _LONGEST_POLL)
        self._records, self._last = _MEMORY * self._records + records, started
        gathering = _RECORDS_A_STEP * self._seconds / self._records
        return started + min(max(gathering, _LEAST_SPACING), _MOST_SPACING)
