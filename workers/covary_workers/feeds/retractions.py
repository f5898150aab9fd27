"""Takes back the labels of the entries that have left a polled list."""

import json
import logging

import pyarrow as pa

from covary.batches import LABELS, batch_of
from covary.features.urls import normalise, registered_domains
from covary.inputs.reader import Chunk
from covary_workers.feeds.feeder import Feeder
from covary_workers.feeds.memory import Memory

SHRUNK_SECONDS = 86400.0
"""How long a list must stay under half its size before that is believed."""

_FIELDS = ("id", "url", "scope", "source")


class Retractor:
    """An entry has left once two whole fetches in a row lack it, since one may be cut short."""

    def __init__(self, feeder: Feeder, memory: Memory, join_key: str) -> None:
        self._feeder, self._memory, self._join_key = feeder, memory, join_key

    def needs_list(self) -> bool:
        """Whether to fetch the list even if it has not changed."""
        standing, missing = self._memory.count_standing()
        return missing > 0 or not standing

    def note(self, labels: pa.RecordBatch, now: float) -> None:
        """Entries that the join takes for one are one here too, and leave with the last of them."""
        keys = labels["id"]
        if self._join_key != "id":
            keys = (normalise if self._join_key == "url" else registered_domains)(labels["url"])
        rows = []
        for key, label in zip(keys.to_pylist(), labels.to_pylist(), strict=True):
            if not label["retract"]:
                label["source"] = label["source"] or self._feeder.source
                subject = key or label["id"] or label["url"], label["scope"], label["source"]
                rows.append((json.dumps(subject), json.dumps([label[name] for name in _FIELDS])))
        self._memory.note_standing(rows, now)

    def retract(self, now: float) -> int:
        """Call it once all of the list that was fetched at `now` has been noted."""
        memory, before, count = self._memory, now, 0
        memory.mark_missing(now)
        standing, missing = memory.count_standing()
        if 2 * missing > standing:
            before -= SHRUNK_SECONDS
            logging.getLogger("covary").warning(
                "the list lacks %d of its %d entries; they are retracted if that lasts a day",
                *(missing, standing),
            )
        while gone := memory.missing_since(before):
            # Forgotten first, so that an entry which comes back is published, even after a crash.
            memory.forget_before(now)
            memory.commit()
            fields = zip(*(json.loads(label) for _, label in gone), strict=True)
            columns = dict(zip(_FIELDS, fields, strict=True))
            batch = batch_of(LABELS, len(gone), **columns, retract=[True] * len(gone))
            self._feeder.put(Chunk(batch, []))
            self._feeder.flush()
            memory.drop_standing([subject for subject, _ in gone])
            memory.commit()
            count += len(gone)
        return count
