"""Models that torchao has quantised, whose weights are tensor subclasses."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from kernel_listing import count_largest_temporary, list_schedules, lower
from torchao import quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

import rushlight

GROUPS = ao.PerGroup(32)
CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, GROUPS, mapping_type=ao.MappingType.ASYMMETRIC),
    "int2": ao.IntxWeightOnlyConfig(torch.int2, GROUPS),
    "packed int4": PrototypeInt4WeightOnlyConfig(group_size=32),
    "int8 by int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
}
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


@pytest.fixture(autouse=True)
def strict_inference(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_FALLBACK", "0")
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def make_model(name, columns=208, dtype=torch.float32):
    model = torch.nn.Sequential(torch.nn.Linear(256, columns, dtype=dtype)).eval()
    ao.quantize_(model, CONFIGS[name])
    return model


@pytest.mark.parametrize("name", CONFIGS)
def test_compile_and_save(name, tmp_path):
    model, x = make_model(name), torch.randn(3, 256)
    rushlight.compile(model, (x,)).save(tmp_path / "model.rush")
    torch.testing.assert_close(rushlight.load(tmp_path / "model.rush")(x), model(x), **CLOSE)


@pytest.mark.parametrize(("name", "freeze"), [("int4", True), ("packed int4", False)])
def test_torch_compile(name, freeze):
    model, x = make_model(name), torch.randn(3, 256)
    fast = torch.compile(model, backend="rushlight", options={"freeze": freeze})
    before = model(x)
    torch.testing.assert_close(fast(x), before, **CLOSE)
    model[0].weight.qdata.zero_()
    torch.testing.assert_close(fast(x), before if freeze else model(x), **CLOSE)


def test_bf16_weights_keep_their_rounding():
    model, x = make_model("int4", dtype=torch.bfloat16), torch.eye(256).bfloat16()[:5]
    assert rushlight.compile(model, (x,))(x).equal(model(x))


def test_int4_takes_half_a_byte():
    text = rushlight.export(make_model("int4"), (torch.randn(3, 256),), weights="external")
    assert '<"0.weight.qdata.packed"> : tensor<208x128xui8>' in text
    assert "<32 of 4 bits>" in lower(SimpleNamespace(text=text), "optimized")


def test_codes_beyond_their_dtype_are_refused():
    model = make_model("int4")
    model[0].weight.qdata[3, 5] = 8
    with pytest.raises(rushlight.Error, match="codes that do not fit its 4 bits"):
        rushlight.export(model, (torch.randn(3, 256),))


@pytest.mark.parametrize(("name", "method"), [("int4", "dot"), ("packed int4", "block")])
def test_live_weights_are_not_expanded(name, method):
    model, x = make_model(name, columns=192), torch.randn(3, 256)
    program = SimpleNamespace(text=rushlight.export(model, (x,), weights="arguments"))
    assert count_largest_temporary(program) == 3 * 192
    # Only AVX-512's layout of packed weights has panels as wide as the kernel's.
    if method == "dot" or torch.backends.cpu.get_cpu_capability() == "AVX512":
        assert f"{method}-products" in list_schedules(program)


def test_int8pack_mm():
    codes, scales = torch.randint(-128, 128, (40, 64), dtype=torch.int8), torch.rand(40) / 64
    x = torch.randn(3, 64)

    def project(x):
        return torch.ops.aten._weight_int8pack_mm(x, codes, scales)

    torch.testing.assert_close(rushlight.compile(project, (x,))(x), project(x), **CLOSE)


INT4_CHECK = """
import torch
from rushlight._torch.packed_matmuls import multiply_by_int4
for columns in 16, 48, 64, 176:
    codes = torch.randint(0, 16, (columns, 64), dtype=torch.int32)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    operands = torch.randn(3, 64), packed, 32, torch.rand(2, columns, 2)
    expected = torch.ops.aten._weight_int4pack_mm_for_cpu(*operands)
    torch.testing.assert_close(multiply_by_int4(*operands), expected, rtol=1e-4, atol=1e-4)
"""


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_int4_layout_follows_the_cpu_capability(capability):
    environment = os.environ | {"ATEN_CPU_CAPABILITY": capability}
    subprocess.run([sys.executable, "-c", INT4_CHECK], env=environment, check=True)
