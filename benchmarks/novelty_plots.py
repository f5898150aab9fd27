"""Draws the plots of docs/novelty.md, from generated streams."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.pca.streams import alternating, best_loss, leader_losses, near_subspace, shifting
from covary.api.pca import BudgetedKernelPCA
from covary.kpca.capping import tuned_rate
from covary.kpca.online import DensityMatrix

FOLDER = Path(__file__).parent.parent / "docs" / "img"
STYLES = {
    "online PCA": {"color": "#0072b2"},
    "online PCA, memory 0.001": {"color": "#009e73"},
    "budgeted, linear, half-life 50": {"color": "#cc79a7"},
    "follow the leader": {"color": "#d55e00"},
    "bound": {"color": "#444444", "linestyle": "--"},
    "best fixed subspace (batch)": {"color": "#444444", "linestyle": "--"},
}


def regret_bound(best_loss, k, n):
    """√(2Lh) + h, which expected regret stays under at the tuned rate if every ‖x‖ ≤ 1."""
    h = (n - k) * np.log(n / (n - k))
    return np.sqrt(2 * best_loss * h) + h


def online_losses(X, k, **options):
    density = DensityMatrix(X.shape[1], k, **options)
    return np.array([density.learn(x) for x in X])


def budgeted_losses(X, k, size=20):
    model = BudgetedKernelPCA(k, kernel="linear", n_landmarks=32, half_life=50, refresh=size)
    losses = [(X[:size] ** 2).sum(axis=1)]
    for start in range(size, len(X), size):
        model.partial_fit(X[start - size : start])
        losses.append(-model.score_samples(X[start : start + size]))
    return np.concatenate(losses)


def regret_curves(X, k):
    n, counts = X.shape[1], np.arange(1, len(X) + 1)
    best = np.array([best_loss(X[:count], k) for count in counts])
    return {
        "online PCA": online_losses(X, k, eta=tuned_rate(best[-1], k, n)).cumsum() - best,
        "follow the leader": leader_losses(X, k).cumsum() - best,
        "bound": np.full(len(X), regret_bound(best[-1], k, n)),
    }


def loss_curves(X, k):
    dropped = np.linalg.eigh(X.T @ X)[1][:, :-k]
    return {
        "best fixed subspace (batch)": ((X @ dropped) ** 2).sum(axis=1).cumsum(),
        "online PCA": online_losses(X, k).cumsum(),
        "online PCA, memory 0.001": online_losses(X, k, memory=1e-3).cumsum(),
        "budgeted, linear, half-life 50": budgeted_losses(X, k).cumsum(),
    }


def draw(name, panels, quantity, top=None):
    figure = Figure((max(7, 3.4 * len(panels)), 3.4), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, curves) in zip(grid, panels.items(), strict=True):
        for label, curve in curves.items():
            axes.plot(curve, label=label, **STYLES[label])
            print(f"{title}, {label}: {curve[-1]:.1f}")
        axes.set(title=title, xlabel="examples")
        axes.set_ylim(min(0, *map(min, curves.values())), top and top(curves))
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].set_ylabel(quantity)
    grid[0].legend(frameon=False, loc="upper left")
    figure.savefig(FOLDER / name, dpi=110)


def main():
    random = np.random.default_rng(0)
    steady = near_subspace(random, 2000, np.eye(20)[:2], noise=0.2)
    shifts = shifting(random, 500, 20, 2)
    panels = {
        "Random, n = 20, k = 2": regret_curves(steady, 2),
        "Shifting, n = 20, k = 2": regret_curves(shifts, 2),
        "Adversarial, n = 2, k = 1": regret_curves(alternating(2000), 1),
    }
    draw("pca-regret.png", panels, "regret", top=lambda curves: 1.7 * curves["bound"][-1])
    title = "Subspaces A, B, C, then A again (n = 20, k = 2)"
    draw("pca-shift.png", {title: loss_curves(shifts, 2)}, "total loss")


if __name__ == "__main__":
    main()
