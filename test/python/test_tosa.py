"""The TOSA of many programs is valid, and gives what eager PyTorch gives."""

import re
import subprocess

import exported_models
import numpy as np
import onnx
import onnxruntime
import peers
import pytest
import test_control_flow as control
import torch
import torch.nn.functional as F
from harness import EXECUTABLE, Program
from test_integer_products import I8, dequantize, make_codes, quantize
from test_lowering import FLOWS, sample, script, seed  # noqa: F401
from test_ops import CASES
from torch import nn
from torch.testing import assert_close

import rushlight

slow = pytest.mark.slow
EXTENSIONS = "int16,int64,bf16,fp8e4m3,fp8e5m2,controlflow,variable,shape"
TO_LINALG = (
    "--pass-pipeline=builtin.module(func.func(tosa-to-scf,tosa-optional-decompositions,"
    "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith{include-apply-rescale},tosa-to-tensor,"
    "canonicalize,cse))"
)


def validate(text, extensions="", profiles="pro_int,pro_fp", level="8k"):
    """Against TOSA 1.0, unless the text has what only the draft of 1.1 allows."""
    version = "1.1.draft" if "int64" in extensions or "?" in text else "1.0"
    target = f"specification_version={version} profiles={profiles} level={level}"
    target += f" extensions={extensions}" * bool(extensions)
    checks = f"--tosa-attach-target={target}", "--tosa-validate=strict-op-spec-alignment"
    peers.pipe(text, peers.MLIR_OPT, *checks, "-o", "/dev/null")
    assert set(re.findall(r'"(\w+)\.\w+"\(', text)) <= {"tosa"}


def count(text, name):
    return text.count(f'"tosa.{name}"')


def get_signed(inputs):
    return [each.view(I8) if each.dtype == torch.uint8 else each for each in inputs]


def run_here(program, text):
    """MLIR lowers the TOSA to Linalg, which Rushlight compiles far sooner than IREE does."""
    lowered = peers.with_text(program, peers.pipe(text, peers.MLIR_OPT, TO_LINALG))
    lowered.inputs, lowered.weights = get_signed(program.inputs), {}
    return [value for key, value in lowered.run_here().items() if key.isdigit()]


def check(function, *inputs, extensions="", sizes="static", in_iree=False, **tolerances):
    program = Program(function, *inputs, sizes=sizes)
    text = peers.export(program, "tosa")
    validate(text, extensions)
    if in_iree:
        results = peers.call_in_iree(peers.load_in_iree(text).main, *get_signed(inputs))
    else:
        results = run_here(program, text)
    assert not peers.list_export_faults(program, results, **tolerances)
    return text


def test_the_validation_can_fail():
    text = peers.export(Program(lambda x: x + 1, torch.arange(3)), "tosa")
    with pytest.raises(AssertionError, match="int64"):
        validate(text)


def export_or_refuse(program):
    """None if TOSA cannot say it. The error then names the op, unless a state is the cause."""
    try:
        return peers.export(program, "tosa")
    except AssertionError as refusal:
        assert re.search(r"error: (\w+\.[\w.]+: .*TOSA|TOSA has no random numbers)", str(refusal))
        return None


# Python's floats are f32.
OTHER_VALUES = {"queries-static"}
# More than six of their axes cannot be merged, as two or more are symbolic.
HIGH_RANKS = {"convolution_spellings-unknown", "fractional_pooling-symbolic"}


@pytest.mark.parametrize("name", list(sample(CASES, 48)))
def test_ops(name):
    function, sizes, tolerances = CASES[name]
    program = Program(function, sizes=sizes)
    if not (text := export_or_refuse(program)):
        pytest.skip("TOSA cannot say it")
    validate(text, EXTENSIONS, level="none" if name in HIGH_RANKS else "8k")
    is_straight = not re.search(r"tosa.(scatter|while_loop|cond_if)", text)
    if sizes == "static" and is_straight and name not in OTHER_VALUES and text.count("\n") < 6000:
        assert not peers.list_export_faults(program, run_here(program, text), **tolerances)


