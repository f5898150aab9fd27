import pytest

from tests.pipeline.simulation import check


# 1452 has a request refused, and 2747 at first has no time for a lease. In 9953 a recovery loses
# the merge for which a lease waits.
@pytest.mark.parametrize("seed", [*range(200), 1452, 2747, 9953])
def test_a_run_with_crashes_ends_as_one_without(seed):
    check(seed)
