"""Who reads the feed, as a round sees them: the shards for topics, the coordinator for files."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from covary.messages import Reject
from covary.stream.progress import Orders
from covary.stream.reader import Reader
from covary.stream.source import Offer, Partition, Positions
from covary_workers.actors.pool import Crew, Member

_WORTH_FETCHING_AHEAD = 1000  # records in a round; a feed that gives fewer is probably drained


class Routed(NamedTuple):
    parcels: list[Sequence[Any]]  # by reader and then by shard; they may be futures
    rejects: Callable[[], list[Reject]]  # waits for them


class ShardReaders:
    """Partitions are dealt out in turn, so that both topics are spread evenly."""

    def __init__(self, crew: Crew, shards: list[Member]) -> None:
        self._crew, self._shards = crew, shards
        self._ahead: tuple[Positions, list[Any]] = {}, []

    def offers(self, positions: Positions, wait: float) -> list[Offer]:
        """Those fetched ahead will do for a backlog. Otherwise more may have come since."""
        (fetched_from, asked), self._ahead = self._ahead, ({}, [])
        if fetched_from == positions:
            offers = self._answers(asked)
            if any(offer.behind for offer in offers):
                return offers
        return self._answers(self._ask(positions, wait))

    def route(self, orders: Orders, positions: Positions) -> Routed:
        routed = [
            shard.call("route", orders._replace(spans=spans), returns=1 + len(self._shards))
            for shard, own in self._deal(positions)
            if (spans := tuple(span for span in orders.spans if span.partition in own))
        ]
        return Routed([r[1:] for r in routed], lambda: self._answers([r[0] for r in routed]))

    def fetch_ahead(self, orders: Orders, positions: Positions) -> None:
        if sum(span.end - span.start for span in orders.spans) >= _WORTH_FETCHING_AHEAD:
            self._ahead = positions, self._ask(positions, 0)

    def _ask(self, positions: Positions, wait: float) -> list[Any]:
        return [shard.call("offer", own, wait) for shard, own in self._deal(positions) if own]

    def _deal(self, positions: Positions) -> list[tuple[Member, dict[Partition, int]]]:
        pile, hands = sorted(positions.items()), len(self._shards)
        return [(shard, dict(pile[i::hands])) for i, shard in enumerate(self._shards)]

    def _answers(self, futures: list[Any]) -> list[Any]:
        return [answer for some in self._crew.get(futures) for answer in some]


class OwnReader:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def offers(self, positions: Positions, wait: float) -> list[Offer]:
        return self._reader.offer(positions, wait)

    def route(self, orders: Orders, positions: Positions) -> Routed:
        rejects, parcels = self._reader.route(orders)
        return Routed([parcels], lambda: rejects)

    def fetch_ahead(self, orders: Orders, positions: Positions) -> None:
        self._reader.offer(positions, 0)
