"""What the optimiser merges, narrows and does in place. Each result is compared with PyTorch's."""

import pytest
import torch
import torch.nn.functional as F
from harness import Program, argument, check
from kernel_listing import count_largest_temporary, get_forms, lower, run_opt

import rushlight

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_a_chain_of_row_reductions_is_one_loop(sizes):
    def chain(x, y):
        return F.layer_norm(F.gelu(x + y), x.shape[-1:]).softmax(-1) * y

    program = check(chain, torch.randn(3, 5, 77), torch.randn(77), sizes=sizes)
    assert get_forms(program) == ["loop"]


def test_reductions_along_any_axis():
    def reduce(x):
        return [x.sum(0), x.amax(1), x.mean((0, 2)), x.softmax(0), x.cumsum(1), x.mT.var(-1)]

    check(reduce, torch.randn(70, 9, 131), **CLOSE)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_transposed_operands(sizes):
    def turn(x, y):
        yield (y + x.permute(2, 1, 0) * x.half().permute(2, 1, 0)).contiguous()
        yield x.long().permute(1, 2, 0).contiguous()

    check(turn, torch.randn(77, 3, 45) * 9, torch.randn(45, 3, 77), sizes=sizes)


@pytest.mark.parametrize("planes", [2, 3, 4])
def test_a_few_planes_become_pixels_by_shuffles(planes):
    def interleave(x, mean):
        pixels = F.pad(x.permute(0, 2, 3, 1) - mean, (0, 0, 1, 1))
        return pixels, (x > 0).permute(0, 2, 3, 1).contiguous()

    program = check(interleave, torch.randn(2, planes, 29, 37), torch.randn(planes), rtol=0, atol=0)
    assert "llvm.intr.masked.gather" not in run_opt(program, "--rushlight-pipeline=to=loops")


def test_many_planes_are_sampled_as_pixels():
    def sample(x, grid):
        return F.grid_sample(x, grid, align_corners=False)

    program = check(sample, torch.randn(2, 19, 5, 7), torch.randn(2, 9, 4, 2), **CLOSE)
    kernels = run_opt(program, "--rushlight-pipeline=to=kernels")
    assert "parallel <[2, 36, 19]> inner <[2, 2]>" in kernels


def test_the_gradient_of_a_resize_needs_no_gathers():
    def backward(grad):
        return torch.ops.aten.upsample_bilinear2d_backward(grad, [45, 37], [2, 3, 19, 21], False)

    program = check(backward, torch.randn(2, 3, 45, 37), **CLOSE)
    assert "llvm.intr.masked.gather" not in run_opt(program, "--rushlight-pipeline=to=loops")


def test_planes_are_put_into_one_row_of_a_table():
    def put(table, index, planes):
        return table.index_put((index,), planes.mT[None])

    check(put, torch.randn(4, 37, 3), torch.tensor([2]), torch.randn(3, 37), rtol=0, atol=0)


def test_long_sums_stay_accurate():
    check(lambda x: (x.sum(), x.view(-1, 2).sum(0)), torch.rand(4_000_000), rtol=1e-6, atol=0)


@pytest.mark.parametrize("sizes", ["static", "symbolic"])
def test_long_sums_in_one_step_cascade(sizes):
    """One f32 accumulator for each lane would be ten times as far off."""

    def reduce(x):
        return (x / x.sum(1, keepdim=True)).neg()

    program = check(reduce, torch.full([4, 200_001], 0.1), sizes=sizes, rtol=5e-6, atol=0)
    assert get_forms(program) == ["loop"]


def test_symbolic_rows_of_any_length():
    def function(x, bias):
        return (x + bias).transpose(0, 2).contiguous(), (x * bias).softmax(-1), x.mT.amax(-2)

    dims = [torch.export.Dim(name) for name in "abcd"]
    examples = torch.randn(2, 3, 4, 5), torch.randn(3, 1, 5)
    shapes = dict(enumerate(dims)), {0: dims[1], 2: dims[3]}
    program = rushlight.compile(function, examples, dynamic_shapes=shapes, threads=3)
    for shape in [(3, 5, 300, 7), (2, 3, 41, 49), (5, 2, 3, 127), (3, 2, 2, 4099), (1, 1, 1, 1)]:
        inputs = torch.randn(shape), torch.randn(shape[1], 1, shape[3])
        torch.testing.assert_close(program(*inputs), function(*inputs))


