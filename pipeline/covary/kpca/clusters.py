"""Mini-batch k-means in a kernel's distance, which keeps the landmarks where the stream is."""

import numpy as np
from scipy import sparse

from covary.kpca.basis import Landmarks
from covary.kpca.index import number_columns
from covary.kpca.inputs import prepare, squared_lengths, strongest, uniform
from covary.kpca.kernels import Kernel
from covary.kpca.sample import Sample
from covary.kpca.settings import NoveltySettings
from covary.rows import Array, Rows

_STARVED = 0.4  # of an even share of the stream: a landmark with less gives up its place
_TURNOVER = 4  # at most one landmark in this many does so at a time
_FIRST_PASSES = 3


def first_landmarks(rows: Rows, kernel: Kernel, settings: NoveltySettings) -> Landmarks:
    """Lloyd's algorithm, from the first of the rows, which come in random order."""
    landmarks = exact_landmarks(rows.take(np.arange(min(rows.size, settings.landmarks))), kernel)
    for _ in range(_FIRST_PASSES):
        nearest = remoteness(landmarks, landmarks.similarities(rows)).argmin(axis=1)
        owners = np.unique(nearest, return_inverse=True)[1]
        landmarks = exact_landmarks(_means(rows, owners, np.ones(rows.size), settings), kernel)
    return landmarks


def follow(
    landmarks: Landmarks,
    gram: Array,
    shares: Array,
    sample: Sample,
    step: float,
    settings: NoveltySettings,
) -> tuple[Landmarks, Array, Array]:
    """Replace starved landmarks by remote rows, and move each towards the rows nearest to it.

    `shares` are the landmarks' shares of the past, and `step` is the sample's weight against it.
    Returns the new landmarks, and the one that inherits each old landmark and each row.
    """
    kernel, rows = landmarks.kernel, sample.rows
    lightest = np.argsort(shares, kind="stable")[: len(shares) // _TURNOVER]
    starved = lightest[shares[lightest] < _STARVED / settings.landmarks]
    stay = np.setdiff1d(np.arange(len(shares)), starved)

    # As in k-means++, a row becomes a seed with odds in proportion to its squared distance.
    remote = remoteness(landmarks, sample.similarities)[:, stay]
    distances = remote.min(axis=1) + kernel.diagonal(squared_lengths(rows))
    odds = distances / np.log(uniform(sample.draws.view(np.uint64), 0))
    chosen = np.argsort(odds, kind="stable")[: settings.landmarks - len(stay)]
    seeds = exact_landmarks(rows.take(chosen), kernel)

    nearest = np.hstack([remote, remoteness(seeds, seeds.similarities(rows))]).argmin(axis=1)
    heirs = remoteness(landmarks, gram)[:, stay].argmin(axis=1)
    owners = np.unique(np.concatenate([heirs, nearest]), return_inverse=True)[1]
    weights = np.concatenate([(1 - step) * shares + 1e-12, np.full(rows.size, step / rows.size)])
    centres = _means(Rows.concat([landmarks.centres, rows]), owners, weights, settings)
    return exact_landmarks(centres, kernel), owners[: len(heirs)], owners[len(heirs) :]


def remoteness(landmarks: Landmarks, similarities: Array) -> Array:
    """‖φ(x) − φ(landmark)‖², less the k(x, x) that is the same for every landmark."""
    return landmarks.kernel.diagonal(landmarks.squares) - 2 * similarities


def exact_landmarks(centres: Rows, kernel: Kernel) -> Landmarks:
    """Landmarks at the centres, rounded to what the index can hold exactly."""
    values = centres.values.astype(np.float32).astype(np.float64)
    return Landmarks(centres._replace(values=values), kernel)


def _means(rows: Rows, owners: Array, weights: Array, settings: NoveltySettings) -> Rows:
    """The weighted mean of each owner's rows, pruned to its largest cells."""
    ids, _, columns = number_columns(rows.indices)
    points = sparse.csr_array((rows.values, ids, rows.indptr), shape=(rows.size, len(columns)))
    weights = weights / np.bincount(owners, weights)[owners]
    sums = sparse.csr_array((weights, (owners, np.arange(rows.size)))) @ points
    means = Rows(sums.indptr.astype(np.int64), columns[sums.indices], sums.data)
    # Means of sparse rows are short, and unless they are rescaled the shortest attracts every row.
    return prepare(strongest(means, settings.cells), settings.cells, settings.scale == "unit")
