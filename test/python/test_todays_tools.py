"""Files pass both ways between Rushlight and the installed torch-mlir, IREE and gguf."""

import json
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from peers import OPTIMIZER, TO_LINALG, TORCH_MLIR
from safetensors.numpy import save_file

IREE_OPT = str(Path(sys.executable).with_name("iree-opt"))
MASK = np.arange(120).reshape(2, 60) % 7 == 0
BUILTIN = f"""
!t = tensor<2x2xf32>
!mask = tensor<2x60xi1>
#all = affine_map<(i, j) -> (i, j)>
func.func @main(%x: !t) -> (!t, !mask) {{
  %mask = arith.constant dense<{json.dumps(MASK.tolist())}> : !mask
  %wide = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi8>
  %0 = linalg.generic {{iterator_types = ["parallel", "parallel"],
          indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i * 2 + j)>, #all]}}
      ins(%x, %wide : !t, tensor<4xi8>) outs(%x : !t) {{
  ^bb0(%a: f32, %b: i8, %c: f32):
    %long = arith.extui %b nneg : i8 to i32
    %real = arith.uitofp %long : i32 to f32
    %sum = arith.addf %a, %real : f32
    linalg.yield %sum : f32
  }} -> !t
  return %0, %mask : !t, !mask
}}
"""
IREE = """
!t = tensor<2x2xf32>
util.global private mutable @start = #util.uninitialized : !t
util.global private @order : tensor<2xi32>
util.initializer {
  %0 = arith.constant dense<[1, 0]> : tensor<2xi32>
  util.global.store %0, @order : tensor<2xi32>
  util.return
}
util.func public @main(%v: !t) -> !t {
  %zeros = util.global.load @start : !t
  %order = util.global.load @order : tensor<2xi32>
  %scale = arith.constant 1.0 : f32
  %mean = iree_linalg_ext.attention <indexing_maps = [
        affine_map<(m, d, k, n) -> (m, d)>, affine_map<(m, d, k, n) -> (k, d)>,
        affine_map<(m, d, k, n) -> (k, n)>, affine_map<(m, d, k, n) -> ()>,
        affine_map<(m, d, k, n) -> (m, n)>]>
      ins(%zeros, %zeros, %v, %scale : !t, !t, !t, f32) outs(%zeros : !t) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> !t
  %sum = arith.addf %mean, %v : !t
  %moved = flow.tensor.transfer %sum : !t to #hal.device.promise<@other>
  %0 = iree_linalg_ext.gather dimension_map = [0] ins(%moved, %order : !t, tensor<2xi32>)
      outs(%zeros : !t) -> !t
  util.return %0 : !t
}
"""
INPUT = "--input=2x2xf32=10 20 30 40"
each_form = pytest.mark.parametrize("form", [[], ["--emit-bytecode"]], ids=["text", "bytecode"])


