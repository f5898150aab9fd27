import pytest

from tests.pipeline.simulation import Schedule, check, run


# 1452 has a request refused, and 2747 at first has no time for a lease. In 9953 a recovery loses
# the merge for which a lease waits.
@pytest.mark.parametrize("seed", [*range(200), 1452, 2747, 9953])
def test_a_run_with_crashes_ends_as_one_without(seed):
    check(seed)


@pytest.mark.parametrize("step", ["merge", "lease_after", "route_leased", "work", "publish"])
@pytest.mark.parametrize("nth", [1, 2, 3])
def test_an_actor_may_die_while_leased_rounds_are_played_again(step, nth):
    """Random schedules seldom strike so soon after a restart."""
    for stream, live, rounds in (12, 32, 7), (13, 88, 4), (21, 157, 1):
        faults = [("after route_leased", "C", rounds), (f"before {step}", "A", nth)]
        ending, plans = run(stream, Schedule(faults), live=live)
        assert ending == run(stream, Schedule(), plans=plans)[0]
