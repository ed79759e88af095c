import pytest
from random_calls import try_seed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(24))
def test_agrees_with_eager(seed):
    outcome, report = try_seed(seed)
    if outcome == "left out":
        pytest.skip("PyTorch itself fails on this model")
    assert outcome == "right", report
