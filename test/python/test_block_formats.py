"""Weights in block formats keep the bytes of their files. The gguf package is the oracle."""

import math
import re

import gguf
import pytest
import torch
import torch.nn.functional as F
from block_weights import CLOSE, Weight, multiply
from harness import Program
from kernel_listing import count_largest_temporary, get_forms, list_schedules, lower, run_opt
from quantized_weights import roundable
from test_int8_activations import OTHER_CPUS

import rushlight
from rushlight.llm._capture.blocks import FORMATS, decode_blocks

DEPTH = 512


@pytest.fixture(autouse=True)
def seed_and_guard(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("RUSHLIGHT_GUARD_PAGES", "after")


def count_kept_bytes(program, options="activations=int8"):
    """Those that loading computes and keeps. A weight that stays mapped has none."""
    text = run_opt(program, f"--rushlight-pipeline=to=kernels {options}")
    load = re.search(r'func\.func @"<load>".*?\n  }', text, re.DOTALL)[0]
    launched = re.findall(r"(%\d+) = core\.launch", load)
    return sum(
        math.prod(map(int, sizes.split(", "))) * int(bits) // 8
        for name, sizes, bits in re.findall(r"store_global.*= (%\d+) .*\[(.+)\], \D+(\d+)>", load)
        if name in launched
    )


def check_packed(program, *weights):
    stored = sum(weight.stored.nbytes for weight in weights)
    assert stored <= count_kept_bytes(program) <= 1.04 * stored
    schedules = list_schedules(program, activations="int8").splitlines()
    methods = {"byte-products" in line for line in schedules if "tile=" in line}
    assert methods == {weight.name in FORMATS for weight in weights}
    program.compare("--activations=int8", "--threads=2", **CLOSE)


def formats(*quick, others=()):
    names = [*FORMATS, *others]
    cases = [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in names]
    return pytest.mark.parametrize("name", cases)


@formats(*FORMATS)
def test_a_matmul_keeps_the_bytes_of_the_file(name):
    weight = Weight(name, 256, DEPTH)
    check_packed(multiply(weight, 2), weight)


@formats("IQ4_XS", "Q5_K")
def test_odd_columns_and_any_rows(name):
    program = multiply(Weight(name, 150, DEPTH), 0, 1, 3, 40, sizes="unknown")
    program.compare("--activations=int8", **CLOSE)


@formats("MXFP4", "Q2_K")
def test_exact_activations(name):
    weight = Weight(name, 256, DEPTH)
    program = multiply(weight, 1, 20)
    assert count_kept_bytes(program, "activations=exact") <= 1.04 * weight.stored.nbytes
    program.compare(**CLOSE)


@pytest.mark.parametrize("cpu", OTHER_CPUS)
@formats("IQ4_NL", "MXFP4")
def test_other_cpus(name, cpu):
    program = multiply(Weight(name, 70, DEPTH), 3)
    assert "byte-products" in list_schedules(program, cpu, activations="int8")
    program.compare("--activations=int8", f"--cpu={cpu}", **CLOSE)


@formats("Q4_K")
def test_permuted_and_sliced_rows(name):
    weight = Weight(name, 256, DEPTH)

    def products(x):
        rotated = weight().view(4, 32, 2, DEPTH).transpose(1, 2).flatten(0, 2)
        return F.linear(x, rotated[:192]), x @ rotated.t()[:, 192:]

    check_packed(Program(products, roundable(2, DEPTH)), weight)


@formats("Q6_K")
def test_a_slice_of_the_depth(name):
    weight = Weight(name, 256, DEPTH)
    program = multiply(lambda: weight()[:, 128:], 2)
    assert count_kept_bytes(program) < 0.8 * weight.stored.nbytes
    program.compare("--activations=int8", **CLOSE)


@formats("Q4_0")
def test_blocks_along_the_columns_are_read_where_they_lie(name):
    weight = Weight(name, 256, DEPTH)
    program = multiply(lambda: weight().t(), 2)
    assert count_kept_bytes(program) < 100
    assert count_largest_temporary(program) == 2 * DEPTH
    program.compare("--activations=int8", **CLOSE)


@pytest.mark.parametrize("names", [("Q4_K", "Q6_K", "Q8_0"), ("float16", "bfloat16", "float16")])
def test_concatenated_weights_may_differ(names):
    weights = [Weight(name, rows, DEPTH) for name, rows in zip(names, (256, 64, 128), strict=True)]
    check_packed(multiply(lambda: torch.cat([weight() for weight in weights]), 2), *weights)


@formats("Q5_0", others=["bfloat16"])
def test_interleaved_weights(name):
    gate, up = Weight(name, 128, DEPTH), Weight(name, 128, DEPTH)
    check_packed(multiply(lambda: torch.stack([gate(), up()], 1).flatten(0, 1), 2), gate, up)


def choose_experts(stack):
    def products(x, chosen):
        return torch.bmm(stack()[chosen], x.unsqueeze(-1))

    return Program(products, roundable(7, DEPTH), torch.tensor([4, 0, 0, 3, 4, 1, 0]))


@formats("MXFP4", others=["float16"])
def test_concatenated_stacks_of_experts(name):
    gate, up = Weight(name, 5, 64, DEPTH), Weight(name, 5, 64, DEPTH)
    check_packed(choose_experts(lambda: torch.cat([gate(), up()], 1)), gate, up)


@formats("IQ4_XS", "bfloat16", others=["bfloat16"])
def test_stacked_concatenations_of_experts(name):
    pairs = [(Weight(name, 64, DEPTH), Weight(name, 128, DEPTH)) for _ in range(5)]
    program = choose_experts(lambda: torch.stack([torch.cat([a(), b()]) for a, b in pairs]))
    check_packed(program, *(weight for pair in pairs for weight in pair))


def test_experts_of_different_formats():
    weights = [Weight(name, 64, DEPTH) for name in ("Q4_0", "Q8_0", "Q4_0", "Q4_K", "float16")]
    choose_experts(lambda: torch.stack([weight() for weight in weights])).compare(**CLOSE)


@formats("Q4_K", "MXFP4", "Q5_1")
def test_an_embedding_decodes_only_its_rows(name):
    weight = Weight(name, 1024, DEPTH)
    program = Program(lambda ids: F.embedding(ids, weight()), torch.tensor([[1023, 0], [7, 7]]))
    assert count_kept_bytes(program) < 100
    assert count_largest_temporary(program) == 4 * DEPTH
    assert "bitcast" not in run_opt(program, "--rushlight-pipeline=to=kernels").split("@main")[0]
    program.compare(rtol=0, atol=0)


def test_a_tied_weight_is_packed_once_for_all_functions():
    weight = Weight("Q6_K", 1024, DEPTH)

    def model(ids, x):
        table = weight()
        return F.embedding(ids, table), F.linear(x, table)

    program, other = (Program(model, torch.arange(n), roundable(n, DEPTH)) for n in (2, 70))
    check_packed(program, weight)
    assert "dequantize" in lower(program, "optimized") and get_forms(program).count("matmul") == 1
    once = count_kept_bytes(program)
    program.text = f"module {{ {program.text} {other.text.replace('@main', '@other')} }}"
    assert count_kept_bytes(program, "activations=int8 function=main,other") == once


@formats("Q8_0", "Q4_K", "float16", others=["float16", "bfloat16"])
@pytest.mark.parametrize("activations", ["exact", "int8"])
def test_a_tied_embedding_is_gathered_from_the_packed_weight(name, activations):
    weight = Weight(name, 1001, DEPTH)

    def model(ids, x):
        table = weight()
        return F.embedding(ids, table), F.linear(x, table)

    program = Program(model, torch.tensor([1000, 0, 77]), roundable(2, DEPTH))
    text = run_opt(program, f"--rushlight-pipeline=to=kernels activations={activations}")
    stored = re.findall(r"(%\d+) = core\.weight", text)
    assert stored and not set(stored) & set(re.findall(r"store_global.*= (%\d+) ", text))
    assert count_largest_temporary(program) < 1001 * 32
    program.compare(f"--activations={activations}", **CLOSE)


@pytest.mark.parametrize(
    ("blocks", "name", "message"),
    [
        ("[2,66],ui8", "IQ2_XXS", "the block format 'IQ2_XXS' is not supported; these are: Q4_0"),
        ("[2,20],ui8", "Q4_0", "a row of 20 bytes is no multiple of the 18 in a block of Q4_0"),
        ("[2,18],f16", "Q4_0", "expected rows of uint8 blocks, got f16"),
    ],
)
def test_errors(tmp_path, blocks, name, message):
    (tmp_path / "p.mlir").write_text(f"""
        func.func @main(%x: !torch.vtensor<{blocks}>) -> !torch.vtensor {{
          %name = torch.constant.str "{name}"
          %y = torch.operator "torch.rushlight.decode_blocks"(%x, %name)
              : (!torch.vtensor<{blocks}>, !torch.str) -> !torch.vtensor
          return %y : !torch.vtensor
        }}""")
    with pytest.raises(rushlight.Error, match=message):
        rushlight.load(tmp_path / "p.mlir")


def test_the_table_has_the_sizes_that_gguf_has():
    assert len(FORMATS) == 13
    for name, stored in FORMATS.items():
        assert gguf.GGMLQuantizationType(stored.ggml_type).name == name
        assert gguf.GGML_QUANT_SIZES[stored.ggml_type] == (
            stored.block_elements,
            stored.block_bytes,
        )
    with pytest.raises(rushlight.Error, match="'TQ1_0' is not supported"):
        decode_blocks(torch.zeros(54, dtype=torch.uint8), "TQ1_0")
