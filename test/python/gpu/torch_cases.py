"""`torch.compile` and programs on real CUDA tensors, against eager PyTorch on the CPU.

test_gpu_torch.py runs these on the simulator, and scripts/gpu-check on a GPU. They launch none of
PyTorch's own kernels but those that torch_kernels.py stands in for.
"""

import contextlib
import copy
import functools
import tempfile
import warnings
from unittest import mock

import torch
import torch.nn.functional as F
import torch_kernels
from hardware.supervisor import NotRunError
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

import rushlight
from rushlight._torch import backend

CASES = {}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
ROUGH = {"rtol": 5e-2, "atol": 5e-2}


def case(function):
    def run():
        torch._dynamo.reset()
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("error", rushlight.FallbackWarning)
            function()

    CASES[function.__name__] = run
    return function


@contextlib.contextmanager
def raises(text):
    try:
        yield
    except rushlight.Error as error:
        message = str(error)
    else:
        message = "nothing was raised"
    assert text in message, message


def to(device, values):
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().to(device, copy=True), values)


def compiled(function, dynamic=None, **options):
    return torch.compile(
        function, backend="rushlight", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_close(actual, expected, **tolerances):
    assert all(each.is_cuda for each in pytree.tree_leaves(actual))
    torch.testing.assert_close(to("cpu", actual), to("cpu", expected), **(tolerances or CLOSE))


def list_ops(call):
    """The names of the ops in each graph that a call runs."""
    return [[op.name for op in graph.ops] for graph in rushlight.inspect(call)]


def compare_gradients(model, *inputs, through="", dynamic=None, **tolerances):
    """Runs a step of training on both devices. The CPU's is in f32, and the GPU's has that op."""
    ours = copy.deepcopy(model).cuda() if isinstance(model, nn.Module) else model
    if isinstance(model, nn.Module):
        model = copy.deepcopy(model).float()
    outcomes = []
    for device, module in [("cpu", model), ("cuda", ours)]:
        given = to(device, list(inputs))
        if device == "cpu":
            given = [each.float() if each.is_floating_point() else each for each in given]
        leaves = [each.requires_grad_() for each in given if each.is_floating_point()]
        leaves += module.parameters() if isinstance(module, nn.Module) else []
        call = functools.partial(compiled(module, dynamic) if device == "cuda" else module, *given)
        result = call()
        seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
        grads = torch.autograd.grad(result, leaves, seed.bfloat16().to(result.dtype).to(device))
        buffers = list(module.buffers()) if isinstance(module, nn.Module) else []
        outcomes.append([result, *grads, *buffers])
    assert_close(outcomes[1], outcomes[0], check_dtype=False, **(tolerances or CLOSE))
    assert not through or any(through in name for name in list_ops(call)[0])


@case
def inference_makes_no_copies():
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.LayerNorm(8)).requires_grad_(False)
    fast = compiled(copy.deepcopy(model).cuda(), dynamic=True)
    for rows in (3, 5):
        x = torch.randn(6, rows).T
        given = x.cuda()
        before, torch_kernels.calls[:] = torch.cuda.memory_allocated(), []
        result = fast(given)
        assert not torch_kernels.calls
        assert torch.cuda.memory_allocated() > before, "PyTorch's allocator holds the result"
        assert_close(result, model(x))
        del result


@case
def training():
    compare_gradients(
        nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.RMSNorm(6)),
        torch.randn(3, 4),
        through="_fused_rms_norm",
    )


@case
def work_is_on_the_current_stream():
    fast, x, stream = compiled(lambda x: x * 2 + 1), torch.randn(300), torch.cuda.Stream()
    fast(x.cuda())
    given = torch.empty(300, device="cuda")
    source = x.cuda()
    with torch.cuda.stream(stream):
        # Only this stream orders the call after the copy, and the download after the call.
        torch_kernels.copy_later(given, source)
        assert_close(fast(given), x * 2 + 1)


@case
def writes_slices_and_strides():
    def update(cache, row, spread):
        cache[:, 1].add_(row)
        return (cache.sum(0) + spread).T

    base, row, spread = torch.randn(3, 6, 4), torch.randn(9), torch.randn(4)
    mine = to("cuda", [base, row, spread])
    results = [
        function(whole[:, 1:5], numbers[1::2], repeated.expand(4, 4))
        for function, (whole, numbers, repeated) in [
            (compiled(update), mine),
            (update, (base, row, spread)),
        ]
    ]
    assert_close([results[0], mine[0]], [results[1], base])
    assert results[0].stride() == results[1].stride()


