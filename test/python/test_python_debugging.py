"""`inspect`, `profile` and `check_finite` in Python, and kernels in other tools."""

import copy
import json
import linecache
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import opaque_ops
import pytest
import torch
import transformers
from conftest import ROOT, unsanitized
from test_manual import read_blocks
from test_profile import PROGRAM

import rushlight
from rushlight._torch import building

IDS = torch.arange(64).reshape(2, 32)


@pytest.fixture(autouse=True)
def fresh_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def make_bert():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=80, num_hidden_layers=3, **sizes)
    return transformers.BertModel(config).eval()


def compile_with(route, model, inputs, **flags):
    if route == "torch.compile":
        return torch.compile(model, backend="rushlight", options=flags)
    if route == "compile":
        return rushlight.compile(model, inputs, **flags)
    rushlight.compile(model, inputs).save("model.rush")
    return rushlight.load("model.rush", **flags)


def load_example(**flags):
    Path("program.mlir").write_text(PROGRAM)
    return rushlight.load("program.mlir", random_weights=True, **flags)


def slow(route):
    return pytest.param(route, marks=pytest.mark.slow)


class Repeated(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        for _ in range(12):
            x = self.inner(x).tanh()
        return x


@pytest.mark.parametrize("route", ["load", slow("torch.compile")])
def test_one_call_finds_the_slowest_layer_among_those_that_share_kernels(route):
    model = make_bert()
    slow = model.encoder.layer[1].intermediate
    wide = torch.nn.Sequential(torch.nn.Linear(32, 1024), torch.nn.Linear(1024, 32))
    slow.dense = torch.nn.Sequential(Repeated(wide), slow.dense)
    compiled = compile_with(route, model, (IDS,), threads=1)

    profile = compiled.profile(IDS) if route == "load" else rushlight.profile(compiled, IDS)

    # It has a hundred times the work of the others.
    assert profile.layers[0].name == "encoder.layer.1"
    assert {layer.name for layer in profile.layers} == {f"encoder.layer.{n}" for n in range(3)}
    assert profile.modules.keys() <= dict(model.named_modules()).keys()
    users = [{launch.op.module for launch in kernel.launches} for kernel in profile.kernels]
    assert any({f"encoder.layer.{n}.attention.self" for n in range(3)} <= each for each in users)
    # The bias and the residual are fused into this matmul, and the latter belongs to its parent.
    [launch] = profile.modules["encoder.layer.2.output.dense"].launches
    assert launch.extents.endswith("32 by 64") and launch.flops >= 2 * 64 * 32 * 64
    source = transformers.models.bert.modeling_bert.__file__
    assert launch.op.file == (os.path.basename(source) if route == "load" else source)
    assert "self.dense(" in linecache.getline(source, launch.op.line)
    total = sum(launch.ms for launch in profile.launches)
    assert sum(kernel.ms for kernel in profile.kernels) == pytest.approx(total)
    assert sum(module.own_ms for module in profile.modules.values()) == pytest.approx(total)
    assert profile.modules[""].ms == pytest.approx(total)
    assert profile.outside_ms > 0 and profile.ms == pytest.approx(total + profile.outside_ms)
    assert "encoder.layer.1 " in str(profile) and "modeling_bert.py:" in str(profile)
    if route == "load":
        saved = Path("model.rush").read_bytes()
        assert all(os.path.dirname(path).encode() not in saved for path in (source, __file__))


class Root(torch.nn.Module):
    def forward(self, x):
        return x.sqrt()


@pytest.mark.parametrize("route", ["compile", slow("load"), slow("torch.compile")])
def test_one_call_finds_the_module_that_makes_a_nan(route):
    model = make_bert()
    model.encoder.layer[1].intermediate.intermediate_act_fn = Root()
    with pytest.raises(rushlight.NonFiniteError, match="finite operands into NaN") as caught:
        compile_with(route, model, (IDS,), check_finite=True)(IDS)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.module == "encoder.layer.1.intermediate.intermediate_act_fn"
    assert (error.kind, error.op) == ("fault", "aten.sqrt")
    assert error.file == (Path(__file__).name if route == "load" else __file__)
    assert error.line == Root.forward.__code__.co_firstlineno + 1
    assert error.module in str(error)


@pytest.mark.slow
def test_a_nan_in_a_weight_is_blamed_on_the_module_that_reads_it():
    model = make_bert()
    compiled = compile_with("torch.compile", model, (IDS,), check_finite=True)
    # No token reads this row.
    model.embeddings.word_embeddings.weight[70] = torch.nan
    torch.testing.assert_close(compiled(IDS)[0], model(IDS)[0])
    model.encoder.layer[2].attention.self.key.weight[3, 4] = torch.nan
    with pytest.raises(rushlight.NonFiniteError, match="first to pass on a NaN") as caught:
        compiled(IDS)
    assert caught.value.module == "encoder.layer.2.attention.self.key"


def test_checks_pass_a_masked_nan_and_other_faults_and_are_not_saved():
    def model(x, index):
        return (2 * x).nan_to_num()[index].log()

    good = torch.tensor([1.0, torch.nan]), torch.tensor([0])
    program = rushlight.compile(model, good, check_finite=True)
    torch.testing.assert_close(program(*good), model(*good))
    with pytest.raises(rushlight.NonFiniteError, match="first to pass on a NaN") as caught:
        rushlight.compile(lambda x: (2 * x).sin(), good[:1], check_finite=True)(good[0])
    assert caught.value.op == "aten.mul.Scalar"
    with pytest.raises(rushlight.Error, match="77") as caught:
        program(good[0], torch.tensor([77]))
    assert type(caught.value) is rushlight.Error
    zero = good[0], torch.tensor([1])
    with pytest.raises(rushlight.NonFiniteError, match=r"infinity.*\n +return \(2 \* x\)"):
        copy.deepcopy(program)(*zero)
    program.save("model.rush")
    assert rushlight.load("model.rush")(*zero) == -torch.inf


def test_a_backward_pass_names_modules_too():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.ReLU(), Root())
    torch.nn.init.ones_(model[0].weight)

    def step(compiled, x):
        with torch.enable_grad():
            compiled(x).sum().backward()

    profile = rushlight.profile(step, compile_with("torch.compile", model, ()), torch.ones(3, 4))
    assert {launch.graph for launch in profile.modules["0"].launches} == {0, 1}
    with pytest.raises(rushlight.NonFiniteError) as caught:
        step(compile_with("torch.compile", model, (), check_finite=True), torch.zeros(3, 4))
    assert caught.value.module == "2"


