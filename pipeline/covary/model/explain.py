"""The readable tokens behind a score."""

from collections import defaultdict

import pyarrow as pa

from covary.model.published import PublishedModel

COORDINATES = "(kernel PCA coordinates)"


def explain(
    model: PublishedModel, learner: str, example: pa.RecordBatch
) -> list[tuple[str, float]]:
    """One example's tokens with contributions that sum to its score, from the most to the least."""
    rows = model.inputs(model.rows(example))
    contributions = model.learners[learner].contributions(rows)
    by_index = dict(zip(rows.indices.tolist(), contributions.tolist(), strict=True))
    tokens = model.featuriser.tokens(example)

    # Tokens that share a weight share its contribution, by the size of their values.
    sizes: dict[int, float] = defaultdict(float)
    for _, index, value in tokens:
        sizes[index] += abs(value)
    shares: dict[str, float] = defaultdict(float)
    for token, index, value in tokens:
        if value and index in by_index:
            shares[token] += by_index[index] * (abs(value) / sizes[index])
    for index, contribution in by_index.items():
        if not sizes[index]:
            shares[COORDINATES] += contribution
    return sorted(shares.items(), key=lambda share: -share[1])
