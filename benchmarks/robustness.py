"""Wrong labels, calibration, and an abrupt change of concept."""

import argparse

import numpy as np

from benchmarks.learning import streams
from benchmarks.learning.data import learner, load, mistakes, print_head, print_row

BEFORE, AFTER, SETTLING = 500_000, 40_000, 20_000


def calibration_error(probability, y, bins=15):
    gaps = np.bincount((probability * bins).astype(int).clip(0, bins - 1), probability - (y > 0))
    return np.abs(gaps).sum() / len(y)


def noise():
    clean = load("urls/mixed")
    noisy = clean._replace(y=streams.flipped(clean.y, 0.1))
    print_head("urls/mixed", "mistakes", "with 10% of labels flipped", "calibration error")
    for name in ("pa", "cw-diag", "scw-diag", "arow-diag", "adagrad", "zscore", "blend"):
        scores = learner(name).learn(clean)
        fooled = mistakes(learner(name).learn(noisy).score, clean.y)
        error = calibration_error(scores.probability, clean.y)
        print_row(name, mistakes(scores.score, clean.y), fooled, f"{error:.4f}")


def drift(plot):
    old, new = streams.sparse(1, BEFORE), streams.sparse(3, AFTER)
    print_head("mistakes 20,000 to 40,000 after the change", "carrying on", "started anew", "ratio")
    curves = {}
    for name in ("scw-diag", "adagrad", "blend"):
        veteran = learner(name)
        veteran.learn(old)
        wrong = [(each.learn(new).score > 0) != (new.y > 0) for each in (veteran, learner(name))]
        kept, fresh = (int(each[SETTLING:].sum()) for each in wrong)
        print_row(name, kept, fresh, f"{kept / fresh:.2f}")
        curves[name] = wrong[0]
    curves["a new blend"] = wrong[1]
    if plot:
        from covary.evaluation.plot import plot_mistakes

        seen = np.arange(1, AFTER + 1)
        lines = {name: (seen, each.cumsum()) for name, each in curves.items()}
        plot_mistakes(lines, plot, "After a change of concept, on a generated stream")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="draw the mistakes after the change")
    drift(parser.parse_args().plot)
    noise()


if __name__ == "__main__":
    main()
