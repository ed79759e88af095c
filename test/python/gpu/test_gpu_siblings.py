"""Independent launches of one kernel run as one, unless their order could show."""

import pytest
import simulator
import torch
from gpu_harness import harness_on_simulator  # noqa: F401
from harness import Program, load_together

import rushlight


def count_launches(program):
    """Those of one call, whose results must be PyTorch's."""
    (function,) = load_together([program])
    simulator.reset_counters()
    faults = program.list_faults(program.run_here(function=function), rtol=1e-4, atol=1e-4)
    assert not faults, "\n\n".join(faults)
    return simulator.read_counters().launches


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_shards_take_as_many_launches_as_one(sizes):
    def run_shards(x, *weights):
        for number, weight in enumerate(weights):
            yield ((x @ weight).softmax(-1) * (number + 2.5)).cumsum(0)

    x, weights = torch.randn(5, 12), [torch.randn(12, 20) for _ in range(6)]
    one, six = (Program(run_shards, x, *some, sizes=sizes) for some in (weights[:1], weights))
    assert count_launches(six) == count_launches(one)


def test_launches_of_other_sizes_stay_apart():
    def add_up(x, y):
        return x.sum(-1), y.sum(-1)

    program = Program(add_up, torch.randn(3, 40), torch.randn(7, 900), sizes="unknown")
    assert count_launches(program) == 2


def test_an_update_in_place_waits_for_its_readers():
    def update(a, b):
        a[1:3] = 1
        yield b.cumsum(0)
        b[1:3] = 2
        yield b.cumsum(0)

    assert count_launches(Program(update, torch.randn(6, 40), torch.randn(6, 40))) == 4


def test_a_sibling_reports_its_own_fault_and_no_later_write_happens():
    def look_up(a, b, table, first, second):
        a[1:3] = 1
        yield table[first]
        yield table[second]
        b[1:3] = 2

    indices = torch.tensor([1, 2])
    inputs = [torch.zeros(6, 8), torch.zeros(6, 8), torch.randn(5, 8), indices, indices.clone()]
    (function,) = load_together([Program(look_up, *inputs)])
    a, b, table = (rushlight.DeviceArray.from_host(each) for each in inputs[:3])
    with pytest.raises(rushlight.Error, match="77"):
        function(a, b, table, indices.numpy(), (indices * 0 + 77).numpy())
    assert not b.numpy().any()
