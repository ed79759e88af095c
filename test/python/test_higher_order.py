"""`scan`, `associative_scan`, `map`, `flex_attention` and recurrent layers."""

import types

import pytest
import torch
from kernel_listing import count_largest_temporary, get_forms, lower
from torch import nn
from torch._dynamo.utils import counters
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows
from torch.export import Dim
from torch.nn.attention import flex_attention as flex
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:flex_attention called")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "0")
    torch.compiler.reset()
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def export(function, *args, **options):
    return types.SimpleNamespace(text=rushlight.export(function, args, **options))


def assert_agree(ours, theirs):
    assert_close(pytree.tree_leaves(ours), pytree.tree_leaves(theirs), rtol=1e-4, atol=1e-4)


def differentiate(function, args, weights=()):
    """The results, and the gradients of a loss that has a different slope for each element."""
    results = pytree.tree_leaves(function(*args))
    loss = sum(result[result.isfinite()].sin().sum() for result in results)
    wanted = [each for each in [*args, *weights] if each.requires_grad]
    return [*results, *torch.autograd.grad(loss, wanted)]


def run_state(x, w):
    def step(state, row):
        state = torch.tanh(state @ w + row)
        return state, (state * 2, state.sum(-1))

    return scan(step, torch.zeros(3, 4), x, reverse=True)


def run_state_eagerly(x, w):
    states = [torch.zeros(3, 4)]
    for row in x.flip(0):
        states.append(torch.tanh(states[-1] @ w + row))
    stack = torch.stack(states[:0:-1])
    return states[-1], stack * 2, stack.sum(-1)


def decay(x, w):
    def combine(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    return associative_scan(combine, (torch.sigmoid(x @ w), x), 0)


def decay_eagerly(x, w):
    factors, totals = torch.sigmoid(x @ w), [x[0]]
    for factor, row in zip(factors[1:], x[1:], strict=True):
        totals.append(totals[-1] * factor + row)
    return factors.cumprod(0), torch.stack(totals)


LOOPS = {
    "scan": (run_state, run_state_eagerly),
    "associative_scan": (decay, decay_eagerly),
    "map": (
        lambda x, w: map_rows(lambda row, w: (row @ w).softmax(0), x, w),
        lambda x, w: (x @ w).softmax(1),
    ),
}


def make_sequence(length, **options):
    return torch.randn(length, 3, 4, **options), torch.randn(4, 4).div(3).requires_grad_(
        bool(options)
    )


@pytest.mark.parametrize("name", LOOPS)
def test_a_file_takes_any_length(name, tmp_path):
    function, reference = LOOPS[name]
    shapes = [{0: Dim("length")}, None]
    exported = torch.export.export(Function(function), make_sequence(5), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    program = rushlight.load(tmp_path / "model.pt2")
    for length in [*range(1, 19), 64, 101]:
        args = make_sequence(length)
        assert_agree(program(*args), reference(*args))


@pytest.mark.parametrize(
    "name", [name if name == "scan" else pytest.param(name, marks=slow) for name in LOOPS]
)
def test_a_known_length_is_not_unrolled(name):
    short, long = (export(LOOPS[name][0], *make_sequence(length)) for length in (8, 500))
    assert "core.loop" in lower(short)
    assert get_forms(short) == get_forms(long)


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=slow), True])
@pytest.mark.parametrize(
    "name", [name if name == "map" else pytest.param(name, marks=slow) for name in LOOPS]
)
def test_gradients_of_loops(name, dynamic):
    function, reference = LOOPS[name]
    fast = torch.compile(function, backend="rushlight", fullgraph=True)
    counters.clear()
    for length in [6, 11] if dynamic else [6]:
        args = make_sequence(length, requires_grad=True)
        if dynamic:
            torch._dynamo.mark_dynamic(args[0], 0)
        assert_agree(differentiate(fast, args), differentiate(reference, args))
    assert counters["stats"]["unique_graphs"] == 1


def test_an_associative_scan_of_tensors_of_different_ranks():
    def run(factors, x):
        def combine(a, b):
            return a[0] * b[0], a[1] * b[0] + b[1]

        return associative_scan(combine, (factors, x), 0)

    factors, x = torch.rand(4), torch.randn(4, 4)
    totals = [x[0]]
    for factor, row in zip(factors[1:], x[1:], strict=True):
        totals.append(totals[-1] * factor + row)
    expected = factors.cumprod(0), torch.stack(totals)
    assert_agree(rushlight.compile(run, (factors, x))(factors, x), expected)


