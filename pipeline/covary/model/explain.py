"""The readable tokens and signals behind a score."""

from collections import defaultdict
from itertools import pairwise

import pyarrow as pa

from covary.features.tokens import Token
from covary.model.published import PublishedModel

COORDINATES = "(kernel PCA coordinates)"


def explain(
    model: PublishedModel, learner: str, example: pa.RecordBatch
) -> list[tuple[str, float]]:
    """One example's tokens and signals, with shares that sum to its score, from most to least."""
    views = model.inputs(example)[learner]
    contributions = model.learners[learner].contributions(views)
    shares: dict[str, float] = defaultdict(float)
    each_view = model.featurisers[learner].view_tokens(example)
    for view, (start, end) in enumerate(pairwise(views.rows.indptr)):
        if view == 0 or contributions[start:end].any():  # a view that no member took has no say
            cells = views.rows.indices[start:end].tolist(), contributions[start:end].tolist()
            _add_shares(shares, each_view[view], dict(zip(*cells, strict=True)))
    for signal, share in model.learners[learner].signal_shares(views).items():
        if share:
            shares[f"signal: {signal}"] = share
    return sorted(shares.items(), key=lambda share: -share[1])


def _add_shares(shares: dict[str, float], tokens: list[Token], by_index: dict[int, float]) -> None:
    """Tokens that share a weight share its contribution, by the size of their values."""
    sizes: dict[int, float] = defaultdict(float)
    for _, index, value in tokens:
        sizes[index] += abs(value)
    for token, index, value in tokens:
        if value and index in by_index:
            shares[token] += by_index[index] * (abs(value) / sizes[index])
    for index, contribution in by_index.items():
        if not sizes[index]:
            shares[COORDINATES] += contribution
