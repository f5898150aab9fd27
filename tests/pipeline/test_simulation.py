import pytest

from tests.pipeline.simulation import check


@pytest.mark.parametrize("seed", [*range(200), 1452])  # the last has a request refused
def test_a_run_with_crashes_ends_as_one_without(seed):
    check(seed)
