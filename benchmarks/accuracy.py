"""Mistakes on seven real data sets, one example at a time, beside Vowpal Wabbit and River."""

from statistics import geometric_mean

from benchmarks.learning.data import SETS, learner, load, mistakes, print_head, print_row
from benchmarks.learning.peers import as_dicts, river_pa_scores, vowpal_scores

LEARNERS = ("perceptron", "pa", "cw-diag", "cw-fact", "adagrad", "blend")


def main():
    print_head("data", *LEARNERS, "River PA-I", "VW", "VW best", "blend ÷ VW best")
    ratios = []
    for name in SETS:
        lesson = load(name)
        ours = [mistakes(learner(each).learn(lesson).score, lesson.y) for each in LEARNERS]
        river = mistakes(river_pa_scores(as_dicts(lesson.rows, unit=True), lesson.y), lesson.y)
        vowpal = [mistakes(scores, lesson.y) for scores in vowpal_scores(lesson)]
        ratios.append(ours[-1] / min(vowpal))
        print_row(name, *ours, river, vowpal[0], min(vowpal), f"{ratios[-1]:.3f}")
    print(f"\nGeometric mean of blend ÷ VW best: {geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