def attend(q, k, v, table, slopes, documents):
    """Grouped heads, with a window within each document. The first query sees no key."""

    def change(score, b, h, i, j):
        return (score / 5).tanh() * 5 + table[h, i - j] - slopes[h] * (i - j).abs()

    def is_seen(b, h, i, j):
        return (j < i) & (i - j < 100) & (documents[b, i] == documents[b, j])

    blocks = torch.ones(1, 1, 1, dtype=torch.int32), torch.zeros(1, 1, 1, 1, dtype=torch.int32)
    mask = flex.BlockMask.from_kv_blocks(
        *blocks, BLOCK_SIZE=1 << 30, mask_mod=is_seen, seq_lengths=(q.shape[2], k.shape[2])
    )
    output, extras = flex.flex_attention(
        q, k, v, change, mask, enable_gqa=True, return_aux=flex.AuxRequest(lse=True)
    )
    return output, extras.lse


def attend_eagerly(q, k, v, table, slopes, documents):
    k, v = (each.repeat_interleave(2, 1) for each in (k, v))
    distances = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
    scores = (q @ k.mT / 4 / 5).tanh() * 5 + table[:, distances]
    scores = scores - slopes[:, None, None] * distances.abs()
    is_own = documents[:, None, :, None] == documents[:, None, None]
    is_seen = (distances > 0) & (distances < 100) & is_own
    has_keys = is_seen.any(-1, keepdim=True)
    scores = scores.where(is_seen, -torch.inf).where(has_keys, 0)
    log_sum = scores.logsumexp(-1, keepdim=True).where(has_keys, -torch.inf)
    return scores.softmax(-1) @ v * has_keys, log_sum.squeeze(-1)


def make_heads(length, **options):
    sizes = [(2, 4, length, 16), (2, 2, length, 16), (2, 2, length, 8), (4, 1024), (4,)]
    documents = torch.randint(3, (2, length)).sort().values
    return *(torch.rand(each, **options) for each in sizes), documents


@pytest.mark.parametrize("length", [512, pytest.param(4096, marks=slow)])
def test_flex_attention_is_one_kernel(length):
    args = make_heads(length)
    exported = export(attend, *args)
    assert get_forms(exported).count("attention") == 1
    assert "matmul" not in get_forms(exported)
    assert count_largest_temporary(exported) <= args[0].numel()


def test_flex_attention_of_any_length():
    length = Dim("length", max=4096)
    shapes = [{2: length}] * 3 + [None, None, {1: length}]
    program = rushlight.compile(attend, make_heads(9), dynamic_shapes=shapes)
    for args in map(make_heads, [3, 300]):
        assert_agree(program(*args), attend_eagerly(*args))
    # The mask hides these scores, but eager PyTorch looks them up too.
    with pytest.raises(rushlight.Error, match=r"size 1024, so index .* is out of range"):
        program(*make_heads(1030))


@slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_of_flex_attention(dynamic, monkeypatch):
    # PyTorch refuses gradients on a CPU for the sake of its own compiler.
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)
    fast = torch.compile(attend, backend="rushlight", fullgraph=True, dynamic=dynamic)
    args = make_heads(21, requires_grad=True)
    assert_agree(differentiate(fast, args), differentiate(attend_eagerly, args))


def attend_in_blocks(q, k, v):
    def is_seen(b, h, i, j):
        return i // 8 >= j // 8

    def change(score, b, h, i, j):
        return score - (i - j).abs() * torch.exp2(-h - b)

    mask = flex.create_block_mask(is_seen, None, None, 20, 20, "cpu")
    output, extras = flex.flex_attention(
        q, k, v, change, mask, enable_gqa=True, return_aux=flex.AuxRequest(lse=True)
    )
    return output, extras.lse


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_flex_attention_under_torch_compile(dtype):
    args = [each.to(dtype).mT.contiguous().mT for each in make_heads(20)[:3]]
    ours = torch.compile(attend_in_blocks, backend="rushlight", fullgraph=True)(*args)
    assert_close(ours, attend_in_blocks(*args), check_stride=True)


