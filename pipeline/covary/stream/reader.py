"""The first half of a round: read the planned records, and send each towards its shard."""

import msgspec

from covary.join.keys import keyless
from covary.messages import Reject, quote
from covary.partitions import Positions
from covary.settings.pipeline import PipelineSettings
from covary.stream.progress import Orders
from covary.stream.routing import Parcel, route
from covary.stream.source import Log, Offer
from covary.stream.watermark import SAMPLE


class Reader:
    def __init__(self, log: Log, settings: PipelineSettings) -> None:
        self.log = log
        self._settings = settings

    def offer(self, positions: Positions, wait: float) -> list[Offer]:
        rounds = self._settings.rounds
        limit = max(2 * (rounds.size or rounds.max_size), SAMPLE)  # to see past absurd timestamps
        return self.log.offer(positions, limit, wait)

    def route(self, orders: Orders) -> tuple[list[Reject], list[Parcel]]:
        records = self.log.read(orders.spans, orders.skip)
        key, rejects = self._settings.join.key, list(records.rejects)
        unusable = keyless(records.labels, key)
        if unusable.any():
            reason = "id: join.key is 'id', but the label has no id"
            for label in records.labels.filter(unusable).to_pylist():
                shown = {
                    name: label[name] for name in ("id", "url", "label") if label[name] is not None
                }
                place = self.log.labels_topic, label["partition"], label["offset"]
                rejects.append(Reject(*place, reason, quote(msgspec.json.encode(shown))))
            records = records._replace(labels=records.labels.filter(~unusable))
        return rejects, route(records, self._settings.join, self._settings.shard_count)
