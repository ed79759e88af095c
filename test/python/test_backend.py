"""`torch.compile(backend="rushlight")`."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import rushlight


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "0")
    torch.compiler.reset()
    torch.manual_seed(0)


def compile_(model, **options):
    return torch.compile(model, backend="rushlight", fullgraph=True, **options)


def make_model():
    return nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 3))


@torch.no_grad()
def test_sees_every_change_to_a_weight():
    model, x = make_model(), torch.randn(4, 6)
    fast = compile_(model)
    assert_close(fast(x), model(x))
    model[0].weight.data.mul_(-2)
    model[3].weight.data = torch.randn(3, 16)
    model[3].bias.detach().numpy()[0] = 7
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(dynamic):
    model = make_model()
    twin = copy.deepcopy(model)
    fast = compile_(twin, dynamic=dynamic)
    for shape in [(2, 5, 6), (4, 7, 6)] if dynamic else [(2, 5, 6)]:
        x = torch.randn(shape, requires_grad=True)
        ours = torch.autograd.grad(fast(x).square().mean(), [x, *twin.parameters()])
        assert_close(ours, torch.autograd.grad(model(x).square().mean(), [x, *model.parameters()]))


def test_dropout_follows_the_seed_and_its_gradient_the_mask():
    fast = compile_(lambda x: F.dropout(x, 0.25) + 0)
    x = torch.ones(20_000, requires_grad=True)
    first, second = fast(x), fast(x)
    torch.manual_seed(0)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)
    assert_close(first.unique(), torch.tensor([0, 1 / 0.75]))
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_written_inputs():
    def function(x, y):
        x[1:].add_(y[1:])
        return x * y

    for make in [
        lambda: torch.ones(3, 4),
        lambda: torch.ones(4, 3).T,
        lambda: torch.ones(3, 8)[:, ::2],
    ]:
        ours, theirs, y = make(), make(), torch.randn(3, 4)
        assert_close(compile_(function)(ours, y), function(theirs, y))
        assert_close(ours, theirs)


def test_inputs_that_are_views_of_one_tensor():
    def function(a, b):
        a.mul_(2)
        return a + b

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    assert_close(compile_(function)(ours[:4], ours[2:]), function(theirs[:4], theirs[2:]))
    assert_close(ours, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_keep_their_strides_and_aliases(dynamic):
    def function(x):
        y = x.T.exp()
        return x[1:, ::2], y, y[x.shape[0] // 2 :].T, *y.unbind(0)[:1], (x + 1).T

    x = torch.randn(5, 4)
    results = compile_(function, dynamic=dynamic)(x)
    assert_close(results, function(x), check_stride=True)
    storages = [each.untyped_storage().data_ptr() for each in (x, *results)]
    assert storages[0] == storages[1] != storages[2] == storages[3] == storages[4] != storages[5]


def test_numbers_that_change_from_call_to_call():
    def function(x, count, scale):
        return x[:count] * scale + count

    fast = compile_(function)
    for size, count, scale in [(5, 2, 0.5), (6, 3, 1.5), (9, 7, -2.0)]:
        x = torch.randn(size)
        assert_close(fast(x, count, scale), function(x, count, scale))


def test_undefined_ops_use_pytorch_decompositions():
    def function(x):
        return x.abs() + F.multi_margin_loss(x, labels)

    x, labels = torch.randn(2, 4), torch.tensor([3, 0])
    assert not rushlight._compiler.is_op_defined("aten.multi_margin_loss")
    assert_close(compile_(function)(x), function(x))


@pytest.mark.parametrize("dynamic", [None, True])
@torch.no_grad()
def test_a_view_of_a_written_input_is_a_view_of_the_input(dynamic):
    def append(history, row, length):
        history[..., length] = row
        return history[1:, :, : length + 1], history.transpose(0, 2)[length]

    fast, ours, theirs = compile_(append, dynamic=dynamic), *torch.zeros(2, 3, 2, 7)
    for length in range(1, 5):
        row = torch.randn(3, 2)
        results, expected = fast(ours, row, length), append(theirs, row, length)
        assert_close(results, expected, check_stride=True)
        assert results[0].data_ptr() == ours[1:].data_ptr()


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_temporaries_keep_their_strides(dynamic, needs_gradient):
    def function(x):
        image = x.T.sin()[:, None].clone()
        return x.exp()[::2, -1], x.amax(1)[:, None].expand(-1, 3), x.cos().unfold(1, 2, 1), image

    x = torch.randn(6, 5, requires_grad=needs_gradient)
    assert_close(compile_(function, dynamic=dynamic)(x), function(x), check_stride=True)


def test_results_can_be_resized():
    result = compile_(lambda x: x + 1)(torch.ones(3))
    assert result.resize_(1000)[:3].tolist() == [2, 2, 2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_slice_is_written_where_it_lies(dynamic, monkeypatch):
    def write(rows, row, where):
        rows.index_copy_(1, where, row)
        return rows.sum(1)

    monkeypatch.delattr("rushlight._torch.windows.Window.open_copy")
    fast, (ours, theirs) = compile_(write, dynamic=dynamic), torch.zeros(2, 3, 20, 4)
    for start in [0, 9, 15]:
        row, where = torch.randn(3, 1, 4), torch.tensor([start % 4])
        pieces = (whole[:, start : start + 5] for whole in (ours, theirs))
        assert_close(fast(next(pieces), row, where), write(next(pieces), row, where))
        assert_close(ours, theirs)


def test_written_inputs_may_be_interleaved():
    def swap(even, odd):
        kept = even.clone()
        even.copy_(odd)
        odd.copy_(kept * 2)

    ours, theirs = torch.arange(12.0), torch.arange(12.0)
    compile_(swap)(ours[::2], ours[1::2])
    swap(theirs[::2], theirs[1::2])
    assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_default_dtype(dtype):
    def function(counts):
        thirds = torch.arange(0, 1, 1 / 3) + torch.full([3], 0.1)
        return counts / 3, counts.sqrt(), counts * 0.1, counts > 2**24 + 0.5, thirds

    counts = torch.tensor([1, 7, 2**24 + 1])
    torch.set_default_dtype(dtype)
    try:
        for fast in [compile_(function), rushlight.compile(function, (counts,))]:
            assert_close(fast(counts), function(counts), rtol=1e-15, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_complex_numbers_and_conjugates():
    def function(z, angle):
        turned = (z * (2 - 1j) + 0.5j) * torch.exp(1j * angle)
        return turned.conj() * z, z.mH.imag + 1, torch.full([2], 3j), z == 1j, turned.conj()

    z, angle = torch.randn(3, 3, dtype=torch.cfloat), torch.randn(3)
    for fast in [compile_(function), rushlight.compile(function, (z, angle))]:
        for each in [z, z.conj()]:
            assert_close(fast(each, angle), function(each, angle))


def test_arithmetic_on_sizes():
    def function(x):
        n = x.shape[0]
        return (
            x[: round(n / 4)] * 2 ** (n % 5),
            x * round(n / 7, 1),
            x + (n << 2),
            torch.arange(n / 4),
        )

    fast = compile_(function, dynamic=True)
    for x in [torch.arange(10), torch.arange(23)]:
        assert_close(fast(x), function(x))


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda *args, **kwargs: torch.optim.SGD(*args, momentum=0.5, nesterov=True, **kwargs),
        lambda *args, **kwargs: torch.optim.Adam(*args, amsgrad=True, weight_decay=0.1, **kwargs),
        torch.optim.RMSprop,
    ],
)
def test_optimiser_steps(make, foreach):
    def train(wrap):
        weights = [nn.Parameter(torch.linspace(-1, 2, size)) for size in (3, 5)]
        step = wrap(make(weights, lr=0.05, foreach=foreach).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = weight.detach().cos()
            step()
        return weights

    options = {"backend": "rushlight", "options": {"fallback": False}}
    assert_close(train(lambda step: torch.compile(step, **options)), train(lambda step: step))


def test_checkpointing_draws_the_same_mask_again():
    def block(x):
        return F.dropout(F.dropout(x.exp(), 0.3), 0.3)

    fast = compile_(lambda x: F.dropout(checkpoint(block, x, use_reentrant=False), 0.3))
    x = torch.zeros(20_000, requires_grad=True)
    first, second = fast(x), fast(x)
    assert abs((first != 0).float().mean() - 0.7**3) < 0.02 and not torch.equal(first, second)
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_fused_paths_of_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(
        8, 2, 12, activation="gelu", batch_first=True, norm_first=norm_first
    ).eval()
    x, later = torch.randn(2, 4, 8), torch.ones(4, 4, dtype=torch.bool).triu(1)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])

    def function(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding, average_attn_weights=False)
        return layer(x), layer(x, later), layer(x, later, padding), attended

    assert_close(compile_(function)(x), function(x))


@pytest.mark.parametrize("dim", [0, 2])
def test_the_gradient_of_weight_norm(dim):
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 4), dim=dim)
    x, weights = torch.randn(1, 2, 6), list(layer.parameters())
    ours, theirs = (f(x).square().sum() for f in (compile_(layer), layer))
    assert_close(torch.autograd.grad(ours, weights), torch.autograd.grad(theirs, weights))


def test_a_nested_region_and_a_complex_factor_have_gradients():
    @torch.compiler.nested_compile_region
    def block(x):
        return (torch.complex(x, x * x) * (2 + 1j)).abs()

    x = torch.randn(4, requires_grad=True)
    ours, theirs = compile_(lambda x: block(block(x)))(x), block(block(x))
    assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


def test_compiled_autograd():
    x = torch.randn(3, requires_grad=True)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: x.exp().sum().backward(), backend="rushlight")()
    assert_close(x.grad, x.exp())


def test_the_modes_of_inductor_are_taken():
    x = torch.ones(2)
    assert_close(torch.compile(torch.neg, backend="rushlight", mode="max-autotune")(x), -x)
    with pytest.raises(Exception, match="there is no mode 'fastest'"):
        torch.compile(torch.abs, backend="rushlight", mode="fastest")(x)


def test_a_second_process_traces_and_generates_nothing(tmp_path):
    script = (
        "import os, sys, torch\n"
        "fast = torch.compile(lambda x: (x * 3).relu(), backend='rushlight')\n"
        "from rushlight._torch import backend\n"
        "if sys.argv[2:]: del backend.aot_module_simplified\n"
        "import tempfile; tempfile.gettempdir(); os.environ['TMPDIR'] = sys.argv[1]\n"
        "print(fast(torch.tensor([-1.0, 2.0])).tolist())"
    )

    def run(temporary_folder, *more):
        command = [sys.executable, "-c", script, temporary_folder, *more]
        env = os.environ | {"RUSHLIGHT_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    # The linker needs a temporary folder, so without one only cached code can run.
    uncached = run("/nonexistent")
    assert uncached.returncode == 1 and "/nonexistent" in uncached.stderr, uncached.stderr
    for done in (run(tmp_path), run("/nonexistent", "without AOTAutograd")):
        assert done.stdout == "[0.0, 6.0]\n", done.stderr
