import numpy as np
import pytest

from benchmarks.pca.streams import alternating, best_loss, leader_losses, near_subspace, shifting
from covary.kpca.capping import cap, corners, gentle_rate, inclusion, tuned_rate
from covary.kpca.online import DensityMatrix
from tests.kpca.slow import capped, density_of


def regret_bound(best_loss, k, n):
    """√(2Lh) + h, which expected regret stays under at the tuned rate if every ‖x‖ ≤ 1."""
    h = (n - k) * np.log(n / (n - k))
    return np.sqrt(2 * best_loss * h) + h


@pytest.mark.parametrize("seed", range(30))
def test_capping_is_the_papers_and_corners_rebuild_it(seed):
    random = np.random.default_rng(seed)
    n = random.integers(2, 30)
    k = random.integers(1, n)
    weights = np.exp(random.normal(size=n).round(seed % 3) * random.choice([0.1, 1, 10]))
    result = np.exp(cap(np.log(weights), k)) / (n - k)
    assert result == pytest.approx(capped(weights, n - k), abs=1e-12)

    rebuilt, mixture = np.zeros(n), list(corners(result, n - k))
    for share, dropped in mixture:
        assert share > 0 and len(set(dropped)) == n - k
        rebuilt[dropped] += share / (n - k)
    assert rebuilt == pytest.approx(result, abs=1e-12)
    assert len(mixture) <= n


def test_each_step_is_the_matrix_exponentiated_update():
    density, W = DensityMatrix(5, 2, eta=0.7), np.eye(5) / 5
    for x in near_subspace(np.random.default_rng(0), 30, np.eye(5)[:2], noise=0.3):
        assert density.learn(x) == pytest.approx(3 * x @ W @ x, abs=1e-10)
        values, vectors = np.linalg.eigh(W)
        W = density_of((vectors * np.log(values)) @ vectors.T - 0.7 * np.outer(x, x), 3)


def test_sampled_losses_average_to_the_expected_loss():
    random, density = np.random.default_rng(0), DensityMatrix(6, 2, eta=1.0)
    *past, x = near_subspace(random, 9, np.eye(6)[:3], noise=0.3)
    for row in past:
        density.learn(row)
    bases = [density.draw(random) for _ in range(2000)]
    assert bases[0].T @ bases[0] == pytest.approx(np.eye(2))
    losses = np.array([((basis @ basis.T @ x - x) ** 2).sum() for basis in bases])
    assert losses.std() > 0.05
    assert losses.mean() == pytest.approx(density.expected_loss(x), abs=4 * losses.std() / 44)


def regret(X, k, tuned):
    best = best_loss(X, k)
    density = DensityMatrix(X.shape[1], k, tuned_rate(best, k, X.shape[1]) if tuned else None)
    return sum(map(density.learn, X)) - best, regret_bound(best, k, X.shape[1])


STREAMS = {
    "random": (near_subspace(np.random.default_rng(0), 600, np.eye(10)[:2], noise=0.2), 2),
    "random, k over n/2": (near_subspace(np.random.default_rng(1), 600, np.eye(6)[:5]), 5),
    "shifting": (shifting(np.random.default_rng(2), 150, 10, 2), 2),
    "alternating": (alternating(1000), 1),
}


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("name", STREAMS)
def test_regret_stays_within_the_bound(name, tuned):
    suffered, bound = regret(*STREAMS[name], tuned)
    # A rate that has to find the loss as it goes costs up to a factor of two.
    assert suffered <= (1 if tuned else 2) * bound


def test_regret_stays_within_the_bound_when_each_example_is_the_worst():
    n, k, size = 6, 2, 600
    most = size * (n - k) / n  # no stream of unit rows makes the best subspace lose more
    density, X = DensityMatrix(n, k, tuned_rate(most, k, n)), []
    for _ in range(size):
        X.append(density.vectors[:, -1])
        density.learn(X[-1])
    assert 0 < density.total_loss - best_loss(np.array(X), k) <= regret_bound(most, k, n)


def test_follow_the_leader_breaks_the_bound():
    X, k = STREAMS["alternating"]
    assert leader_losses(X, k).sum() - best_loss(X, k) > 10 * regret_bound(best_loss(X, k), k, 2)


@pytest.mark.parametrize("eta", [1e-300, 1e-3, 50, 1e12, 1e300])
def test_any_rate_leaves_a_capped_density(eta):
    density = DensityMatrix(4, 2, eta)
    X = np.vstack([np.tile(np.eye(4)[0], (300, 1)), shifting(np.random.default_rng(0), 50, 4, 1)])
    for x in X:
        assert -1e-9 <= density.learn(x) <= 1 + 1e-9
        assert np.exp(density.log_dropped).sum() == pytest.approx(2, abs=1e-6)
        assert density.log_dropped.max() <= 0


def test_memory_follows_a_shift_sooner():
    X = shifting(np.random.default_rng(0), 150, 10, 2)
    plain, mixed = (sum(map(DensityMatrix(10, 2, 1.0, m).learn, X)) for m in (0, 1e-3))
    assert mixed < 0.7 * plain


@pytest.mark.parametrize("eta", [1e-6, 0.3, 1e3, 1e300])
@pytest.mark.parametrize("dimension", [5, 6, 40])
def test_chances_of_being_kept_sum_to_k(eta, dimension):
    kept, unseen = inclusion(np.array([9.0, 4, 4, 4, 1e-6]), eta, 2, dimension)
    assert kept.sum() + (dimension - 5) * unseen == pytest.approx(2, abs=1e-6)
    assert (np.diff([1, *kept, unseen, 0]) <= 0).all()


def test_the_gentle_rate_uses_every_place():
    values = 0.3 ** np.arange(20)
    assert -np.expm1(-gentle_rate(values, 8) * values).sum() == pytest.approx(8)
