"""How often the error-rate alarm fires falsely, and how fast it fires and clears.

    python -m benchmarks.error_alarm

Mistakes are generated independently at a known rate, for ten labels a second.
No figure depends on the machine.
"""

import copy

import numpy as np

from covary.monitor.detectors import ErrorAlarm

RATES = (0.002, 0.01, 0.05, 0.2)
ROUND_SIZES = (64, 4096)
STEADY_LABELS = 50_000_000
STARTS, START_LABELS = 500, 20_000
GAP = 100  # milliseconds between labels
TRIALS, GIVE_UP = 200, 200_000


def raised(alarm, rng, rate, labels, size):
    count = 0
    for mistakes in rng.binomial(size, rate, labels // size).tolist():
        before = alarm.firing
        alarm.add(size, mistakes, alarm.last + GAP * size)
        count += alarm.firing and not before
    return count


def labels_until(firing, alarm, rng, rate, size=64):
    for labels in range(0, GIVE_UP, size):
        if alarm.firing == firing:
            return labels
        alarm.add(size, int(rng.binomial(size, rate)), alarm.last + GAP * size)
    return np.inf


def main():
    rng = np.random.default_rng(0)
    print(
        f"| usual rate | false alarms in {STEADY_LABELS * len(ROUND_SIZES):,} labels "
        f"| in {STARTS} new pipelines | labels to fire, at twice the rate "
        "| at 10 points more | labels to clear |\n" + "|---" * 6 + "|"
    )
    for rate in RATES:
        steady = sum(raised(ErrorAlarm(), rng, rate, STEADY_LABELS, size) for size in ROUND_SIZES)
        early = sum(raised(ErrorAlarm(), rng, rate, START_LABELS, 64) for _ in range(STARTS))
        delays = []
        for _ in range(TRIALS):
            alarm = ErrorAlarm()
            raised(alarm, rng, rate, 50_000, 256)
            doubled = labels_until(True, copy.copy(alarm), rng, 2 * rate)
            jumped = labels_until(True, alarm, rng, rate + 0.1)
            raised(alarm, rng, rate + 0.1, 5_000, 256)
            delays.append((doubled, jumped, labels_until(False, alarm, rng, rate)))
        medians = " | ".join(f"{delay:,.0f}" for delay in np.median(delays, axis=0))
        print(f"| {rate:.1%} | {steady} | {early} | {medians} |", flush=True)


if __name__ == "__main__":
    main()