@case
def both_devices_in_one_graph():
    def step(x, count, rows, device):
        count.add_(1)
        y = (x * count.sqrt()).exp() / (1 - 0.5**count) + torch.arange(4, device=device)
        return y[rows], y.sum(0).cpu() * 2

    x, rows, counts = torch.randn(3, 4), torch.tensor([2, 0]), [torch.tensor(1.0) for _ in "ab"]
    picked, total = compiled(step, fallback=False)(x.cuda(), counts[0], rows, "cuda")
    expected = step(x, counts[1], rows, "cpu")
    assert_close(picked, expected[0])
    torch.testing.assert_close([total, counts[0]], [expected[1], counts[1]], **CLOSE)


@case
def the_cpus_scalars_do_not_cut_a_graph():
    def step(weights, counts):
        for weight, count in zip(weights, counts, strict=True):
            count.add_(1)
            weight.mul_(1 - 0.5**count)

    weights, counts = [torch.randn(n) for n in (2, 3, 4)], [torch.tensor(n * 1.0) for n in range(3)]
    mine, fast = (to("cuda", weights), to("cpu", counts)), compiled(step)
    assert len(list_ops(lambda: fast(*mine))) == 2
    step(weights, counts)
    assert_close(mine[0], weights)
    torch.testing.assert_close(mine[1], counts)


@case
def a_cpu_scalar_is_read_before_it_is_written():
    def step(x, count):
        y = x * count
        count.add_(1)
        return y

    x, count = torch.randn(4), torch.tensor(3.0)
    assert_close(compiled(step)(x.cuda(), count), x * 3)
    assert count == 4


@torch.library.custom_op("gpu_cases::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    return x + x


double.register_fake(torch.empty_like)


@case
def fallback_and_frozen_weights():
    class Model(nn.Linear):
        def forward(self, x):
            return double(super().forward(x)).relu() + double(self.bias)

    model, x = Model(4, 5).requires_grad_(False), torch.randn(3, 4)
    expected = (2 * F.linear(x, model.weight, model.bias)).relu() + 2 * model.bias
    fast = compiled(model.cuda(), freeze=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_close(fast(x.cuda()), expected)
    assert any("gpu_cases.double" in str(each.message) for each in caught)
    for parameter in model.parameters():
        parameter.zero_()
    assert_close(fast(x.cuda()), expected)


@case
def sizes_that_data_decides():
    x = torch.randn(9)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(compiled(lambda x: x[x > 0] * 2)(x.cuda()), x[x > 0] * 2)
    with raises("out of range"):
        compiled(lambda x, index: x[index])(x.cuda(), torch.tensor([1, 9]).cuda())


@case
def seeds_follow_the_gpus_generator():
    draw, x = compiled(torch.rand_like), torch.empty(64, device="cuda")
    torch.cuda.manual_seed(5)
    state = torch.get_rng_state()
    first, second = draw(x).cpu(), draw(x).cpu()
    assert state.equal(torch.get_rng_state()) and not first.equal(second)
    torch.cuda.manual_seed(5)
    assert draw(x).cpu().equal(first)


@case
def checkpointed_dropout():
    def forward(x):
        return checkpoint(lambda y: F.dropout(y, 0.5).sin(), x, use_reentrant=False)

    x = torch.full([64], 0.25).cuda().requires_grad_()
    result = compiled(forward)(x)
    (grad,) = torch.autograd.grad(result, x, torch.ones(64).cuda())
    is_kept = result.cpu() != 0
    assert 10 < is_kept.sum() < 54
    assert_close(grad, is_kept * 2 * torch.tensor(0.5).cos())


@case
def autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1), nn.Linear(8, 4)), torch.randn(3, 8)
    fast = compiled(copy.deepcopy(model).cuda())
    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cuda", dtype), torch.no_grad():
            result = fast(x.cuda())
        assert result.dtype == dtype
        assert_close(result, model(x).to(dtype), **ROUGH)


