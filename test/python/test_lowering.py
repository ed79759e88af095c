"""The backend contract and the Linalg of many programs give what eager PyTorch gives."""

import zlib

import peers
import pytest
import random_programs
import test_control_flow as control
import torch
import torch.nn.functional as F
from harness import Program, op
from scripted import Script
from test_ops import CASES
from torch.utils._pytree import tree_leaves


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sample(names, one_in):
    """Compiling is the cost, so all but a slice are `slow`."""
    for name in names:
        is_quick = zlib.crc32(str(name).encode()) % one_in == 0
        yield pytest.param(name, marks=[] if is_quick else pytest.mark.slow)


def check_contract(program, *legal_ops, **tolerances):
    flags = [f"--backend-legal-ops={','.join(legal_ops)}"] if legal_ops else []
    text = peers.export(program, "torch", *flags)
    peers.check_contract(text, [*legal_ops, *(f"torch.{name}" for name in legal_ops)])
    assert not program.list_faults(peers.with_text(program, text).run_here(), **tolerances)
    return text


def check_linalg(program, in_iree=False, **tolerances):
    text = peers.export(program, "linalg")
    peers.pipe(text, peers.MLIR_OPT, "-o", "/dev/null")
    if in_iree or peers.can_run_here(text):
        assert not peers.list_linalg_faults(program, text, in_iree, **tolerances)
    return text


def test_the_check_of_the_contract_can_fail():
    text = """func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor {
      %0 = torch.aten.neg %x : !torch.vtensor<[2],f32> -> !torch.vtensor
      return %0 : !torch.vtensor
    }"""
    with pytest.raises(AssertionError, match="backend contract"):
        peers.check_contract(text)


@pytest.mark.parametrize("name", list(sample(CASES, 24)))
def test_ops(name):
    function, sizes, tolerances = CASES[name]
    program = Program(function, sizes=sizes)
    check_contract(program, **tolerances)
    check_linalg(program, **tolerances)


@pytest.mark.parametrize("name", list(sample(CASES, 48)))
def test_ops_that_stay_whole(name):
    function, sizes, tolerances = CASES[name]
    program = Program(function, sizes=sizes)
    text = peers.pipe(program.text, peers.OPTIMIZER, f"{peers.TO_CONTRACT}=decompose-complex-ops=0")
    assert not program.list_faults(peers.with_text(program, text).run_here(), **tolerances)


@pytest.mark.parametrize("number", list(sample(range(60), 12)))
def test_random_programs(number):
    made = random_programs.Generator(number)
    program = random_programs.record(made.lines, made.results, made.sizes)
    check_contract(program, rtol=1e-4, atol=2e-3)
    check_linalg(program, rtol=1e-4, atol=2e-3)


def script(function, *inputs, dynamic=0):
    program = Script(function, *inputs, dynamic=dynamic)
    live = [each.clone() if torch.is_tensor(each) else each for each in inputs]
    program.results = tree_leaves(function(*live))
    program.live_inputs = [
        torch.as_tensor(each, dtype=given.dtype)
        for each, given in zip(live, program.inputs, strict=True)
    ]
    return program


FLOWS = {function.__name__: function for function in control.FUNCTIONS}


@pytest.mark.parametrize("name", list(sample(FLOWS, 4)))
def test_control_flow(name):
    for x in (control.POSITIVE, control.NEGATIVE, control.EMPTY):
        program = script(FLOWS[name], x, dynamic=1)
        text = peers.export(program, "torch")
        peers.with_text(program, text).compare()
    peers.check_contract(text)
    peers.pipe(peers.export(program, "linalg"), peers.MLIR_OPT)


def halves_until_small(x: torch.Tensor, limit: int):
    steps = 0
    while bool(x.abs().max() > 1) and steps < limit:
        x = x[1:] / 2 if steps % 2 == 0 else x - 1
        steps += 1
    return x, steps


