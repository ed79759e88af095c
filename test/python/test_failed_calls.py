"""A bad index or a division by zero fails the call, and nothing is written because of it."""

import pytest
import torch
from harness import Program, load_together

import rushlight


def put(cache, index):
    cache[index] = cache.new_full([], -1)


def put_through_views(cache, index):
    cache.t()[1:, index] = cache.new_full([2, 2], -1)


def write_after_a_lookup(cache, index):
    found = index[index]
    cache[1].fill_(-1)
    return found * 2


def copy_a_lookup(cache, index):
    cache[2, :2] = index.float()[index]


def copy_a_quotient(cache, index):
    cache[2, :2] = 10 // (index - 9)


def leave_unused(cache, index):
    cache.index_select(0, index)
    return index + 1


def divide_for_nothing(cache, index):
    index % (index - 9)
    return index + 1


FUNCTIONS = [
    put,
    put_through_views,
    lambda cache, index: cache.index_put_([index], cache.new_ones(3), accumulate=True),
    lambda cache, index: cache.index_copy_(1, index, cache.new_zeros(4, 2)),
    lambda cache, index: cache.index_add_(0, index, cache.new_ones(2, 3)),
    lambda cache, index: cache.index_fill_(0, index, -1),
    lambda cache, index: cache.scatter_(1, index[None], -1),
    lambda cache, index: cache.scatter_add_(0, index[None], cache.new_ones(1, 2)),
    write_after_a_lookup,
    copy_a_lookup,
    copy_a_quotient,
    lambda cache, index: cache[index][0],
    leave_unused,
    divide_for_nothing,
]


@pytest.mark.parametrize("optimize", [True, False])
def test_the_call_fails_before_it_writes(optimize):
    before = torch.arange(12.0).view(4, 3)
    programs = [Program(function, before, torch.tensor([1, 0])) for function in FUNCTIONS]
    for program, function in zip(programs, load_together(programs, optimize), strict=True):
        assert not program.list_faults(program.run_here(function=function))
        cache = before.clone()
        with pytest.raises(rushlight.Error, match=r"index 9 is out of range|divided by 0"):
            function(cache, torch.tensor([1, 9]))
        assert torch.equal(cache, before), program.text


def test_an_unused_lookup_needs_no_weight():
    positions = torch.tensor([1, 0])

    def look_up(table, offset):
        table[positions + offset]
        return table * 2

    program = Program(look_up, torch.ones(4), torch.tensor([1]))
    program.weights.clear()
    program.compare()


def test_an_unused_lookup_is_checked_with_the_weights_that_are_there():
    positions = torch.tensor([1, 0])

    def look_up(table, offset):
        table[positions + offset]
        return table[positions * 2]

    (function,) = load_together([Program(look_up, torch.ones(4), torch.tensor([1]))])
    assert function(torch.arange(4.0), torch.tensor([2])).tolist() == [2, 0]
    with pytest.raises(rushlight.Error, match="index 4 is out of range"):
        function(torch.arange(4.0), torch.tensor([3]))
