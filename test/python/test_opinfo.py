"""A seeded slice of PyTorch's own samples. opinfo.py runs them all."""

import random

import pytest

OP_COUNT = 120


@pytest.mark.filterwarnings("ignore")
def test_samples_agree_with_pytorch():
    import opinfo  # It takes seconds, which other tests need not wait for.

    outcomes = list(opinfo.run(random.Random(0).sample(opinfo.op_db, OP_COUNT), per_op=1))
    assert sum(each[1] == "passed" for each in outcomes) > OP_COUNT // 4
    assert [each for each in outcomes if each[1] not in ("passed", "refused")] == []
