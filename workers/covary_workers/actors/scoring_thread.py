"""The thread in which a shard scores records as they arrive."""

import threading
import time

from covary.stream.live import LiveScorer

_LONGEST_POLL = 0.1  # seconds, and so the longest that a round may wait for the log
_SPACING = 0.005  # seconds between steps: one of a few records costs what a single record does


class ScoringThread:
    def __init__(self, live: LiveScorer) -> None:
        self._live, self._stopping = live, False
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
        while not self._stopping:
            if self._live.running.wait(_LONGEST_POLL):
                started = time.monotonic()
                if self._live.step(_LONGEST_POLL):
                    time.sleep(max(0, started + _SPACING - time.monotonic()))
