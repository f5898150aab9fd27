"""Mistakes on seven real data sets, one example at a time, beside Vowpal Wabbit and River."""

from statistics import geometric_mean

from benchmarks.learning.data import SETS, learner, load, mistakes, print_head, print_row
from benchmarks.learning.peers import as_dicts, river_pa_scores, vowpal_scores

LEARNERS = ("perceptron", "pa", "cw-diag", "cw-fact", "adagrad", "blend")


def main():
    print_head("data", *LEARNERS, "River PA-I", "VW", "VW best", "blend ÷ VW best")
    ratios = []
    for name in SETS:
        batch = load(name)
        ours = [mistakes(learner(each).learn(batch).score, batch.y) for each in LEARNERS]
        river = mistakes(river_pa_scores(as_dicts(batch.rows, unit=True), batch.y), batch.y)
        vowpal = [mistakes(scores, batch.y) for scores in vowpal_scores(batch)]
        ratios.append(ours[-1] / min(vowpal))
        print_row(name, *ours, river, vowpal[0], min(vowpal), f"{ratios[-1]:.3f}")
    print(f"\nGeometric mean of blend ÷ VW best: {geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
