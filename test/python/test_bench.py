"""The benchmark suite checks and reports what it runs. No test here depends on a speed."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx.parser
import pytest
from conftest import BUILD
from safetensors.numpy import load_file, save_file

from bench import report
from bench.case import Case, Failure
from bench.catalog import list_workloads
from bench.generation import race, worker
from bench.generation import report as generation_report
from bench.generation.files import Sizes
from bench.processes import Child
from bench.results import Result, Results
from bench.runner import measure_distance, measure_error

ROOT = Path(__file__).resolve().parents[2]
MATMUL = "matmul_f32_7x1001x1003_const"


@pytest.fixture
def suite(tmp_path):
    def run(*arguments, status=0):
        folders = [f"--cache={tmp_path}/cache", f"--output={tmp_path}"]
        command = [sys.executable, "-m", "bench", "--tiny", "--rounds=2", *folders, *arguments]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def read_rows(folder):
    return Results.load(folder / "results.json").workloads


def test_a_run_is_checked_reported_and_merged(suite, tmp_path):
    suite(MATMUL, "q8_decode", "--engines=rushlight,eager,onnxruntime")
    rows = read_rows(tmp_path)
    assert list(rows[MATMUL]) == ["rushlight", "eager", "onnxruntime"]
    for engine, result in [*rows[MATMUL].items(), *rows["q8_decode"].items()]:
        assert not result.failure and result.error < 1e-2
        assert len(result.seconds) == len(result.limits) == 2 and result.peak_bytes > 1e7
        assert result.has_torch == (engine == "eager")
    assert rows[MATMUL]["eager"].work == 2 * 7 * 33 * 33
    assert "| f32 7x1001x1003 const | " in (tmp_path / "results.md").read_text()
    assert "onnxruntime" in ElementTree.parse(tmp_path / "results.svg").getroot().itertext()

    (weights,) = tmp_path.glob(f"cache/{MATMUL}-*/weights.safetensors")
    save_file({key: 1.01 * value for key, value in load_file(weights).items()}, weights)
    progress = suite(MATMUL, "--engines=rushlight", status=1)
    assert "making rush" in progress and "making text" not in progress
    merged = read_rows(tmp_path)
    assert merged[MATMUL]["eager"] == rows[MATMUL]["eager"]
    assert not merged[MATMUL]["rushlight"].seconds
    assert "rushlight: wrong results: the error is 0.01" in (tmp_path / "results.md").read_text()


def test_bad_requests_are_refused(suite, tmp_path):
    assert "no workload matches 'brt'" in suite("brt", status=1)
    assert "'tvm' is not one of" in suite("--engines=eager,tvm", status=2)
    old = json.dumps({"setup": {"cpu": "another"}, "workloads": {}})
    (tmp_path / "results.json").write_text(old)
    assert "has cpu=another" in suite("bert", status=1)
    assert (tmp_path / "results.json").read_text() == old


def test_a_pair_of_texts_is_timed_and_checked(suite, tmp_path):
    def write(name, size, op):
        type_ = f"!torch.vtensor<[{size},8],f32>"
        (tmp_path / f"{name}.mlir").write_text(
            f"func.func @forward(%x: {type_}) -> {type_} {{\n"
            f"  %y = torch.aten.{op} %x : {type_} -> {type_}\n  return %y : {type_}\n}}\n"
        )

    write("a_static", 3, "tanh")
    write("a_dynamic", "?", "tanh")
    write("b_static", 3, "tanh")
    write("b_dynamic", "?", "sin")
    suite("text_?_symbolic", f"--pairs={tmp_path}", status=1)
    rows = {name: row["rushlight"] for name, row in read_rows(tmp_path).items()}
    assert [name for name, result in rows.items() if result.seconds] == [
        "text_a",
        "text_a_symbolic",
        "text_b",
    ]
    assert "wrong results" in rows["text_b_symbolic"].failure


# The packages that the tests do not install, by the module of the models that need them.
PACKAGES = {"vision": "torchvision", "diffusion": "diffusers", "int8": "timm"}


@pytest.mark.slow
@pytest.mark.parametrize("package", [None, *PACKAGES.values()])
def test_every_workload_runs_on_rushlight_and_eager(suite, tmp_path, package):
    if package:
        pytest.importorskip(package)
    names = [w.name for w in list_workloads() if PACKAGES.get(w.builder.split(".")[0]) == package]
    suite("--engines=rushlight,rushlight-unfrozen,eager", *names)
    rows = read_rows(tmp_path)
    assert list(rows) == names
    assert not [
        result.failure for row in rows.values() for result in row.values() if result.failure
    ]


def test_errors_notice_nan_and_shapes():
    expected = [np.float32([1, -4]), np.float32([100])]
    assert measure_error([np.float16([2, -4]), np.float32([101])], expected) == 0.25
    assert measure_error([expected[0], np.float32([np.nan])], expected) == np.inf
    assert measure_distance([np.float32([3, 5])], [np.float32([3, 4])]) == pytest.approx(0.2)
    with pytest.raises(Failure, match="shapes"):
        measure_error(expected[:1], expected)


def test_a_child_has_a_time_limit_and_explains_errors(tmp_path):
    case = Case(list_workloads()[0], tmp_path, 1, 1, 1)
    child = Child(tmp_path / "log", has_torch=False)
    try:
        with pytest.raises(Failure, match="FileNotFoundError"):
            child.ask("worker:load", "frozen:Frozen", case, activity="loading", seconds=100)
        with pytest.raises(Failure, match=r"waiting takes over 0\.1 s"):
            child.ask("worker:time.sleep", 100, activity="waiting", seconds=0.1)
    finally:
        child.close()


def test_targets_follow_from_the_figures():
    def timed(seconds, run="first", **fields):
        return Result(run, seconds=[seconds] * 3, limits=[100] * 3, work=90, **fields)

    rows = {
        "bert": {
            "rushlight": timed(1, compile_seconds=1, peak_bytes=500),
            "rushlight-1-thread": timed(1.9),
            "onnxruntime": timed(2, peak_bytes=400),
            "iree": timed(3, compile_seconds=8),
            "inductor": Result("first", failure="no compiler"),
        },
        "vit": {"rushlight": timed(2, "second"), "eager": timed(1)},
        "q8_decode": {"rushlight": Result("first", failure="wrong"), "iree": timed(1)},
        "minilm_int8_1x16": {
            "rushlight": timed(1, error=0.1),
            "onnxruntime-dynamic": timed(1.2, error=0.08),
            "openvino-nncf": timed(2, error=0.3),
        },
        "resnet18_training": {"rushlight-unfrozen": timed(1), "eager": timed(1.045)},
        "bert_bf16": {"rushlight": timed(1), "eager": timed(3), "openvino": timed(2)},
        "image": {"rushlight": timed(1, compile_seconds=1)},
        "image_symbolic": {"rushlight": timed(1.25, compile_seconds=1.25)},
    }
    ops = {
        "topk": {"rushlight": timed(2), "eager": timed(1)},
        "pow": {"rushlight": Result("first", failure="wrong results")},
    }
    setup = {"cpu": "any", "threads": 2, "tiny": False}
    text = report.spell(list_workloads(), Results(setup, rows, ops))
    for expected in [
        "best peer | **missed** on 1 of 2 | ViT-base: 0.50x, 50.0% short (from different runs) |",
        "2 of 21 models: 1.00x, 23.1% short",
        "85% of the peak | **missed** on 1 of 2 | ViT-base: 45%, 47.1% short |",
        "75% of the bandwidth | **missed** on 1 of 1 | Llama Q8_0, decode: no result |",
        "as fast as one | met on 1 of 1 | BERT-base, 128 tokens: 1.90x |",
        "`iree-compile` | **missed** on 1 of 1 | BERT-base, 128 tokens: 8.00x, 20.0% short |",
        "Inductor's first call | not measured |",
        "ONNX Runtime's | **missed** on 1 of 1 | BERT-base, 128 tokens: 0.80x, 20.0% short |",
        "1. inductor: no compiler",
        "on its best peer | met on 1 of 1 | MiniLM int8, 1x16 tokens: 1.20x |",
        "as on that peer | **missed** on 1 of 1 | MiniLM int8, 1x16 tokens: 0.80x, 20.0% short |",
        "| MiniLM int8, 1x16 tokens | 10.0% | 8.0% | 30.0% |",
        "ResNet-18 training, 16 x 112 x 112: 1.04x, 5.0% short |",
        "in eager PyTorch | met on 1 of 1 | BERT-base bf16, 128 tokens: 3.00x |",
        "static ones | **missed** on 1 of 1 | Three convolutional blocks, 56 x 56, symbolic: 0.80x",
        "as long to compile | met on 1 of 1 |",
        "eager's speed | **missed** on 2 of 2 | topk: 0.50x, 47.4% short; pow: no result |",
    ]:
        assert expected in text


def test_divergence_is_kullback_leiblers():
    expected, logits = np.log([[0.5, 0.5], [0.9, 0.1]]), np.log([[0.25, 0.75], [0.9, 0.1]]) + 500
    assert worker.measure_divergence(expected, logits) == pytest.approx(np.log(4 / 3) / 4)


def test_generation_is_set_beside_the_better_of_llama_cpps_settings(tmp_path):
    def timed(prefill, decode, peak, divergence):
        rounds = [{100: [seconds, seconds, 99]} for seconds in (prefill, decode)]
        return race.Figures(0.5, *rounds, peak, divergence)

    figures = {
        "rushlight": timed(1, 0.1, 110e6, 0.03),
        "llama.cpp-flash": timed(8, 0.4, 100e6, 0.04),
        "llama.cpp-plain": timed(9, 0.2, 200e6, 0.02),
    }
    races = [race.Race("file", Sizes(9, 890_000_000, 1_000_000), 20e9, figures)]
    settings = race.Settings(tmp_path, list(figures), [100], 20, 3, 2, True)
    text = generation_report.spell(races, settings, "")
    for expected in [
        "| prompt of 100 | 100.0 | 12.5 | 8.00 |",
        "| decoding after 100 | 10.0 | 5.0 | 2.00 | 10.0 (50%) | 5.0 (25%) |",
        "mean of 2 ratios is 4.00, and the least is 2.00",
        "| file | 110 | 100 | 1.10 | 0.50 | 0.50 | 0.03 | 0.02 | 1.50 |",
    ]:
        assert expected in text


def test_a_comparison_notices_other_kernels(tmp_path):
    def compare(old):
        program = ROOT / "examples/transformer.mlir"
        flags = [f"--new={BUILD}", "--cpus=x86-64-v3", f"--output={tmp_path}"]
        command = [sys.executable, "-m", "bench.compare", old, program, *flags]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)

    same = compare(BUILD)
    assert (same.returncode, same.stdout.split()[-2:]) == (0, ["the", "same"]), same.stderr

    # A build that generates code for wider vectors than it was asked to.
    other = tmp_path / "other/bin/rushlight-opt"
    other.parent.mkdir(parents=True)
    other.write_text(f'#!/bin/bash\nexec {BUILD}/bin/rushlight-opt "${{@/-v3/-v4}}"\n')
    other.chmod(0o755)
    changed = compare(other.parents[1])
    assert changed.returncode == 1 and "other kernels and plan" in changed.stdout
    assert "vector<16xf32>" in (tmp_path / "transformer.x86-64-v3.kernels.diff").read_text()


def test_any_onnx_file_is_raced_and_checked(tmp_path):
    graph = "g (float[batch, width] x) => (float[] y) { y = %s(x) }"
    for op in ("Tanh", "RandomNormalLike"):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph % op}')
        onnx.save(model, tmp_path / f"{op}.onnx")
    flags = [f"--cache={tmp_path}", f"--output={tmp_path}", "--rounds=1", "--size=width=64"]
    files = [tmp_path / "Tanh.onnx", tmp_path / "RandomNormalLike.onnx"]
    command = [sys.executable, "-m", "bench.onnx_files", *files, *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    sound, wrong = json.loads((tmp_path / "onnx.json").read_text())["races"]
    assert not sound["failure"] and len(sound["seconds"]) == len(sound["load_seconds"]) == 3
    assert wrong["failure"].startswith("the results differ") and not wrong["seconds"]
    assert "The geometric mean is" in done.stdout
