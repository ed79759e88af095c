"""The backend contract and the Linalg of many programs give what eager PyTorch gives."""

import zlib

import peers
import pytest
import random_programs
import test_control_flow as control
import test_random_control_flow as random_control
import torch
import torch.nn.functional as F
from harness import Program, load_together, op
from kernel_listing import lower
from scripted import Script
from test_ops import CASES
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import rushlight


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
    assert not peers.list_linalg_faults(program, text, **tolerances)
    if in_iree:
        assert not peers.list_linalg_faults(program, text, in_iree=True, **tolerances)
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


def script(function, *inputs, **options):
    program = Script(function, *inputs, **options)
    live = [each.clone() if torch.is_tensor(each) else each for each in inputs]
    program.results = tree_leaves(function(*live))
    program.live_inputs = [
        torch.as_tensor(each, dtype=given.dtype)
        for each, given in zip(live, program.inputs, strict=True)
    ]
    return program


def check_calls(calls, **tolerances):
    """The calls are of one program, so each export is compiled only once."""
    contract, linalg = (peers.export(calls[0], dialect) for dialect in ("torch", "linalg"))
    peers.check_contract(contract)
    peers.pipe(linalg, peers.MLIR_OPT, "-o", "/dev/null")
    (in_contract,), (in_linalg,) = (
        load_together([peers.with_text(calls[0], text)]) for text in (contract, linalg)
    )
    for call in calls:
        assert not call.list_faults(call.run_here(function=in_contract), **tolerances)
        assert not peers.list_linalg_faults(call, linalg, function=in_linalg, **tolerances)


FLOWS = {function.__name__: function for function in control.FUNCTIONS}


@pytest.mark.parametrize("name", list(sample(FLOWS, 4)))
def test_control_flow(name):
    inputs = control.POSITIVE, control.NEGATIVE, control.EMPTY
    check_calls([script(FLOWS[name], x, dynamic=1) for x in inputs])


@pytest.mark.parametrize("number", list(sample(range(20), 12)))
def test_random_control_flow(number):
    function, scripted, calls = random_control.make_calls(number)
    check_calls([script(function, *call, scripted=scripted) for call in calls], rtol=0, atol=0)


@pytest.mark.slow
def test_ints_stay_exact():
    check_calls([script(control.collatz, 27)])
    large = torch.tensor([2**63 - 2, 2**63 - 5, 2**63 - 3])
    check_calls([script(control.least_of, large, dynamic=1)])


def load_linalg(tmp_path, text, *weights, **flags):
    (tmp_path / "linalg.mlir").write_text(text)
    return rushlight.load(tmp_path / "linalg.mlir", *weights, **flags)


class Counts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peaks", torch.tensor([200, 3, 90], dtype=torch.uint8))
        self.register_buffer("turn", torch.tensor([1 + 2j, -1j]))

    def forward(self, x):
        self.peaks.copy_(torch.maximum(self.peaks, x.to(torch.uint8)))
        self.turn.mul_(self.turn.flip(0))
        return self.peaks + x, self.turn * x[0]


@pytest.mark.parametrize("weights", ["inline", "external"])
def test_state_lasts_from_call_to_call(tmp_path, weights):
    model = Counts()
    text = rushlight.export(
        model, (torch.ones(3),), output_type="linalg-on-tensors", weights=weights
    )
    assert "ml_program.global_store" in text
    program = load_linalg(tmp_path, text, Counts().state_dict() if weights == "external" else None)
    for x in torch.tensor([[1.0, 130, 5], [250, 4, 100], [2, 2, 2]]):
        assert_close(tuple(program(x)), model(x))


def test_a_seed_gives_the_numbers_of_the_source(tmp_path):
    program = Program(lambda x: x + torch.rand(5), torch.zeros(5))
    texts = program.text, peers.export(program, "linalg")
    source, linalg = (load_linalg(tmp_path, text, seed=7) for text in texts)
    draws = [[each(torch.zeros(5)).tolist() for _ in range(2)] for each in (source, linalg)]
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def test_a_program_that_seeds_itself_keeps_its_state(tmp_path):
    program = Program(lambda: torch.rand(5))
    program.text += """func.func @seed(%n: !torch.int) {
      torch.operator "torch.aten.manual_seed"(%n) : (!torch.int) -> ()
      return
    }"""
    draws = []
    for text in program.text, peers.export(program, "linalg"):
        loaded = load_linalg(tmp_path, text, function=["main", "seed"])
        loaded["seed"](11)
        draws.append([loaded["main"]().tolist() for _ in range(2)])
    assert draws[0] == draws[1]


def test_scatters_are_read_back_without_a_loop():
    def function(x, rows, pixels):
        places = rows[:, None].expand(5, 7)
        return (
            x.index_add(0, rows, x),
            x.index_copy(0, rows, x.flip(0))[:2],
            pixels.scatter_reduce(0, places, pixels.flip(1), "amax"),
        )

    pixels = torch.randint(256, (5, 7), dtype=torch.uint8)
    program = Program(function, torch.randn(5, 7), torch.tensor([3, 0, 3, 1, 3]), pixels)
    text = check_linalg(program)
    assert text.count("scf.for") == 3
    assert "core.loop" not in lower(peers.with_text(program, text))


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
