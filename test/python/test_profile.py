"""`bench --profile` and `--trace`."""

import json
from pathlib import Path

import pytest

PROGRAM = """!x = !torch.vtensor<[?,16],f32>
!w = !torch.vtensor<[16,16],f32>
func.func @forward(%x: !x) -> !x {
  %a = torch.vtensor.literal(dense_resource<a> : tensor<16x16xf32>) : !w
  %b = torch.vtensor.literal(dense_resource<b> : tensor<16x16xf32>) : !w
  %0 = torch.aten.mm %x, %a : !x, !w -> !x
  %1 = torch.aten.neg %0 : !x -> !x
  %2 = torch.aten.mm %1, %b : !x, !w -> !x
  %3 = torch.aten.neg %2 : !x -> !x
  return %3 : !x
}
func.func private @repeat(%x: !torch.vtensor<[8],f32>, %n: !torch.int) -> !torch.vtensor<[8],f32> {
  %true = torch.constant.bool true
  %0 = torch.prim.Loop %n, %true, init(%x) {
  ^bb0(%trip: !torch.int, %y: !torch.vtensor<[8],f32>):
    %1 = torch.aten.sin %y : !torch.vtensor<[8],f32> -> !torch.vtensor<[8],f32>
    torch.prim.Loop.condition %true, iter(%1 : !torch.vtensor<[8],f32>)
  } : (!torch.int, !torch.bool, !torch.vtensor<[8],f32>) -> !torch.vtensor<[8],f32>
  return %0 : !torch.vtensor<[8],f32>
}
"""


@pytest.fixture
def bench(rushlight):
    Path("program.mlir").write_text(PROGRAM)
    quick = ["--runs=3", "--benchmark-min-warmup-time=0"]
    return lambda *flags, program="program.mlir", **options: rushlight(
        "bench", program, *quick, *flags, **options
    )


def test_profile_counts_the_work_of_a_shared_kernel(bench):
    report = json.loads(bench("--profile", "--json", "--size=0.0=10").stdout)
    [kernel] = report["profile"]
    assert kernel["launches"] == 2
    assert kernel["flops"] == 2 * (2 * 10 * 16 * 16 + 10 * 16)
    assert kernel["bytes"] == 2 * 4 * (10 * 16 + 16 * 16 + 10 * 16)
    assert kernel["extents"] == ["10x16 by 16"]
    assert kernel["gflops_per_s"] == pytest.approx(kernel["flops"] / kernel["ms"] / 1e6)
    assert 0 < kernel["ms"] <= report["max_ms"]
    assert kernel["source_ops"] == [
        [{"op": "aten.mm", "line": line}, {"op": "aten.neg", "line": line + 1}] for line in (6, 8)
    ]


def test_profile_counts_each_trip_of_a_loop(bench):
    report = json.loads(bench("--function=repeat", "--input=1:7", "--profile", "--json").stdout)
    sines = [row for row in report["profile"] if row["flops"]]
    assert [(row["launches"], row["flops"]) for row in sines] == [(7, 7 * 8)]


def test_profile_of_a_rush_file_comes_from_its_source(bench, rushlight):
    rushlight("compile", "program.mlir", "-o", "program.rush")
    assert "aten.mm, aten.neg (lines 6-7)" in bench("--profile", program="program.rush").stdout


def test_trace_nests_launches_in_their_call(bench):
    assert "GFLOP/s" not in bench("--trace=trace.json").stdout
    call, first, second = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert call["name"] == "forward"
    assert second["args"]["source_ops"] == "aten.mm, aten.neg (lines 8-9)"
    assert 0 <= first["ts"] < first["ts"] + first["dur"] <= second["ts"]
    assert second["ts"] + second["dur"] <= call["dur"]


def test_trace_never_replaces_the_program(bench):
    assert "would overwrite" in bench("--trace=program.mlir", status=2).stderr
    assert Path("program.mlir").read_text() == PROGRAM
