import pytest
from random_programs import try_seed


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_pytorch(seed, tmp_path):
    fault = try_seed(seed, tmp_path)
    assert not fault, fault