@pytest.mark.filterwarnings("ignore::rushlight.FallbackWarning")
def test_equal_segments_are_compiled_once_and_keep_their_own_modules(monkeypatch):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return opaque_ops.matrix_exp(x.sin())

    texts, compile_text = [], building.compile_text
    monkeypatch.setattr(
        building,
        "compile_text",
        lambda text, *rest: texts.append(text) or compile_text(text, *rest),
    )
    model = torch.nn.Sequential(Layer(), Layer(), Layer())
    compiled = compile_with("torch.compile", model, (), cache=False)
    inspections = rushlight.inspect(compiled, torch.ones(2, 2))
    ops = [(op.name, op.module) for each in inspections for op in each.ops]
    assert ops == [("aten.sin", str(number)) for number in range(3)]
    assert len(texts) < 3


@pytest.mark.parametrize("route", [slow("compile"), "torch.compile"])
def test_inspect_names_the_modules_of_a_sliced_list(route):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=80, num_hidden_layers=2, use_cache=False, **sizes)
    model = transformers.LlamaModel(config).eval()
    compiled = compile_with(route, model, (IDS,))
    [inspection] = [compiled.inspect()] if route == "compile" else rushlight.inspect(compiled, IDS)
    modules = {op.module for op in inspection.ops}
    assert "layers.1.mlp.up_proj" in modules and modules <= dict(model.named_modules()).keys()


def test_inspect_gives_the_report_of_the_command(executable):
    program = load_example()
    size = program.inputs[0].sizes[0]
    inspection = program.inspect({size: 10})
    command = [executable, "inspect", "program.mlir", "--json", "--size=0.0=10"]
    assert inspection.report == json.loads(subprocess.check_output(command))
    assert inspection.flops == 2 * (2 * 10 * 16 * 16 + 10 * 16)
    assert inspection.memory["result_bytes"] == 10 * 16 * 4
    first = rushlight.TypedOp("aten.mm", "", "program.mlir", 6, f"f32[{size}, 16]")
    assert inspection.ops[0] == first
    assert "program.mlir:9" in str(inspection) and "--size" not in str(inspection)
    [called] = rushlight.inspect(program, np.ones((10, 16), "f4"))
    assert called.report == inspection.report
    assert "aten.neg" in inspection.graph.dot
    if shutil.which("dot"):
        assert "<svg" in inspection.graph._repr_svg_()
    for sizes in ({"rows": 1}, {size: -1}, {size: 1.5}):
        with pytest.raises(rushlight.Error, match="size") as caught:
            program.inspect(sizes)
        assert caught.value.kind == "usage"


