"""The pipeline's rounds in one process: score, propose on each shard, merge, apply."""

from typing import NamedTuple

import numpy as np

from covary.learners.base import LabelledBatch


class Outcome(NamedTuple):
    scores: np.ndarray
    sent: int  # examples that went to the compaction actor


def play(compactor, replica, batch, shards, size):
    """Learn in rounds of `size`. One replica stands for all, since they are alike."""
    rows, y, weight = batch
    owners = np.random.default_rng(0).integers(shards, size=rows.size)
    scores, sent = np.empty(rows.size), 0
    for start in range(0, rows.size, size):
        updates = []
        for shard in range(shards):
            mine = start + np.flatnonzero(owners[start : start + size] == shard)
            share = LabelledBatch(rows.take(mine), y[mine], weight[mine])
            given = replica.score(share.rows)
            scores[mine] = given.score
            updates.append(replica.propose(share, given.parts))
        sent += sum(update.examples for update in updates)
        replica.apply(compactor.merge(updates))
    return Outcome(scores, sent)
