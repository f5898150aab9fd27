"""The synthetic experiment of Ma and others (2010): 1,000 features that copy 10 hidden ones."""

import argparse

import numpy as np

from benchmarks.learning import streams
from benchmarks.learning.data import learner, print_head, print_row

NAMES = ("perceptron", "pa", "cw-diag", "cw-fact4", "cw-fact8", "cw-fact16", "cw-full")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--plot", metavar="FILE", help="draw the mean cumulative mistakes")
    arguments = parser.parse_args()

    wrong, sizes = {name: [] for name in NAMES}, {}
    for run in range(arguments.runs):
        batch = streams.correlated(run)
        for name in NAMES:
            # As in the paper, the buffer is as wide as the rank.
            buffer = int(name.partition("fact")[2] or 1)
            model = learner(name, bits=10, confidence=0.9, buffer=buffer)
            wrong[name].append((model.learn(batch).score > 0) != (batch.y > 0))
            state = sum(table.nbytes for table in model.state().values())
            sizes[name] = max(sizes.get(name, 0), state)

    print_head("learner", "mean mistakes", "standard error", "largest state, kB")
    for name in NAMES:
        totals = np.sum(wrong[name], axis=1)
        error = totals.std() / np.sqrt(len(totals))
        print_row(name, f"{totals.mean():.1f}", f"{error:.1f}", sizes[name] // 1000)
    if arguments.plot:
        from covary.evaluation.plot import plot_mistakes

        lines = {n: (np.arange(1, 1001), np.mean(w, axis=0).cumsum()) for n, w in wrong.items()}
        plot_mistakes(lines, arguments.plot, f"Correlated features, mean of {arguments.runs} runs")


if __name__ == "__main__":
    main()