def convert(data, *command):
    done = subprocess.run(command, input=data, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[:2000]
    return done.stdout


@each_form
@pytest.mark.parametrize("tool", [TORCH_MLIR, IREE_OPT], ids=["torch-mlir", "iree"])
def test_linalg_and_bools_go_there_and_back(rushlight, tool, form):
    theirs = convert(BUILTIN.encode(), tool, *form)
    lowered = convert(theirs, OPTIMIZER, TO_LINALG, *form)
    for program in (theirs, convert(lowered, tool, *form)):
        Path("p").write_bytes(program)
        done = rushlight("run", "p", INPUT, "--output=-", "--output=@mask.npy")
        assert "[11 32][23 44]" in done.stdout
        np.testing.assert_array_equal(np.load("mask.npy"), MASK)


@each_form
def test_the_ops_of_iree_go_there_and_back(rushlight, form):
    theirs = convert(IREE.encode(), IREE_OPT, *form)
    Path("p").write_bytes(convert(convert(theirs, OPTIMIZER, *form), IREE_OPT, *form))
    assert "[50 70][30 50]" in rushlight("run", "p", INPUT).stdout


def test_a_rounding_mode_is_not_overlooked(rushlight):
    text = BUILTIN.replace("%a, %real", "%a, %real upward")
    Path("p").write_bytes(convert(text.encode(), TORCH_MLIR, "--emit-bytecode"))
    assert "rounding mode" in rushlight("run", "p", INPUT, status=1).stderr


def test_the_pipeline_of_torch_mlir_fx():
    text = b"""func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor {
      %0 = torch.aten.neg %x : !torch.vtensor<[2],f32> -> !torch.vtensor
      return %0 : !torch.vtensor
    }"""
    pipeline = (
        "-pass-pipeline=builtin.module(func.func(torch-match-quantized-custom-ops), "
        "torchdynamo-export-to-torch-backend-pipeline{ extra-library=})"
    )
    assert b"-> !torch.vtensor<[2],f32> {" in convert(text, OPTIMIZER, pipeline)


def write_reader(key, tensor):
    Path("p.mlir").write_text(f"""
        util.global private @w = #flow.parameter.named<"model"::"{key}"> : {tensor}
        func.func @main() -> {tensor} {{
          %0 = util.global.load @w : {tensor}
          return %0 : {tensor}
        }}""")


def test_a_split_gguf_with_blocks_and_lost_ones(rushlight):
    blocks = np.arange(2 * 144, dtype="u1").reshape(2, 144)
    writer = gguf.GGUFWriter("m.gguf", "llama", split_max_tensors=1)
    writer.add_tensor("gate", np.float32([1, 2]))
    writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    run = ["run", "p.mlir", "--parameters=m-00001-of-00002.gguf"]
    write_reader("gate", "tensor<1x1x2xf32>")
    assert "=[[1 2]]" in rushlight(*run).stdout
    write_reader("gate", "tensor<2x1xf32>")
    assert "does not fit" in rushlight(*run, status=1).stderr
    write_reader("blocks", "tensor<2x144xi8>")
    rushlight(*run, "--output=@blocks.bin")
    assert Path("blocks.bin").read_bytes() == blocks.tobytes()
    write_reader("blocks", "tensor<2x256xf16>")
    assert "quantised as Q4_K" in rushlight(*run, status=1).stderr
    rushlight(*run, "--output=@m-00002-of-00002.gguf", status=2)


def test_unsigned_bytes_fit_only_a_type_with_no_sign(rushlight):
    save_file({"w": np.uint8([200, 1])}, "w.safetensors")
    write_reader("w", "tensor<2xi8>")
    rushlight("compile", "p.mlir", "-o", "p.rush")
    rushlight("compile", "p.mlir", "-o", "contract.mlir")
    for program in ("p.rush", "contract.mlir"):
        assert "=-56 1" in rushlight("run", program, "--parameters=w.safetensors").stdout
    Path("p.mlir").write_text("""func.func @main() -> !torch.vtensor<[2],si8> {
      %0 = torch.vtensor.literal(dense_resource<w> : tensor<2xsi8>) : !torch.vtensor<[2],si8>
      return %0 : !torch.vtensor<[2],si8>
    }""")
    done = rushlight("run", "p.mlir", "--parameters=w.safetensors", status=1)
    assert "does not fit" in done.stderr


def test_tied_keys_and_the_causes_behind_an_index(rushlight):
    save_file({"embed": np.float32([4])}, "shard", metadata={"format": "pt", "head": "embed"})
    Path("index.json").write_text(json.dumps({"weight_map": {"embed": "shard"}}))
    write_reader("head", "tensor<1xf32>")
    run = ["run", "p.mlir", "--parameters=index.json"]
    assert "1xf32=4" in rushlight(*run).stdout
    Path("shard").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in rushlight(*run, status=1).stderr
    Path("shard").write_text(Path("index.json").read_text())
    assert "it is JSON" in rushlight(*run, status=1).stderr


def test_the_flags_of_irees_tools(rushlight):
    Path("p.mlir").write_text(IREE)
    Path("inner").write_text('--input="2x2xf32=10 20 30 40"\r\n')
    Path("flags").write_text("# A comment\n\n  --module=p.mlir\n--flagfile=inner\n")
    done = rushlight("run", "--flagfile=flags", "--module_mode=mmap", "--print_statistics=false")
    assert "[50 70][30 50]" in done.stdout
    bench = ["bench", "p.mlir", "--benchmark_min_time=3x", "--benchmark_min_warmup_time=0"]
    limits = ["--task_topology_group_count=0", "--task_topology_max_group_count=1"]
    report = json.loads(rushlight(*bench, *limits, "--benchmark_format=json").stdout)
    assert (report["runs"], report["threads"]) == (3, 1)
    assert " ns median" in rushlight(*bench, "--time_unit=ns").stdout
    assert "No such file" in rushlight("run", "--flagfile=absent", status=2).stderr