FROM_TORCH_MLIR = """
!Q = !torch.vtensor<[1,4,?,8],f32>
!K = !torch.vtensor<[1,2,?,8],f32>
!Row = !torch.vtensor<[1,4,?],f32>
!F = !torch.vtensor<[],f32>
!I = !torch.vtensor<[],si32>
!B = !torch.vtensor<[],i1>
func.func private @score(%s: !F, %b: !I, %h: !I, %i: !I, %j: !I) -> !F {
  %one = torch.constant.int 1
  %table = torch.vtensor.literal(dense<[1.0, 2.0, 0.5, 3.0]> : tensor<4xf32>)
      : !torch.vtensor<[4],f32>
  %list = torch.prim.ListConstruct %h : (!I) -> !torch.list<optional<vtensor>>
  %slope = torch.aten.index.Tensor %table, %list
      : !torch.vtensor<[4],f32>, !torch.list<optional<vtensor>> -> !F
  %distance = torch.aten.sub.Tensor %j, %i, %one : !I, !I, !torch.int -> !I
  %bias = torch.aten.mul.Tensor %slope, %distance : !F, !I -> !F
  %none = torch.constant.none
  %same = torch.aten.sum %bias, %none : !F, !torch.none -> !F
  %sum = torch.aten.add.Tensor %s, %same, %one : !F, !F, !torch.int -> !F
  return %sum : !F
}
func.func private @mask(%b: !I, %h: !I, %i: !I, %j: !I) -> !B {
  %seen = torch.aten.ge.Tensor %i, %j : !I, !I -> !B
  return %seen : !B
}
func.func @main(%q: !Q, %k: !K, %v: !K) -> (!Q, !Row, !Row) {
  %none = torch.constant.none
  %true = torch.constant.bool true
  %out, %lse, %max = torch.hop_flex_attention %q, %k, %v, %none, %true, %true
      {mask_mod_fn = @mask, score_mod_fn = @score}
      : !Q, !K, !K, !torch.none, !torch.bool, !torch.bool -> !Q, !Row, !Row
  return %out, %lse, %max : !Q, !Row, !Row
}
"""


def load_text(text, folder):
    (folder / "model.mlir").write_text(text)
    return rushlight.load(folder / "model.mlir")


def test_flex_attention_as_torch_mlir_writes_it(tmp_path):
    q, (k, v) = torch.randn(1, 4, 19, 8), torch.randn(2, 1, 2, 19, 8)
    distances = torch.arange(19) - torch.arange(19)[:, None]
    scores = q @ k.repeat_interleave(2, 1).mT / 8**0.5
    scores = scores + torch.tensor([1, 2, 0.5, 3])[:, None, None] * distances
    scores = scores.where(distances <= 0, -torch.inf)
    in_base_2 = [each / torch.tensor(2).log() for each in (scores.logsumexp(3), scores.amax(3))]
    expected = scores.softmax(3) @ v.repeat_interleave(2, 1), *in_base_2
    assert_agree(load_text(FROM_TORCH_MLIR, tmp_path)(q, k, v), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%j: !I) -> !F", "%j: !I, %more: !F) -> !F", "'score' captures tensors"),
        ("= @mask", "= @other", "there is no function 'other'"),
        (
            "%same = torch.aten.sum %bias, %none : !F, !torch.none -> !F",
            "%row = torch.aten.mul.Tensor %table, %s : !torch.vtensor<[4],f32>, !F -> !F\n"
            "%same = torch.aten.sum %row, %none : !F, !torch.none -> !F",
            "'score' must only use elementwise ops",
        ),
    ],
)
def test_functions_that_flex_attention_refuses(old, new, message, tmp_path):
    with pytest.raises(rushlight.Error, match=message):
        load_text(FROM_TORCH_MLIR.replace(old, new), tmp_path)(*torch.ones(3, 1, 2, 2, 8))


LAYERS = {
    "lstm": lambda: nn.LSTM(4, 5, 2, bidirectional=True, batch_first=True, proj_size=3),
    "plain_lstm": lambda: nn.LSTM(4, 5, bias=False, batch_first=True),
    "gru": lambda: nn.GRU(4, 5, batch_first=True),
    "deep_gru": lambda: nn.GRU(4, 5, 2, bias=False, bidirectional=True, batch_first=True),
    "tanh": lambda: nn.RNN(4, 5, 2, batch_first=True),
    "relu": lambda: nn.RNN(4, 5, nonlinearity="relu", bidirectional=True, batch_first=True),
}


def each_layer(default):
    names = [name if name == default else pytest.param(name, marks=slow) for name in LAYERS]
    return pytest.mark.parametrize("name", names)


@pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attributes")
@each_layer("lstm")
@torch.no_grad()
def test_recurrent_layers_of_any_length(name):
    layer, shapes = LAYERS[name](), [{0: Dim("batch"), 1: Dim("length")}]
    program = rushlight.compile(layer, torch.randn(2, 6, 4), dynamic_shapes=shapes)
    for x in (torch.randn(1, 1, 4), torch.randn(3, 200, 4)):
        assert_agree(program(x), layer(x))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=slow), True])
@each_layer("gru")
@torch._dynamo.config.patch(allow_rnn=True)
def test_gradients_of_recurrent_layers(name, dynamic):
    layer = LAYERS[name]()
    fast = torch.compile(layer, backend="rushlight", fullgraph=True)
    counters.clear()
    for length in [6, 41] if dynamic else [3]:
        x = torch.randn(2, length, 4, requires_grad=True)
        if dynamic:
            torch._dynamo.mark_dynamic(x, 1)
        assert_agree(*(differentiate(each, [x], layer.parameters()) for each in (fast, layer)))
    assert counters["stats"]["unique_graphs"] == 1
