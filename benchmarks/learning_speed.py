"""Examples scored and learned in a CPU second, beside River's PA on the same rows."""

import argparse
import time
from statistics import median

import numpy as np

from benchmarks.learning.data import learner, load, print_head, print_row
from benchmarks.learning.peers import as_dicts, river_pa_scores
from covary.learners.base import LabelledBatch

BATCH = 4096
RIVER_ROWS = 20_000  # dicts of all the rows would take gigabytes


def rate(count, work):
    start = time.process_time()
    work()
    return count / (time.process_time() - start)


def our_rate(name, batches):
    model = learner(name)
    return rate(sum(len(batch.y) for batch in batches), lambda: list(map(model.learn, batches)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=RIVER_ROWS, help="of urls/mixed, for all alike")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    rows, y, weight = load("urls/mixed")
    used = np.arange(min(arguments.rows, len(y)))
    cuts = np.array_split(used, len(used) // BATCH + 1)
    batches = [LabelledBatch(rows.take(cut), y[cut], weight[cut]) for cut in cuts]
    dicts = list(as_dicts(rows.take(used), unit=True))
    runs = range(arguments.runs)

    river = median(rate(len(used), lambda: river_pa_scores(dicts, y[used])) for _ in runs)
    print_head("learner", "examples a CPU second", "÷ River")
    print_row("River PA-I", round(river), "1.0")
    for name in ("pa", "cw-diag", "adagrad", "cw-fact", "blend"):
        our_rate(name, batches[:1])  # compiles
        ours = median(our_rate(name, batches) for _ in runs)
        print_row(name, round(ours), f"{ours / river:.1f}")


if __name__ == "__main__":
    main()