@slow
def test_more_ops_export_than_with_torch_mlir():
    """torch-mlir starts from the backend contract that Rushlight writes."""
    steps = "torchdynamo-export-to-torch-backend-pipeline,torch-backend-to-tosa-backend-pipeline"
    command = [peers.TORCH_MLIR, f"-pass-pipeline=builtin.module({steps})"]

    def is_lowered(program):
        text = peers.pipe(program.text, peers.OPTIMIZER, peers.TO_CONTRACT).encode()
        return subprocess.run(command, input=text, capture_output=True).returncode == 0

    ours = theirs = 0
    for function, sizes, _ in CASES.values():
        program = Program(function, sizes=sizes)
        ours += export_or_refuse(program) is not None
        theirs += is_lowered(program)
    print(f"Of {len(CASES)} cases Rushlight exports {ours}, and torch-mlir {theirs}")
    assert ours >= max(theirs, len(CASES) / 2) and theirs > 0


@pytest.mark.parametrize("name", list(sample(FLOWS, 8)))
def test_control_flow_is_valid(name):
    if not (text := export_or_refuse(script(FLOWS[name], control.POSITIVE))):
        pytest.skip("TOSA cannot say it")
    validate(text, EXTENSIONS)


def takes_a_branch(x: torch.Tensor, y: torch.Tensor):
    return x * y if bool(x.sum() > 0) else x - y


@slow
def test_iree_runs_a_branch():
    program = script(takes_a_branch, torch.arange(6.0), torch.rand(6))
    text = peers.export(program, "tosa")
    validate(text, "controlflow")
    results = peers.call_in_iree(peers.load_in_iree(text).main, *program.inputs)
    assert not peers.list_export_faults(program, results)


def test_convolutions_and_pools_stay_whole_with_no_transposes_between():
    sizes = [(3, 1, 3, 3), (3,), (8, 3, 3, 3), (8,), (16, 1, 3, 3), (4, 8, 1, 2), (4, 5, 3, 3)]
    w = [torch.randn(size) / 3 for size in sizes]

    def network(x):
        x = F.conv2d(x, w[0], w[1], padding=1, groups=3).relu()
        x = F.hardtanh(F.conv2d(F.max_pool2d(x, 2, 1), w[2], w[3], stride=2, padding=1), 0, 6)
        x = F.conv2d(F.max_pool2d(x, 3, 2, ceil_mode=True), w[4], groups=8, padding=2, dilation=2)
        x = F.conv2d(F.avg_pool2d(x, 3, 1, padding=1).sigmoid(), w[5], groups=2)
        return F.conv_transpose2d(x, w[6], stride=2, padding=1, output_padding=1)

    text = check(network, torch.randn(2, 3, 21, 21), rtol=1e-4, atol=1e-4)
    wanted = {"depthwise_conv2d": 2, "conv2d": 3, "transpose_conv2d": 1, "max_pool2d": 2}
    wanted |= {"avg_pool2d": 1, "clamp": 2, "sigmoid": 1, "add": 0, "gather": 0}
    assert {name: count(text, name) for name in wanted} == wanted
    assert len(re.findall(r'"tosa.transpose".*\(tensor<2x', text)) == 2


def test_convolutions_and_pools_of_other_ranks():
    line, volume = torch.randn(4, 2, 3), torch.randn(2, 2, 2, 3, 2)

    def network(x, y):
        yield F.conv1d(x, line, stride=2, padding=1), F.max_pool1d(x, 3, 2, 1), F.avg_pool1d(x, 2)
        yield F.conv_transpose1d(x, line[:2], stride=3, dilation=2)
        yield F.conv_transpose1d(x, line[:2], stride=2, padding=4, groups=2)
        yield F.conv3d(y, volume, padding=1), F.conv_transpose3d(y, volume, stride=2)
        yield F.max_pool3d(y, 2), F.adaptive_avg_pool3d(y, (2, 1, 3))

    text = check(network, torch.randn(2, 2, 10), torch.randn(1, 2, 4, 5, 6), rtol=1e-4, atol=1e-4)
    assert count(text, "conv3d") == 2 and count(text, "gather") == count(text, "matmul") == 0


def test_indices_need_no_i64():
    def function(x, rows):
        wide = rows.long()
        values, order = x.round().sort(descending=True, stable=True)
        yield values, order.int(), x.argmax(1).int(), x[wide - 2], (x > 0).cumsum(1).int()
        yield x.gather(1, order[:, :3]), x.flatten().repeat(5).topk(9).values

    check(function, torch.randn(5, 7), torch.tensor([3, 0, 3, 1, 3], dtype=torch.int32))