def test_iree_runs_branches_and_loops():
    check_linalg(script(halves_until_small, torch.arange(24.0).view(8, 3), 9, dynamic=1), True)


def scatters_and_sorts(x, rows, counts):
    values, order = x.round().sort(dim=1, descending=True, stable=True)
    repeated = torch.zeros(4, 7).index_add(0, rows, x), x.scatter_reduce(1, order % 3, x, "amax")
    x[rows[1:3]] = 0.5
    return (
        values,
        order,
        *repeated,
        x.cumsum(1),
        x.flip(1),
        counts.div(counts - 3, rounding_mode="floor"),
    )


@pytest.mark.parametrize("sizes", ["static", pytest.param("symbolic", marks=pytest.mark.slow)])
def test_iree_runs_what_needs_loops(sizes):
    inputs = torch.randn(5, 7), torch.tensor([3, 0, 3, 1, 3]), torch.tensor([-7, 2, 9])
    assert "scf.while" in check_linalg(Program(scatters_and_sorts, *inputs, sizes=sizes), True)


def test_iree_runs_complex_numbers_and_bytes():
    def function(x, pixels):
        turned = torch.view_as_complex(x) * torch.view_as_complex(x.flip(0))
        return (
            torch.view_as_real(turned),
            x.view(torch.int16),
            pixels.view(torch.int32),
            pixels.amax(0).float(),
        )

    pixels = torch.randint(256, (3, 8), dtype=torch.uint8)
    check_linalg(Program(function, torch.randn(5, 2), pixels), in_iree=True)


def test_convolutions_and_pools_keep_their_names():
    weights = [torch.randn(size) for size in [(6, 3, 3, 3), (6,), (6, 1, 3, 3), (4, 3, 1, 2)]]

    def network(x):
        x = F.conv2d(x, weights[0], weights[1], stride=2, padding=1).relu()
        x = F.max_pool2d(
            F.conv2d(x, weights[2], groups=6, padding=2, dilation=2), 3, 2, ceil_mode=True
        )
        return F.conv2d(x, weights[3], groups=2).flatten(2) @ x[0, :2, 0, :2].repeat(3, 1)

    program = Program(network, torch.randn(2, 3, 12, 12))
    tolerances = {"rtol": 1e-4, "atol": 1e-2}
    contract = check_contract(program, **tolerances)
    assert contract.count("torch.aten.convolution ") == 3 and "torch.aten.max_pool2d " in contract
    peers.pipe(contract, peers.TORCH_MLIR, peers.TO_LINALG)
    check_linalg(program, **tolerances)
    linalg = check_linalg(program, in_iree=True, **tolerances)
    for name in [
        "conv_2d_nchw_fchw",
        "depthwise_conv_2d_nchw_chw",
        "conv_2d_ngchw_gfchw",
        "pooling_nchw_max",
        "matmul",
    ]:
        assert f"linalg.{name} " in linalg


def test_torch_mlir_lowers_sorts_and_slices_of_constants():
    table = torch.arange(10).view(2, 5)

    def function(x):
        ties = x.round()
        return x.topk(2, dim=0), ties.sort(stable=True, descending=True), x.argsort(), table[:, ::3]

    contract = check_contract(Program(function, torch.randn(5, 7)))
    peers.pipe(contract, peers.TORCH_MLIR, peers.TO_LINALG)


def test_writes_reach_through_views_that_stay_whole():
    def function(x):
        flat = op("flatten.using_ints", x.sin(), 0, 1)
        first, second = flat.split(4)
        second.add_(flat[:2])
        return first * 2, flat, x[1:].as_strided([2, 2], [1, 3]) + 1, x.mul_(2)

    names = ["aten.flatten.using_ints", "aten.split.Tensor", "aten.add.Tensor", "aten.as_strided"]
    text = check_contract(Program(function, torch.randn(2, 3, 4)), *names)
    assert [name for name in names if f'"torch.{name}"' not in text] == []
