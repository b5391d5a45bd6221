"""A few of the programs that `fuzz_te.py` checks by the thousand."""

import pytest
from tests.long_runs.fuzz_te import check_all


def test_a_few_programs():
    assert check_all(range(8))["calls right"]


@pytest.mark.slow
@pytest.mark.parametrize("first", range(8, 400, 8))
def test_many_programs(first):
    assert check_all(range(first, first + 8))["calls right"]