@case
def tf32_follows_pytorch():
    # TF32 keeps 10 bits of a fraction, so it loses the last term.
    x, y = torch.full([128, 128], 1 + 2**-13).cuda(), torch.eye(128).cuda()
    fast = compiled(lambda x, y: x @ y)
    assert (fast(x, y).cpu() == 1 + 2**-13).all()
    torch.set_float32_matmul_precision("high")
    try:
        assert (fast(x, y).cpu() == 1).all()
        assert (compiled(lambda x, y: x @ y, tf32=False)(x, y).cpu() == 1 + 2**-13).all()
    finally:
        torch.set_float32_matmul_precision("highest")


KERNELS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def attend_by(kernel, **options):
    def attend(q, k, v, *mask):
        with sdpa_kernel(KERNELS[kernel] if q.is_cuda else SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, *mask, **options)

    return attend


@case
def each_kernel_of_attention():
    heads = [torch.randn(1, 5, 2, 8, dtype=torch.float16).transpose(1, 2) for _ in "qkv"]
    for kernel in KERNELS:
        torch._dynamo.reset()
        compare_gradients(
            attend_by(kernel, is_causal=True),
            *heads,
            through=f"{kernel}_attention",
            rtol=1e-2,
            atol=1e-2,
        )
    heads = [each.float() for each in heads]
    compare_gradients(attend_by("efficient"), *heads, torch.randn(1, 1, 5, 5))
    compare_gradients(attend_by("efficient"), *heads, dynamic=True)


@case
def attention_drops_the_same_in_both_passes():
    """With the identity as values, the result shows the weights that were left."""
    q, k, grad = (torch.randn(1, 2, 8, 8, dtype=torch.float16) for _ in range(3))
    inputs = [q, k, torch.eye(8, dtype=torch.float16).repeat(1, 2, 1, 1)]
    for kernel in KERNELS:
        torch._dynamo.reset()
        mine = [each.requires_grad_() for each in to("cuda", inputs)]
        result = compiled(attend_by(kernel, dropout_p=0.5))(*mine)
        is_kept = result.cpu() != 0
        assert 0.3 < is_kept.float().mean() < 0.7
        q, k, v = leaves = [each.float().requires_grad_() for each in inputs]
        expected = ((q @ k.mT / 8**0.5).softmax(-1) * is_kept * 2) @ v
        assert_close(
            [result, *torch.autograd.grad(result, mine, grad.cuda())],
            [expected, *torch.autograd.grad(expected, leaves, grad.float())],
            **{"rtol": 1e-2, "atol": 1e-2, "check_dtype": False},
        )


class Lstm(nn.LSTMCell):
    def forward(self, x, state):
        return torch.cat(super().forward(x, (state, state)))


@case
def lstm_cell():
    compare_gradients(Lstm(3, 4), torch.randn(2, 3), torch.randn(2, 4), through="fused_lstm")


def require_traceable_gru():
    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_thnn_fused_gru_cell", "Meta"):
        raise NotRunError("this PyTorch cannot trace a GRU's cell on a GPU")


@case
def gru_cell():
    require_traceable_gru()
    compare_gradients(nn.GRUCell(3, 4), torch.randn(2, 3), torch.randn(2, 4), through="fused_gru")


@case
def norms_save_what_a_gpu_saves():
    for dtype, is_training in [(torch.float16, True), (torch.float32, False)]:
        torch._dynamo.reset()
        layers = nn.BatchNorm2d(3), nn.LayerNorm(4), nn.LogSigmoid(), nn.GroupNorm(1, 3)
        model = nn.Sequential(*layers, nn.InstanceNorm2d(3)).to(dtype).train(is_training)
        compare_gradients(model, torch.randn(2, 3, 4, 4, dtype=dtype), **ROUGH)


@case
def programs_take_and_give_cuda_tensors():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    program = rushlight.compile(copy.deepcopy(model).cuda(), x.cuda())
    assert_close(program(x.cuda()), model(x))
    with raises("input 0 (input) of 'main' is on cpu, but the program is on cuda:0"):
        program(x)
    result = torch.from_dlpack(program(rushlight.DeviceArray.from_host(x)))
    assert_close(result, model(x))
    with tempfile.TemporaryDirectory() as folder:
        program.save(f"{folder}/cpu.rush", device="cpu")
        on_cpu = rushlight.load(f"{folder}/cpu.rush")
    torch.testing.assert_close(on_cpu(x), model(x))
    with raises("is on cuda:0, but must be in the CPU's memory"):
        on_cpu(x.cuda())


