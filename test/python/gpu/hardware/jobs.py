"""Every job of the check, by name."""

import contextlib
import functools
import gc
import os
import pkgutil
import platform
import statistics
import tempfile
import time
from importlib import import_module
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_cases
import torch_kernels
from torch.utils import _pytree as pytree

import rushlight

from .supervisor import NotRunError
from .workloads import WORKLOADS

IS_SIMULATED = os.environ.get("RUSHLIGHT_CHECK_SIMULATED") == "1"
SIZES = ["tiny", "small", "full"]
if IS_SIMULATED:
    torch_kernels.install()


def describe_machine():
    """It also shows that a kernel runs at all."""
    x = torch.arange(4.0)
    program = rushlight.compile(lambda x: -x, x, device="cuda")
    assert program(x.numpy()).tolist() == [0, -1, -2, -3]
    gpu = torch.cuda.get_device_properties(0)
    return {
        "GPU": f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory >> 20} MiB",
        "Rushlight": f"{rushlight.__version__} in {os.path.dirname(rushlight.__file__)}",
        "PyTorch": torch.__version__,
        "Python": platform.python_version(),
        "workloads": {name: [each.unit, each.goals] for name, each in WORKLOADS.items()},
        "torch cases": list(torch_cases.CASES),
        "pairings": list(PAIRINGS),
    }


def compare_recorded(program, optimize, **tolerances):
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(program.text)
        file.flush()
        flags = {"device": "cuda", "optimize": optimize, "cache": False, "seed": 0}
        loaded = rushlight.load(file.name, program.weights, **flags)

    def call(*inputs):
        moved = torch_cases.to("cuda", inputs)
        results = loaded(*moved)
        for tensor, written in zip(inputs, moved, strict=True):
            tensor.copy_(written)
        return torch_cases.to("cpu", results)

    faults = program.list_faults(program.run_here(function=call), **tolerances)
    assert not faults, "\n".join(faults)


@functools.cache
def load_op_cases():
    import op_cases

    for module in pkgutil.iter_modules(op_cases.__path__):
        import_module(f"op_cases.{module.name}")
    return op_cases.CASES


def check_op_case(name, level):
    from harness import Program

    function, sizes, tolerances = load_op_cases()[name]
    torch.manual_seed(0)
    compare_recorded(Program(function, sizes=sizes), level != "O0", **tolerances)


def check_random_program(seed):
    from random_programs import Generator, record

    made = Generator(int(seed))
    compare_recorded(record(made.lines, made.results, made.sizes), True, rtol=1e-4, atol=2e-3)


def make_work(name, size):
    device = "cuda" if size == "full" else "cpu"

    def random(*sizes, dtype=torch.bfloat16, fan_in=1):
        if not dtype.is_floating_point:
            return torch.randint(-127, 128, sizes, dtype=dtype, device=device)
        return torch.randn(sizes, dtype=dtype, device=device).mul_(fan_in**-0.5)

    torch.manual_seed(0)
    torch._dynamo.reset()
    gc.collect()
    torch.cuda.empty_cache()
    return WORKLOADS[name].make(random, lambda *choices: choices[SIZES.index(size)])


def prepare(name, size, engine):
    """Gives the work, a call of it, and its distance from eager PyTorch as a share of the norm."""
    work = make_work(name, size)
    expected = work.function(*work.inputs).double()
    is_ours = engine == "rushlight"
    # The simulator cannot run PyTorch's kernels, so there the CPU's go through the same steps.
    device = "cuda" if is_ours or not IS_SIMULATED else "cpu"
    inputs = pytree.tree_map(lambda each: each.to(device), work.inputs)
    function = work.function
    if is_ours:
        function = torch_cases.compiled(function, dynamic=False, fallback=False)
    elif engine == "inductor":
        backend = "aot_eager" if IS_SIMULATED else "inductor"
        # Decoding is bound by launches unless Inductor too may use CUDA graphs.
        uses_graphs = WORKLOADS[name].unit == "tokens/s" and not IS_SIMULATED
        pytree.tree_map(torch._dynamo.mark_static_address, inputs)
        mode = "reduce-overhead" if uses_graphs else None
        function = torch.compile(function, backend=backend, mode=mode, dynamic=False)
    call = functools.partial(function, *inputs)
    # Later calls may replay a graph, and must give the same bits.
    results = [call().to(expected.device, copy=True) for _ in range(3)]
    error = float((results[0].double() - expected).norm() / expected.norm())
    # Each of a Llama's layers adds its roundings.
    limit = 1e-5 if results[0].dtype == torch.float32 else 0.1 if name.startswith("llama") else 0.01
    assert error <= limit, f"the result is off by {error:.3g} of its norm"
    assert not is_ours or all(results[0].equal(each) for each in results), "calls differ"
    return work, call, error


def check_workload(name, size, engine="rushlight"):
    return prepare(name, size, engine)[2]


