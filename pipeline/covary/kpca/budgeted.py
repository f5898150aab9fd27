"""Kernel PCA on a budget: the covariance of an endless stream, in the span of M landmarks."""

from typing import NamedTuple

import numpy as np

from covary.kpca.basis import Directions, Landmarks
from covary.kpca.clusters import exact_landmarks, first_landmarks, follow, remoteness
from covary.kpca.directions import principal_directions
from covary.kpca.inputs import squared_lengths
from covary.kpca.kernels import Kernel
from covary.kpca.moments import Moments
from covary.kpca.sample import Sample
from covary.kpca.settings import NoveltySettings
from covary.kpca.tables import from_table, pop_rows, to_table
from covary.rows import Array, Rows
from covary.state import State

_NEGLIGIBLE = 1e-10  # of K_MM's largest eigenvalue
_WIDTH_DRIFT = 4  # a γ that is off by this factor is replaced, and the statistics start again


class Model(NamedTuple):
    """One basis, and the statistics from which the next is made."""

    landmarks: Landmarks
    directions: Directions
    gram: Array  # K_MM
    whitener: Array  # K_MM^(−1/2): from k_M(x) to orthonormal coordinates z
    recent: Moments
    lasting: Moments

    def state(self) -> State:
        landmarks = self.landmarks.centres._asdict() | self.landmarks.kernel._asdict()
        return {
            "landmarks": to_table(landmarks | {"gram": self.gram, "whitener": self.whitener}),
            "directions": to_table(self.directions._asdict()),
            "recent": to_table(self.recent._asdict()),
            "lasting": to_table(self.lasting._asdict()),
        }

    @staticmethod
    def load(state: State) -> "Model":
        stored = from_table(state["landmarks"])
        centres, gram, whitener = pop_rows(stored), stored.pop("gram"), stored.pop("whitener")
        return Model(
            Landmarks(centres, Kernel(**stored)),
            Directions(**from_table(state["directions"])),
            gram,
            whitener,
            Moments(**from_table(state["recent"])),
            Moments(**from_table(state["lasting"])),
        )


def learn(old: Model | None, sample: Sample, count: int, settings: NoveltySettings) -> Model:
    """The model after `count` more examples, of which these are a sample in random order."""
    kernel = _suitable_kernel(old, sample.rows, settings)
    own = kernel.diagonal(squared_lengths(sample.rows))
    if old is None or kernel != old.landmarks.kernel:
        landmarks = first_landmarks(sample.rows, kernel, settings)
        gram, whitener = _whiten(landmarks)
        similarities = landmarks.similarities(sample.rows)
        shares = _shares(remoteness(landmarks, similarities).argmin(axis=1), len(gram))
        recent = lasting = Moments.of(similarities @ whitener, own, shares, float(count))
        overlap = whitener.T @ landmarks.similarities(old.landmarks.centres).T if old else None
    else:
        decay = 0.5 ** (count / settings.half_life)
        past = old.recent.towards(old.lasting, settings.memory)
        step = count / (count + decay * old.recent.weight)
        step += settings.memory * (count / (count + old.lasting.weight) - step)
        landmarks, heirs, nearest = follow(
            old.landmarks, old.gram, past.shares, sample, step, settings
        )
        gram, whitener = _whiten(landmarks)
        overlap = whitener.T @ landmarks.similarities(old.landmarks.centres).T
        shares = _shares(nearest, len(gram))
        fresh = Moments.of(sample.similarities @ old.whitener, own, shares, float(count))
        change = (overlap @ old.whitener).T
        recent = old.recent.inherited(heirs, len(gram)).plus(fresh, decay).carried(change)
        lasting = old.lasting.inherited(heirs, len(gram)).plus(fresh).carried(change)
    axes = overlap @ old.directions.axes if old else None
    moments = recent.towards(lasting, settings.memory)._replace(weight=recent.weight)
    directions = principal_directions(moments, whitener, axes, settings)
    return Model(landmarks, directions, gram, whitener, recent, lasting)


def _suitable_kernel(old: Model | None, rows: Rows, settings: NoveltySettings) -> Kernel:
    kernel = Kernel(settings.kernel, settings.gamma or 1.0, settings.degree)
    if settings.gamma:
        return kernel
    kernel = old.landmarks.kernel if old else kernel
    some = exact_landmarks(rows.take(np.arange(min(rows.size, 64))), kernel)
    distances = some.squares[:, None] + some.squares - 2 * some.dots(some.centres)
    fitted = kernel.fitted(some.squares, distances[np.triu_indices_from(distances, 1)])
    # A few rows are no reason to forget many.
    if old and rows.size < min(16, old.lasting.weight):
        return kernel
    suits = 1 / _WIDTH_DRIFT < fitted.gamma / kernel.gamma < _WIDTH_DRIFT
    return kernel if old and suits else fitted


def _whiten(landmarks: Landmarks) -> tuple[Array, Array]:
    """K_MM, and the root of its pseudo-inverse."""
    gram = landmarks.similarities(landmarks.centres)
    values, vectors = np.linalg.eigh(gram)
    keep = values > max(_NEGLIGIBLE * values[-1], 1e-100)
    return gram, np.ascontiguousarray(vectors[:, keep] / np.sqrt(values[keep]))


def _shares(nearest: Array, landmarks: int) -> Array:
    return np.bincount(nearest, minlength=landmarks) / len(nearest)