def test_a_program_shows_its_signatures():
    program = load_example()
    rows = f"float32[{program.inputs[0].sizes[0]}, 16]"
    assert repr(program) == f"<rushlight.Program forward(x: {rows}) -> {rows}>"
    repeat = "repeat(x: float32[8], n: int64) -> float32[8]"
    assert repr(program.repeat) == f"<rushlight.Function {repeat}>"
    assert repr(program).endswith(f"\n  {repeat}>")


def test_profile_counts_the_trips_of_a_loop():
    profile = load_example().repeat.profile(np.ones(8, "f4"), n=7, runs=3)
    assert [(row.count, row.flops) for row in profile.launches if row.flops] == [(7, 7 * 8)]


def test_profile_changes_neither_state_nor_inputs():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            return x.add_(self.count.add_(1)) * 2

    x = torch.zeros(2)
    program = rushlight.compile(Counter(), (x.clone(),))
    assert program.profile(x).kernels and program.profile(x.numpy()).kernels
    assert x.tolist() == [0, 0]
    assert program(x).tolist() == [2, 2]


def test_profile_refuses_what_it_cannot_time():
    with pytest.raises(rushlight.Error, match="runs must be"):
        load_example().profile(np.ones((1, 16), "f4"), runs=0)
    with pytest.raises(rushlight.Error, match="no code of Rushlight's"):
        rushlight.profile(torch.sin, torch.ones(1))


def test_kernels_show_in_torch_profiler():
    program, x = load_example(), torch.ones(5, 16)
    [kernel] = program.profile(x).kernels
    failing = rushlight.compile(lambda x, index: x[index], (x, torch.tensor([0])))
    with torch.profiler.profile() as profiler:
        with pytest.raises(rushlight.Error):
            failing(x, torch.tensor([77]))
        program(x)
    events = [event for event in profiler.events() if event.name == kernel.name]
    assert len(events) == 2
    # The kernel that failed has been closed.
    assert all(event.cpu_parent is None for event in events)


@pytest.mark.slow
def test_the_example_in_the_manual(capsys):
    [example] = read_blocks(ROOT / "docs/debugging.md", "python")
    exec(example, {})
    assert "modeling_bert.py" in capsys.readouterr().out.splitlines()[-1]


@pytest.fixture
def kernel_folder(monkeypatch):
    Path("program.mlir").write_text(PROGRAM)
    monkeypatch.setenv("RUSHLIGHT_KERNEL_DIR", "kernels")
    return Path("kernels")


def test_kernels_are_loaded_from_a_folder_only_if_it_is_private(kernel_folder):
    program = load_example()
    [file] = kernel_folder.iterdir()
    assert str(file.resolve()) in Path("/proc/self/maps").read_text()
    assert program(np.ones((1, 16), "f4")).shape == (1, 16)
    kernel_folder.chmod(0o777)
    with pytest.raises(rushlight.Error, match="others can write to RUSHLIGHT_KERNEL_DIR"):
        load_example()


@unsanitized
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["gdb", "perf"])
def test_kernels_have_names_in(tool, kernel_folder):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    script = """import numpy, rushlight
program = rushlight.load("program.mlir", random_weights=True, threads=1)
x = numpy.ones((4096, 16), "f4")
for _ in range(3000): program(x)"""
    [kernel] = load_example().profile(np.ones((4096, 16), "f4")).kernels
    python = [sys.executable, "-c", script]
    if tool == "gdb":
        steps = ["set breakpoint pending on", f"break '{kernel.name}'", "run", "backtrace 1"]
        command = ["gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), "--args", *python]
        assert f" in {kernel.name} ()" in subprocess.check_output(command, text=True)
    else:
        subprocess.run(["perf", "record", "-N", "-e", "cpu-clock:u", *python], check=True)
        assert kernel.name in subprocess.check_output(["perf", "report", "--stdio"], text=True)