@case
def the_second_gpu():
    if torch.cuda.device_count() < 2:
        raise NotRunError("there is only one GPU")
    x, fast = torch.randn(5), compiled(lambda x, y: (x.sin(), (x.cos().to(y.device) * y).exp()))
    results = fast(x.cuda(0), x.cuda(1))
    assert [each.device.index for each in results] == [0, 1] and torch.cuda.current_device() == 0
    assert_close(results, (x.sin(), (x.cos() * x).exp()))
    with torch.cuda.device(1):
        program = rushlight.compile(lambda x: -x, x, device="cuda")
    assert_close(program(x.cuda(1)), -x)
    with raises("is on cuda:0, but the program is on cuda:1"):
        program(x.cuda(0))


@case
def the_graph_cache_tells_devices_apart():
    def scale(x):
        return (x * torch.tensor([1.0, 2.0], device=x.device)).T

    x, traced = torch.randn(3, 2), []
    for device in ("cuda", "cpu", "cuda"):
        torch._dynamo.reset()
        with mock.patch.object(
            backend, "aot_module_simplified", wraps=backend.aot_module_simplified
        ) as trace:
            result = compiled(scale)(x.to(device))
        assert result.device.type == device and result.cpu().equal(scale(x))
        traced.append(trace.called)
    assert traced == [True, True, False]


@case
def a_step_of_adam():
    """Its counts of steps stay on the CPU."""
    weights = {}
    for device in ("cpu", "cuda"):
        weights[device] = [nn.Parameter(torch.linspace(1, 2, n).to(device)) for n in (3, 4)]
        for weight in weights[device]:
            weight.grad = torch.linspace(-1, 3, len(weight)).to(device)
        step = torch.optim.AdamW(weights[device], lr=0.1).step
        step = torch.compile(step, backend="rushlight") if device == "cuda" else step
        for _ in range(3):
            step()
    assert_close(weights["cuda"], weights["cpu"])


@case
def control_flow():
    def choose(flag, x):
        return torch.cond(flag, torch.sin, torch.cos, [x])

    x, fast = torch.randn(4), compiled(choose)
    assert_close(fast(torch.tensor(True), x.cuda()), x.sin())
    assert_close(fast(torch.tensor(False).cuda(), x.cuda()), x.cos())


@case
def checkpointed_attention():
    def attend(*heads):
        return checkpoint(F.scaled_dot_product_attention, *heads, use_reentrant=False) * 2

    heads = [torch.randn(1, 2, 5, 8, dtype=torch.float16) for _ in "qkv"]
    compare_gradients(attend, *heads, rtol=1e-2, atol=1e-2)


@case
def profiles_and_checks():
    x, fast = torch.tensor([1.0, -1.0]).cuda(), compiled(lambda x: x.log() + 1)
    (launch,) = rushlight.profile(fast, x, runs=1).launches
    assert "aten.log" in [op.name for op in launch.ops]
    with raises("aten.log"):
        compiled(lambda x: x.log() + 1, check_finite=True)(x)
    text = rushlight.export(nn.Linear(2, 30).cuda(), x)
    assert "torch.aten.linear" in text and "dialect_resources" in text


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


def train_transformer(head, model_type, x, **sizes):
    import transformers

    config = transformers.AutoConfig.for_model(model_type, **sizes)
    compare_gradients(
        Logits(getattr(transformers, head).from_config(config)), x, rtol=1e-3, atol=1e-3
    )


SIZES = {
    **{"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32},
    **{"num_hidden_layers": 2, "num_attention_heads": 2},
}


@case
def bert_training():
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    train_transformer("AutoModelForMaskedLM", "bert", torch.randint(32, (2, 6)), **SIZES, **rates)


@case
def llama_training():
    sizes = SIZES | {"num_key_value_heads": 1, "use_cache": False}
    train_transformer("AutoModelForCausalLM", "llama", torch.randint(32, (2, 6)), **sizes)


@case
def resnet_training():
    sizes = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 1]}
    train_transformer(
        "AutoModelForImageClassification", "resnet", torch.randn(2, 3, 24, 24), **sizes
    )
