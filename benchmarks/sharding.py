"""What sharding costs in mistakes, and the share of examples that reach the compaction actor."""

from benchmarks.learning.data import learner, load, mistakes, print_head, print_row
from benchmarks.learning.rounds import play

TRIALS = [("urls/mixed", 2048, (1, 2, 4, 16)), ("url-reputation", 16, (1, 4))]


def main():
    for data, size, counts in TRIALS:
        batch = load(data)
        print_head(f"{data}, rounds of {size:,}", *(f"{n} shard{'s' * (n > 1)}" for n in counts))
        for name in ("cw-diag", "cw-fact", "blend"):
            outcomes = [play(learner(name), learner(name), batch, n, size) for n in counts]
            cells = (
                f"{mistakes(scores, batch.y):,} ({sent / len(scores):.0%})"
                for scores, sent in outcomes
            )
            print_row(name, *cells)


if __name__ == "__main__":
    main()