def test_a_long_reduction_with_few_results_takes_two_steps():
    def reduce(x):
        return x.sum((0, 1, 2)), x.amax(), x.view(2, -1).sum(1), x.mT.amin((0, 1, 3))

    program = check(reduce, torch.randint(-9, 9, [3, 67, 100, 70]).float(), rtol=0, atol=0)
    assert get_forms(program) == ["loop"] * 8


def test_a_shared_number_leaves_a_loop_parallel():
    def scale(x, y, factor):
        factor = factor.exp()
        return x * factor, y * factor

    program = check(scale, torch.randn(30, 50), torch.randn(7), torch.randn(()))
    assert "parallel <[1500]>" in run_opt(program, "--rushlight-pipeline=to=kernels")


def test_sizes_whose_product_has_no_bound():
    check(lambda x: x.flatten(0, 1).neg(), torch.randn(3, 5, 6), sizes="unknown")


@pytest.mark.parametrize("batch", [1, 3])
def test_only_the_last_token_goes_through_the_head(batch):
    up, down = torch.randn(90, 30) / 5, torch.randn(30, 90) / 9

    def last_token(x):
        x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, [30]), up)), down)
        return x[:, -1]

    program = check(last_token, torch.randn(batch, 200, 30), **CLOSE)
    assert count_largest_temporary(program) == batch * 90


def test_parts_of_products():
    def parts(a, b):
        yield (a @ b).relu()[1:, 2::3]
        yield (a @ b * 2).mT.softmax(0)[:, :, -2:]
        yield (a @ (b + 1)).sum(1)[torch.tensor([2, 2])]
        both = (a * 3) @ b
        yield both[:, 1], both[:, 2]

    for sizes in ["static", "symbolic"]:
        check(parts, torch.randn(6, 11, 7), torch.randn(6, 7, 13), sizes=sizes, **CLOSE)


def test_a_large_table_is_computed_where_it_is_read():
    def rotate(x, positions):
        angles = torch.arange(100_000.0)[:, None] * torch.linspace(0, 1, 17)[:16]
        table = angles.cos()
        return x * table[:5], x * table[positions]

    program = check(rotate, torch.randn(5, 16), torch.tensor([0, 99_999, 7, -2, 7]), **CLOSE)
    assert count_largest_temporary(program) <= 5 * 16


def write_slice_of_slice(cache, new, positions):
    cache[1:3][:, 1:, 4:6] = new[:, 1:]


def write_one_layer(cache, new, positions):
    cache[2, :, 10:12] = new[0]


def write_positions(cache, new, positions):
    cache[1][:, positions] = new[0]


def write_twice_along_a_middle_axis(cache, new, positions):
    cache.index_copy_(2, positions, new.repeat(2, 1, 1, 1))
    cache.index_add_(2, positions + 1, new.repeat(2, 1, 1, 1))


def write_through_a_flattened_layer(cache, new, positions):
    cache[3].view(-1, 8)[positions + 100] = new[0, 0]


def write_through_a_transpose(cache, new, positions):
    cache.transpose(1, 2)[0, 7:9] = new[0].transpose(0, 1)


@pytest.mark.parametrize(
    "write",
    [
        write_slice_of_slice,
        write_one_layer,
        write_positions,
        write_twice_along_a_middle_axis,
        write_through_a_flattened_layer,
        write_through_a_transpose,
    ],
)
def test_a_cache_is_written_in_place(write):
    def step(cache, new, positions):
        before = cache[:, :, 4].sum()
        write(cache, new, positions)
        return before, cache[:, :, :12].sum(2)

    new = torch.randn(2, 3, 2, 8)
    program = check(step, torch.randn(4, 3, 500, 8), new, torch.tensor([9, 4]), **CLOSE)
    assert count_largest_temporary(program) <= 2 * new.numel()
    assert lower(program).count(" into ") <= 2


def test_an_index_out_of_range_is_an_error():
    program = Program(lambda ids: F.embedding(ids, argument(torch.randn, 10, 4)), torch.arange(10))
    program.inputs[0] = torch.tensor([0, 1, 2, 3, 4, 5, 6, 10**12, 8, 9])
    done, _ = program.run()
    assert done.returncode == 1
    assert "aten.embedding: dimension 0 has size 10, so index 1000000000000 is out" in done.stderr


def test_a_slice_of_a_symbolic_size_broadcasts_when_it_has_one_element():
    check(lambda x: (x + x[:, 3:4], x * x[2:9:3], x - x[::4]), torch.randn(4, 5), sizes="symbolic")
