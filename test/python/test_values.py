"""`run --check-finite`, `run --dump-values` and `extract`."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

MODULE = """!t = !torch.tensor
!root = !torch.nn.Module<"Root">
!block = !torch.nn.Module<"Block">
func.func private @Block.forward(%self: !block, %x: !t) -> !t {
  %one = torch.constant.int 1
  %gain = torch.prim.GetAttr %self["gain"] : !block -> !t
  %scaled = torch.aten.mul.Tensor %x, %gain : !t, !t -> !t
  %bumped = torch.aten.add_.Scalar %gain, %one, %one : !t, !torch.int, !torch.int -> !t
  return %scaled : !t
}
func.func private @Root.forward(%self: !root, %x: !t, %n: !torch.int) -> !t {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %true = torch.constant.bool true
  %first = torch.prim.GetAttr %self["first"] : !root -> !block
  %second = torch.prim.GetAttr %self["second"] : !root -> !block
  %a = torch.prim.CallMethod %first["forward"] (%x) : !block, (!t) -> !t
  %b = torch.prim.CallMethod %second["forward"] (%x) : !block, (!t) -> !t
  %again = torch.prim.CallMethod %first["forward"] (%x) : !block, (!t) -> !t
  %row = torch.aten.select.int %a, %zero, %one : !t, !torch.int, !torch.int -> !t
  %sine = torch.aten.sin_ %row : !t -> !t
  %seen = torch.aten.neg %a : !t -> !t
  torch.prim.SetAttr %self["memory"] = %b : !root, !t
  %recalled = torch.prim.GetAttr %self["memory"] : !root -> !t
  %list = torch.prim.ListConstruct %x : (!t) -> !torch.list<tensor>
  %longer = torch.aten.append.t %list, %recalled : !torch.list<tensor>, !t -> !torch.list<tensor>
  %joined = torch.aten.cat %list, %zero : !torch.list<tensor>, !torch.int -> !t
  %none = torch.constant.none
  %noise = torch.operator "aten.rand_like"(%x) : (!t) -> !t
  %more = torch.operator "aten.rand_like"(%x) : (!t) -> !t
  %twice = torch.prim.Loop %two, %true, init(%x) {
  ^bb0(%trip: !torch.int, %y: !t):
    %shifted = torch.aten.add.Scalar %y, %trip, %two : !t, !torch.int, !torch.int -> !t
    torch.prim.Loop.condition %true, iter(%shifted : !t)
  } : (!torch.int, !torch.bool, !t) -> !t
  %late = torch.aten.abs %b : !t -> !t
  return %seen : !t
}
torch.class_type @Block {
  torch.attr "gain" : !t
  torch.method "forward", @Block.forward
}
torch.class_type @Root {
  torch.attr "first" : !block
  torch.attr "second" : !block
  torch.attr "memory" : !t
  torch.method "forward", @Root.forward
}
%0 = torch.tensor.literal(dense_resource<__elided__> : tensor<3xf32>) : !t
%1 = torch.nn_module { torch.slot "gain", %0 : !t } : !block
%2 = torch.tensor.literal(dense_resource<__elided__> : tensor<3xf32>) : !t
%3 = torch.nn_module { torch.slot "gain", %2 : !t } : !block
%4 = torch.tensor.literal(dense<0.0> : tensor<2x3xf32>) : !t
%5 = torch.nn_module {
  torch.slot "first", %1 : !block
  torch.slot "second", %3 : !block
  torch.slot "memory", %4 : !t
} : !root
"""
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
FIRST, SECOND = np.float32([1, 2, 3]), np.float32([-1, 5, 7])
WRITTEN = np.stack([X[0] * FIRST, np.sin(X[1] * FIRST)])
VALUES = {
    "%a": X * FIRST,
    "second/%scaled": X * SECOND,
    "%again": X * (FIRST + 1),
    "%seen": -WRITTEN,
    "%recalled": X * SECOND,
    "%joined": np.concatenate([X, X * SECOND]),
    "%shifted": X,
    "%twice": X + 2,
}
GIVEN = ["--input=2x3xf32=1 2 3 4 5 6", "--input=2", "--parameters=weights.safetensors"]

CHOICE = """!t = !torch.tensor<[2],f32>
func.func @forward(%x: !t, %n: !torch.int) -> !t {
  %true = torch.constant.bool true
  %a = torch.aten.neg %x : !t -> !t
  %b = torch.aten.abs %x : !t -> !t
  %any = torch.aten.Bool.int %n : !torch.int -> !torch.bool
  %either = torch.prim.If %any -> (!t) {
    torch.prim.If.yield %a : !t
  } else {
    torch.prim.If.yield %b : !t
  }
  %written = torch.aten.mul_.Scalar %either, %n : !t, !torch.int -> !t
  %after = torch.aten.neg %a : !t -> !t
  %logs = torch.prim.Loop %n, %true, init(%b) {
  ^bb0(%trip: !torch.int, %y: !t):
    %log = torch.aten.log %y : !t -> !t
    torch.prim.Loop.condition %true, iter(%log : !t)
  } : (!torch.int, !torch.bool, !t) -> !t
  return %logs : !t
}
"""

MASKED = """!t = !torch.vtensor<[?],f32>
func.func @forward(%x: !t) -> !t {
  %zero = torch.constant.int 0
  %none = torch.constant.none
  %lowest = torch.constant.float 0xFFF0000000000000
  %hide = torch.aten.lt.Scalar %x, %zero : !t, !torch.int -> !torch.vtensor<[?],i1>
  %masked = torch.aten.masked_fill.Scalar %x, %hide, %lowest
      : !t, !torch.vtensor<[?],i1>, !torch.float -> !t
  %soft = torch.aten.softmax.int %masked, %zero, %none : !t, !torch.int, !torch.none -> !t
  %grown = torch.aten.exp %x : !t -> !t
  %root = torch.aten.sqrt %grown : !t -> !t
  %sum = torch.aten.mul.Tensor %root, %soft : !t, !t -> !t
  return %sum : !t
}
"""


@pytest.fixture(autouse=True)
def files(rushlight):
    for name, text in {"module": MODULE, "choice": CHOICE, "masked": MASKED}.items():
        Path(f"{name}.mlir").write_text(text)
    save_file({"first.gain": FIRST, "second.gain": SECOND}, "weights.safetensors")


@pytest.fixture
def compute(rushlight):
    def call(program, *flags):
        rushlight("run", program, *flags, "--seed=0", "--output=@results.safetensors")
        results = load_file("results.safetensors")
        return [results[key] for key in sorted(results) if key.isdigit()]

    return call


@pytest.fixture
def extract(rushlight):
    def call(program, values, *flags):
        rushlight("extract", program, f"--return={values}", *flags, "-o", "small.mlir")
        return Path("small.mlir").read_text()

    return call


@pytest.mark.parametrize(
    ("program", "inputs", "message"),
    [
        ("masked", ["2xf32=1 100"], "10:12: error: aten.exp: turns finite operands into infinity"),
        ("masked", ["2xf32=-1 -2"], "9:11: error: aten.softmax.int: turns operands that hold inf"),
        ("choice", ["2xf32=2 9", "3"], "16:12: error: aten.log: turns finite operands into NaN"),
    ],
)
def test_check_finite_names_the_first_op(rushlight, program, inputs, message):
    flags = [f"--input={value}" for value in inputs]
    assert message in rushlight("run", f"{program}.mlir", *flags, "--check-finite", status=1).stderr


@pytest.mark.parametrize("flags", [["2xf32=1 -1"], ["0xf32"], ["2xf32=1 -1", "-O0"]])
def test_check_finite_allows_masks_and_changes_no_result(rushlight, flags):
    plain = rushlight("run", "masked.mlir", "--input", *flags)
    checked = rushlight("run", "masked.mlir", "--input", *flags, "--check-finite")
    assert (checked.stdout, checked.stderr) == (plain.stdout, "")


def test_check_finite_blames_no_op_for_an_input(rushlight):
    done = rushlight("run", "masked.mlir", "--input=2xf32=1 nan", "--check-finite")
    assert "comes from an input" in done.stderr


def test_dump_holds_each_value_as_it_was_just_after_its_op(compute):
    [result] = compute("module.mlir", *GIVEN, "--dump-values=all.safetensors")
    np.testing.assert_allclose(result, -WRITTEN, rtol=1e-6)
    dumped = load_file("all.safetensors")
    repeated = {"%x": X, "%shifted@2": X + 2, "first/%gain": FIRST, "first/%gain@2": FIRST + 1}
    for name, value in {**VALUES, **repeated}.items():
        np.testing.assert_allclose(dumped[name], value, rtol=1e-6, err_msg=name)


def test_dump_says_what_it_leaves_out(rushlight):
    done = rushlight("run", "choice.mlir", "--input=2xf32=2 9", "--input=1", "--dump-values=all")
    assert "leaves out 1 op" in done.stderr
    np.testing.assert_allclose(load_file("all")["%logs"], np.log([2, 9]), rtol=1e-6)


def test_bytecode_has_the_names_that_it_prints_with(executable, compute):
    subprocess.run([f"{executable}-opt", "masked.mlir", "--emit-bytecode", "-o", "bc"], check=True)
    compute("bc", "--input=2xf32=0 1", "--dump-values=all.safetensors")
    np.testing.assert_allclose(load_file("all.safetensors")["%3"], np.exp([0, 1]), rtol=1e-6)


@pytest.mark.parametrize("name", VALUES)
def test_extract_computes_the_same_value(extract, compute, name):
    extract("module.mlir", name, *GIVEN)
    [value] = compute("small.mlir", *GIVEN)
    np.testing.assert_allclose(value, VALUES[name], rtol=1e-6)


def test_extract_keeps_only_what_is_needed(extract, compute):
    text = extract("module.mlir", "%late", *GIVEN)
    assert "dense_resource<second.gain>" in text
    for part in ("first", "memory", "sin_", "Loop", "rand_like", "rushlight."):
        assert part not in text
    assert compute("small.mlir", "--random-inputs", "--random-weights")[0].shape == (2, 3)


def test_extract_keeps_earlier_random_draws(extract, compute):
    extract("module.mlir", "%more", *GIVEN)
    expected = compute("module.mlir", *GIVEN, "--return=%more")
    np.testing.assert_array_equal(compute("small.mlir", *GIVEN), expected)


def test_extract_returns_several_values_each_as_it_was(extract, compute):
    extract("module.mlir", "%twice,%a,%shifted,%seen", *GIVEN)
    expected = [VALUES[name] for name in ("%twice", "%a", "%shifted", "%seen")]
    np.testing.assert_allclose(compute("small.mlir", *GIVEN), expected, rtol=1e-6)


def test_extract_follows_a_write_through_a_run_time_choice(extract, compute):
    assert "Loop" not in extract("choice.mlir", "%after")
    assert compute("small.mlir", "--input=2xf32=1 2", "--input=3")[0].tolist() == [3, 6]
    assert compute("small.mlir", "--input=2xf32=1 2", "--input=0")[0].tolist() == [1, 2]


GLOBALS = """!t = !torch.vtensor<[2],f32>
torch.global_slot.module_initializer {
  %0 = torch.vtensor.literal(dense_resource<__elided__> : tensor<2xf32>) : !t
  %1 = torch.vtensor.literal(dense_resource<__elided__> : tensor<2xf32>) : !t
  torch.initialize.global_slots [ @unused(%0 : !t) @held(%1 : !t) ]
}
torch.global_slot "private" @unused : !t
torch.global_slot "private" @held : !t
func.func @forward() -> !t {
  %other = torch.global_slot.get @unused : !t
  %old = torch.global_slot.get @held : !t
  %new = torch.aten.neg %old : !t -> !t
  torch.global_slot.set @held = %new : !t
  %read = torch.global_slot.get @held : !t
  return %other : !t
}
"""


def test_extract_keeps_the_number_of_an_elided_weight(extract, compute):
    Path("globals.mlir").write_text(GLOBALS)
    save_file({"elided.1": np.float32([1, 2])}, "one.safetensors")
    assert "unused" not in extract("globals.mlir", "%read")
    assert compute("small.mlir", "--parameters=one.safetensors")[0].tolist() == [-1, -2]


def test_extract_reproduces_an_op_that_fails(rushlight, extract):
    Path("novel.mlir").write_text(MASKED.replace("aten.sqrt", "aten.novel"))
    assert "softmax" not in extract("novel.mlir", "%root")
    assert "aten.novel" in rushlight("run", "small.mlir", "--random-inputs", status=1).stderr
    done = rushlight("extract", "novel.mlir", "--return=%sum", "-o", "none.mlir", status=1)
    assert "--return can name it" in done.stderr
    assert not Path("none.mlir").exists()


def test_extract_refuses_wrong_usage(rushlight):
    assert "--return" in rushlight("extract", "masked.mlir", status=2).stderr
    assert "no value" in rushlight("extract", "masked.mlir", "--return=%nope", status=1).stderr
    rushlight("extract", "masked.mlir", "--return=%soft", "-o", "masked.mlir", status=2)
    assert Path("masked.mlir").read_text() == MASKED
