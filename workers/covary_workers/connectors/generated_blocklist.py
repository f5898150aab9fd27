"""Generated traffic with no labels, and a generated blocklist for it.

Most of the traffic repeats a few popular URLs, and about 1% is bad. The list is late, misses some
of the bad URLs, and mostly names URLs that the traffic never shows. Once, it names a popular host.
"""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from covary.batches import EXAMPLES, LABELS, TIME, batch_of
from covary.inputs.reader import Chunk
from covary.rows import Array
from covary_workers.connectors.generated import BLOCK, GeneratedFeed

SETTINGS = {
    "join.key": "url",
    "join.window": "1d",
    "join.assume_good_after": "10m",
    "predictions.false_positive_budget": 0.001,
}

_START = 1_577_836_800_000  # 2020
_STEP = 100  # milliseconds between examples
_DELAYS = 60_000, 480_000  # from a URL's first sight to its listing
_MISTAKEN_BLOCK = 8
_NEW_GOOD, _POPULAR, _NEW_BAD, _REPEATED_BAD = range(4)
_SHARES = 0.35, 0.64, 0.007, 0.003


class BlocklistBlock(NamedTuple):
    examples: pa.RecordBatch
    truth: Array  # of each example
    entries: pa.RecordBatch


@dataclass(frozen=True, kw_only=True)
class GeneratedBlocklist:
    """`count` is the number of examples, or None for an endless feed."""

    count: int | None = None
    seed: int = 0
    listed_share: float = 0.8  # of the bad URLs

    def traffic(self) -> Iterator[Chunk]:
        return (Chunk(block.examples, []) for block in self.blocks())

    def entries(self) -> Iterator[Chunk]:
        return (Chunk(block.entries, []) for block in self.blocks())

    def blocks(self) -> Iterator[BlocklistBlock]:
        supply = GeneratedFeed(seed=self.seed, wave_every=10**9).blocks()
        first = next(supply)
        popular = np.array(first.examples["url"].to_pylist(), object)[first.truth == 0]
        [(busiest, _)] = Counter(urlsplit(url).hostname for url in popular).most_common(1)
        recent_bad: deque[str] = deque(maxlen=60)

        for start in (
            itertools.count(0, BLOCK) if self.count is None else range(0, self.count, BLOCK)
        ):
            random, fresh = np.random.default_rng([self.seed, 2, start]), next(supply)
            unused = np.array(fresh.examples["url"].to_pylist(), object)
            good, bad = unused[fresh.truth == 0], unused[fresh.truth == 1]
            kinds = random.choice(len(_SHARES), BLOCK, p=_SHARES)
            new_good, new_bad = (np.flatnonzero(kinds == it) for it in (_NEW_GOOD, _NEW_BAD))

            # The n-th popular URL is drawn with odds near 1/n.
            urls = popular[(len(popular) ** random.random(BLOCK) - 1).astype(np.int64)]
            urls[new_good], urls[new_bad] = good[: len(new_good)], bad[: len(new_bad)]
            again = np.flatnonzero((kinds == _REPEATED_BAD) & bool(recent_bad))
            urls[again] = [recent_bad[random.integers(len(recent_bad))] for _ in again]
            recent_bad.extend(urls[new_bad])
            truth = np.zeros(BLOCK, np.int8)
            truth[new_bad] = truth[again] = 1

            # Bad URLs that the traffic does not take were met elsewhere, at any time in the block.
            met = np.append(new_bad, random.integers(BLOCK, size=len(bad) - len(new_bad)))
            times = _START + _STEP * (start + np.arange(BLOCK))
            listed_at = times[met] + random.integers(*_DELAYS, len(bad))
            listed = random.random(len(bad)) < self.listed_share
            if start == _MISTAKEN_BLOCK * BLOCK:
                bad[-1], listed[-1] = busiest, True

            examples = batch_of(
                EXAMPLES,
                BLOCK,
                id=fresh.examples["id"],
                source=pa.repeat("proxy", BLOCK),
                url=urls.tolist(),
                time=pa.array(times, TIME),
            )
            size = BLOCK if self.count is None else self.count - start
            entries = _entries(bad[listed], listed_at[listed])
            yield BlocklistBlock(examples[:size], truth[:size], entries)


def _entries(urls: Array, times: Array) -> pa.RecordBatch:
    return batch_of(
        LABELS,
        len(urls),
        url=urls.tolist(),
        label=np.ones(len(urls), np.int8),
        time=pa.array(times, TIME),
        source=pa.repeat("blocklist", len(urls)),
    )
