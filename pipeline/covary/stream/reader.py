"""The first half of a round: read the planned records, and send each towards its shard."""

from covary.messages import Reject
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
        log.configure(settings)

    def offer(self, positions: Positions, wait: float) -> list[Offer]:
        rounds = self._settings.rounds
        limit = max(2 * (rounds.size or rounds.max_size), SAMPLE)  # to see past absurd timestamps
        return self.log.offer(positions, limit, wait)

    def route(self, orders: Orders) -> tuple[list[Reject], list[Parcel]]:
        records = self.log.read(orders.spans, orders.skip)
        return records.rejects, route(records, self._settings.join, self._settings.shard_count)
