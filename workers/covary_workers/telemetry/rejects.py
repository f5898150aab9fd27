"""What the log says of the rows that a command rejects."""

import logging
from collections.abc import Sequence

from covary.messages import Reject

SHOWN_REJECTS = 5


def note_rejects(rejects: Sequence[Reject], seen_before: int) -> None:
    """Log the first few rejects of a run, given how many came before these."""
    log = logging.getLogger("covary")
    for reject in rejects[: max(0, SHOWN_REJECTS - seen_before)]:
        log.warning("%s:%d: rejected, %s", reject.topic, reject.offset, reject.reason)
    if seen_before <= SHOWN_REJECTS < seen_before + len(rejects):
        log.warning("further rejected rows are counted but not shown")