@slow
def test_iree_scatters_to_rows_that_repeat():
    def function(x, rows):
        wide = rows.long()
        yield torch.zeros(4, 2).index_add(0, wide, x)
        yield x[:4].index_put((wide[:7],), x[:7]), x[:4].index_add(0, wide[:7], x[:7])

    rows = torch.randint(4, (130,), dtype=torch.int32)
    check(function, torch.randn(130, 2), rows, in_iree=True, rtol=1e-5, atol=1e-4)


def test_a_row_that_is_all_masked_gives_zeros():
    def function(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask), x.masked_fill(~mask, -torch.inf).amax(
            -1
        )

    check(function, torch.randn(1, 2, 4, 4), torch.ones(4, 4).tril(-1).bool())


def test_bytes_with_a_zero_point_of_run_time_stay_a_matmul():
    def function(x, zero, weight):
        return (x.int() - zero.int()) @ weight.int()

    x, zero = make_codes(3, 9, dtype=torch.uint8), make_codes(1, dtype=torch.uint8)
    assert count(check(function, x, zero, make_codes(9, 5)), "matmul") == 2


def test_large_integers_keep_all_their_bits():
    def function(x, y):
        return x * 3 + 1, x // 7, x.float(), y.long(), x.int(), (x > 2**32).long(), x.sort()

    numbers = torch.tensor([2**40 + 1, -(2**35) - 3, 2**31, -5, 2**63 - 1])
    check(function, numbers, torch.tensor([1e15, -2.9, 3.5, -3e9]), extensions="int64")


@slow
def test_iree_runs_a_dynamic_batch():
    weight = torch.randn(1, 5)

    def function(x):
        rows = torch.cat([torch.ones_like(x), x @ weight], 1)
        return rows.softmax(-1).flatten(), x[1:] - x[:-1], x[-1], torch.full_like(x, 2).flip(0)

    assert "tensor<?x6xf32>" in check(function, torch.randn(7, 1), sizes="symbolic", in_iree=True)


def test_quantised_layers_agree_to_within_one_code():
    def make_weight(*sizes):
        parts = make_codes(*sizes), torch.rand(sizes[0]) / 900 + 1e-4, torch.zeros(sizes[0]).long()
        return lambda: torch.ops.quantized_decomposed.dequantize_per_channel(
            *parts, 0, -128, 127, I8
        )

    dense, depthwise, linear = make_weight(8, 8, 3, 3), make_weight(8, 1, 3, 3), make_weight(5, 6)
    bias = torch.randn(8)

    def layers(first, second):
        x, y = dequantize(first, 0.031, 120), dequantize(second, 0.017, -3)
        results = [
            F.conv2d(x, dense(), bias, padding=1).relu(),
            F.conv2d(x, dense(), bias, padding=1) + y,
            F.hardtanh(F.conv2d(y, depthwise(), bias, stride=2, groups=8), 0, 6),
            F.linear(x, linear(), bias[:5]),
            x @ y.mT / 9,
            x - y,
            x * y,
            F.gelu(x),
            torch.cat([x, y], 1),
            F.max_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 2, 1),
            y.mean([2, 3]),
        ]
        return [quantize(result, 0.043, -7, I8) for result in results]

    codes = make_codes(2, 8, 6, 6, dtype=torch.uint8), make_codes(2, 8, 6, 6)
    program = Program(layers, *codes)
    text = peers.export(program, "tosa")
    validate(text, profiles="pro_int")
    for result, wanted in zip(run_here(program, text), program.results, strict=True):
        difference = (result.int() - wanted.int()).abs()
        assert difference.max() <= 1 and difference.float().mean() < 0.02


