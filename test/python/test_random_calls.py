import pytest
from random_calls import try_seed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(24))
def test_agrees_with_eager(seed):
    report = try_seed(seed)[1]
    assert not report, report