def time_workload(name, size, engine):
    work, call, _ = prepare(name, size, engine)

    def measure(count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    count = 1 if IS_SIMULATED else min(max(int(0.05 / measure(2)), 1), 500)
    seconds = statistics.median(measure(count) for _ in range(5))
    return {"ms": 1000 * seconds, "rate": work.amount / seconds}


def profile_workload(name, size):
    return str(rushlight.profile(prepare(name, size, "rushlight")[1], runs=3))


def make_pairings():
    """Calls of ops whose every result must be what PyTorch's own CUDA kernel gives."""
    aten = torch.ops.aten

    def flash(q, k, v):
        return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)[:2]

    def efficient(q, k, v):
        output, sums = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.0, True)[
            :2
        ]
        return output, sums[..., : q.size(2)]

    def cudnn(q, k, v):
        return aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, True)[:2]

    square, wide = [(2, 2, 40, 64)] * 3, [(2, 2, 40, 64), *[(2, 2, 72, 64)] * 2]
    return {
        "flash": (flash, square),
        "efficient": (efficient, wide),
        "cudnn": (cudnn, wide),
        "lstm": (aten._thnn_fused_lstm_cell, [(3, 32), (3, 32), (3, 8), (32,), (32,)]),
        "gru": (aten._thnn_fused_gru_cell, [(3, 24), (3, 24), (3, 8), (24,), (24,)]),
        "rms_norm": (lambda x, w: aten._fused_rms_norm(x, [8], w, None), [(3, 8), (8,)]),
        "layer_norm": (lambda x: aten.native_layer_norm(x, [8], None, None, 1e-5), [(3, 8)]),
        "wide_product": (lambda x, y: torch.mm(x, y, out_dtype=torch.float32), [(3, 8), (8, 8)]),
        "log_sigmoid": (F.logsigmoid, [(3, 8)]),
    }


PAIRINGS = make_pairings()


def check_pairing(name):
    if name == "gru":
        torch_cases.require_traceable_gru()
    function, sizes = PAIRINGS[name]
    inputs = [torch.randn(each, dtype=torch.float16).cuda() for each in sizes]
    torch._dynamo.reset()
    results = torch_cases.compiled(lambda *given: function(*given), fallback=False)(*inputs)
    if IS_SIMULATED:
        raise NotRunError("PyTorch's own kernels need a GPU")
    torch_cases.assert_close(results, function(*inputs), rtol=1e-2, atol=1e-2)


def check_capture(moment):
    """The caller records our launches into a CUDA graph of their own.

    In a `cold` process the first call is recorded, which starts cuBLAS and loads the kernels. With
    `freeing`, another program and its memory go during the recording.
    """

    def function(x, weight):
        return (x @ weight).softmax(-1)

    x, weight, later = torch.randn(3, 512, 512) / 5
    inputs = x.cuda(), weight.cuda()
    fast = (
        torch_cases.compiled(function) if moment == "warm" else rushlight.compile(function, inputs)
    )
    doomed = []
    if moment == "freeing":
        doomed.append(rushlight.compile(torch.nn.Linear(512, 8), x, device="cuda"))
        doomed.append(doomed[0](rushlight.DeviceArray.from_host(x)))
    if moment != "cold":
        fast(*inputs)
    graph = None if IS_SIMULATED else torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph) if graph else contextlib.nullcontext():
        doomed.clear()
        gc.collect()
        result = fast(*inputs)
    if not graph:
        torch_cases.assert_close(result, function(x, weight))
        raise NotRunError("PyTorch's graphs need a GPU")
    for given in (later, x):
        inputs[0].copy_(given)
        graph.replay()
        torch_cases.assert_close(result, function(given, weight))


def check_odd_operands(dtype):
    """They are large enough for cuBLAS, and start at odd elements of rows of odd lengths."""

    def multiply(x, y):
        return x[1:, 1:] @ y[2:, 3:].T, x[1:, 1:].T @ y[:-2, 3:]

    # Sums of small whole numbers are exact in any order.
    x, y = (torch.randint(-1, 2, sizes).double() for sizes in [(420, 423), (421, 425)])
    dtype = getattr(torch, dtype)
    torch._dynamo.reset()
    results = torch_cases.compiled(multiply, fallback=False)(x.to(dtype).cuda(), y.to(dtype).cuda())
    torch_cases.assert_close(
        results, tuple(each.to(dtype) for each in multiply(x, y)), rtol=0, atol=0
    )


def check_generation(quantize=None):
    from llm import tiny_models

    from rushlight import llm

    tokens = []
    with tempfile.TemporaryDirectory() as folder:
        tiny_models.save_folder(Path(folder), "llama", num_hidden_layers=1)
        for device in ("cpu", "cuda"):
            flags = {"device": device, "activations": "exact", "quantize": quantize}
            completion = llm.load(folder, **flags).generate("Once upon a time", max_tokens=4)
            tokens.append([token.id for token in completion])
    assert tokens[0] == tokens[1], tokens


class Jobs:
    """A key is a kind, and then its arguments, with spaces between."""

    def __getitem__(self, key):
        kind, *arguments = key.split(" ")
        return functools.partial(KINDS[kind], *arguments)


KINDS = {
    "machine": describe_machine,
    "op-cases": lambda: list(load_op_cases()),
    "op": check_op_case,
    "random": check_random_program,
    "torch": lambda name: torch_cases.CASES[name](),
    "pairing": check_pairing,
    "capture": check_capture,
    "odd-operands": check_odd_operands,
    "generation": check_generation,
    "workload": check_workload,
    "time": time_workload,
    "profile": profile_workload,
}
JOBS = Jobs()