def test_an_onnx_file_with_quantisations_gives_integers(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        main (uint8[1, 2, 6, 6] codes) => (uint8[1, 2, 3, 3] result)
        <float scale = {0.03}, uint8 zero = {120}, float[2] scales = {0.0011, 0.0007},
         int8[2, 2, 1, 2] weight = {90, -7, 31, -128, 5, 127, -60, 44},
         int32[2] bias = {900, -4000}, float[2] units = {0.000033, 0.000021},
         float last = {0.007}, uint8 lowest = {0}> {
            x = DequantizeLinear(codes, scale, zero)
            w = DequantizeLinear<axis = 0>(weight, scales)
            b = DequantizeLinear<axis = 0>(bias, units)
            sums = Conv<pads = [0, 1, 0, 0], strides = [2, 2]>(x, w, b)
            result = QuantizeLinear(sums, last, lowest)
        }""")
    onnx.save(model, path := str(tmp_path / "model.onnx"))
    text = peers.pipe("", EXECUTABLE, "compile", path, "--emit=tosa", "--weights=inline", "-o", "-")
    validate(text, profiles="pro_int")
    assert count(text, "conv2d") == count(text, "rescale") == 1
    (tmp_path / "lowered.mlir").write_text(peers.pipe(text, peers.MLIR_OPT, TO_LINALG))
    codes = make_codes(1, 2, 6, 6, dtype=torch.uint8).numpy()
    result = rushlight.load(tmp_path / "lowered.mlir")(codes.view(np.int8)).view(np.uint8)
    options = onnxruntime.SessionOptions()
    # Its fused kernels saturate on CPUs without VNNI.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = onnxruntime.InferenceSession(path, options).run(None, {"codes": codes})
    assert wanted.any() and np.abs(result.astype(int) - wanted).max() <= 1


def test_exact_ties_of_bytes_round_to_even():
    def function(x, y):
        return [(each / 2).round().clamp(0, 255).byte() for each in (x.float(), x.float() + y)]

    check(function, *make_codes(2, 64, dtype=torch.uint8), rtol=0, atol=0)


def quantize_model(model, inputs, scheme):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
    from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

    if scheme == "x86":
        config = x86.get_default_x86_inductor_quantization_config()
        quantizer = x86.X86InductorQuantizer().set_global(config)
    else:
        config = xnnpack.get_symmetric_quantization_config(is_per_channel=scheme == "channel")
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


@slow
@pytest.mark.parametrize(
    ("name", "scheme"), [("resnet", "channel"), ("mobilenet", "tensor"), ("mobilenet", "x86")]
)
def test_iree_runs_models_from_pt2e(name, scheme):
    original = exported_models.make(name)
    inputs = original.make_inputs(2)
    model = quantize_model(original, inputs, scheme)
    text = rushlight.export(model, inputs, output_type="tosa")
    validate(text)
    products = re.findall(r'"tosa.(?:\w*conv2d|matmul)".*', text)
    assert len(products) == sum(isinstance(m, nn.Conv2d | nn.Linear) for m in original.modules())
    assert all(re.search(r"\(tensor<\w+xi8>, tensor<\w+xi8>,.*xi32>$", line) for line in products)
    # A few codes differ by one in each layer, which does less harm than the quantisation itself.
    result, wanted = peers.call_in_iree(peers.load_in_iree(text).main, *inputs)[0], model(*inputs)
    assert (result - wanted).norm() < (original(*inputs) - wanted).norm()
    # Floats remain only where the input is quantised and the output is dequantised.
    assert len(re.findall(r'"tosa.cast".*xf32', text)) == 2


@slow
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", exported_models.MAKERS)
def test_iree_runs_models(name, is_dynamic):
    model = exported_models.make(name)
    shapes = [{0: each[0]} for each in model.dynamic_shapes] if is_dynamic else None
    text = rushlight.export(model, model.make_inputs(2), dynamic_shapes=shapes, output_type="tosa")
    validate(text, "int64" if name in ("bert", "llama") else "")
    convolutions = sum(isinstance(each, nn.Conv2d) for each in model.modules())
    assert count(text, "conv2d") + count(text, "depthwise_conv2d") == convolutions
    assert count(text, "avg_pool2d") == bool(convolutions)
    assert count(text, "matmul") == {"bert": 8, "llama": 10}.get(name, 1)
    # With threads, IREE 3.14 fails to load the dynamic BERT.
    main = peers.load_in_iree(text, "local-sync").main
    for batch in [2, 3][: 1 + is_dynamic]:
        inputs = model.make_inputs(batch)
        assert_close(peers.call_in_iree(main, *inputs)[0], model(*inputs), rtol=1e-4, atol=1e-4)
