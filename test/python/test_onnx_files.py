"""Reading `.onnx` files, whatever their ops."""

import json
import os
import pickle
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node
from onnx_files import (
    BIAS,
    ROWS,
    WEIGHT,
    call,
    declare,
    list_samples,
    make_branches,
    make_function,
    make_functions,
    make_linear,
    make_model,
    make_sparse,
    make_typed_data,
)
from safetensors.numpy import load_file, save_file

from rushlight import Error, load

EXPECTED = ROWS @ WEIGHT + BIAS


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_model(model, *arguments, **flags):
    Path("model.onnx").write_bytes(model.SerializeToString())
    return load("model.onnx", *arguments, **flags)


def save_with_external_data(model, path="model/model.onnx"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).with_name("data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def assert_close(actual, expected=EXPECTED):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_inputs_outputs_and_sizes_keep_their_names():
    program = load_model(make_linear())
    program.save("model.rush")
    for each in (program, load("model.rush"), pickle.loads(pickle.dumps(program))):
        values = [(value.name, value.sizes) for value in (*each.inputs, *each.outputs)]
        assert values == [("x:0", ("batch", 40)), ("y", ("batch", 32))]
        assert_close(each(**{"x:0": ROWS}))


def test_which_sizes_are_one_symbol():
    declared = {
        "a": ["n", "past + 1", -1, 0],
        "b": ["n", "past___1", "?"],
        "c": ["side", "side", "?"],
    }
    inputs = [declare(name, sizes) for name, sizes in declared.items()]
    nodes = [make_node("Neg", ["b"], ["t"]), make_node("Neg", ["t"], ["y"])]
    # The sizes of other values are wrong, as they often are in real files.
    model = make_model(nodes, inputs, [declare("y", ["n", "n", 9])], value_info=[declare("t", [1])])
    program = load_model(model)
    assert [each.sizes for each in program.inputs] == [
        ("n", "past___1_", "a_2", 0),
        ("n", "past___1", "b_2"),
        ("in2.0", "in2.1", "in2.2"),
    ]
    a, b, c = (np.ones(sizes, "f4") for sizes in [(2, 1, 1, 0), (2, 3, 4), (5, 6, 7)])
    assert_close(program(a, b, c), b)


def test_sizes_of_one_name_may_differ(rushlight):
    inputs = [declare(name, ["batch", "length"]) for name in "ab"]
    program = load_model(make_model([make_node("Concat", "ab", "y", axis=1)], inputs, ["y"]))
    for length in (3, 2, 1):
        assert_close(program(ROWS[:, :3], b=ROWS[:, 3 : 3 + length]), ROWS[:, : 3 + length])
    with pytest.raises(Error, match="Concat"):
        program(ROWS, ROWS[:2])
    rushlight("compile", "model.onnx", "--input=1x2xf32=0", "--input=1x3xf32=0", "-o", "model.rush")
    sizes = [each.sizes for each in load("model.rush").inputs]
    assert sizes == [("batch", "a_1"), ("batch", "b_1")]


def test_initialisers_are_no_inputs():
    model = make_linear()
    model.ir_version = 3
    model.graph.input.insert(0, declare("fc.bias", [32]))
    assert_close(load_model(model)(ROWS))


def test_local_functions():
    x = np.array([-8, -16], "f4")
    assert_close(load_model(make_functions())(x), np.outer([0.5, 0.25, 0.01, 0.125, -1], x))


def test_a_local_function_keeps_its_own_opset():
    # Until opset 13, Softmax took all axes from the given one on as one.
    old = make_function("Old", [make_node("Softmax", ["a"], ["b"], axis=0)], opset=11)
    model = make_model([call("Old", "x", "y")], [declare("x", [2, 2])], ["y"], functions=[old])
    assert_close(load_model(model)(np.ones((2, 2), "f4")), np.full((2, 2), 0.25))


def test_subgraphs_and_unsorted_nodes():
    program, x = load_model(make_branches()), np.array([3], "f4")
    assert_close([program(np.array(flag), x) for flag in (True, False)], [[4] * 2000, [6] * 2000])


def test_sparse_tensors():
    assert_close(load_model(make_sparse())(), [[[0, 5, 0], [0, 0, 7]]] * 2)


def test_data_in_the_field_of_each_type():
    lacking = {"UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128", "FLOAT8E8M0"}
    lacking |= {"FLOAT6E2M3", "FLOAT6E3M2"}
    dtypes = [code for name, code in TensorProto.DataType.items() if name not in lacking]
    parts = [make_typed_data(dtype, count) for dtype in dtypes for count in (7, 1027)]
    graphs = [onnx.compose.add_prefix(part, f"{n}/").graph for n, part in enumerate(parts)]
    fields = ("node", "input", "output", "initializer")
    joined = [[item for graph in graphs for item in getattr(graph, name)] for name in fields]
    for graph, result in zip(graphs, load_model(make_model(*joined, opset=25))(), strict=True):
        tensor = graph.initializer[0]
        assert result.tolist() == [n % 2 for n in range(*tensor.dims)], tensor.data_type


def test_elements_of_six_bits_are_packed(executable):
    model = make_typed_data(TensorProto.FLOAT6E2M3, 7)
    packed = numpy_helper.from_array(numpy_helper.to_array(model.graph.initializer[0])).raw_data
    text = subprocess.check_output([f"{executable}-opt", "-"], input=model.SerializeToString())
    assert len(packed) == 6 and f'"0x08000000{packed.hex().upper()}"' in text.decode()


def test_given_weights_replace_large_and_small_initialisers():
    load_model(make_linear()).save("model.rush")
    for path in ("model.onnx", "model.rush"):
        assert_close(load(path, {"fc/weight": -WEIGHT})(ROWS), BIAS - ROWS @ WEIGHT)
        assert_close(load(path, {"fc.bias": -BIAS})(ROWS), ROWS @ WEIGHT - BIAS)
        with pytest.raises(Error, match=r"'fc.bias' is f32\[3\]"):
            load(path, {"fc.bias": BIAS[:3]})


def test_rebuilding_in_place_loses_no_small_initialiser():
    load_model(make_linear()).save("model.rush")
    load("model.rush", {"fc.bias": BIAS}).save("model.rush")
    with pytest.raises(Error, match="in place would lose its constants"):
        load("model.rush", {"fc.bias": -BIAS}).save("model.rush")
    assert_close(load("model.rush")(ROWS))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_unsigned_arrays_are_taken_as_they_are(dtype):
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [make_node("Identity", ["x"], ["y"])]
    program = load_model(make_model(nodes, [declare("x", [2], kind)], ["y"], {}))
    largest = min(np.iinfo(dtype).max, 2**63 - 1)
    assert program(x=np.array([1, largest], dtype)).tolist() == [1, largest]
    with pytest.raises(Error, match="dtype"):
        program(np.array([1, 2**63], np.uint64))


def test_changed_external_data_is_noticed():
    assert_close(load(save_with_external_data(make_linear()))(ROWS))
    data = Path("model/data")
    (-np.fromfile(data, "f4")).tofile(data)
    program = load("model/model.onnx")
    assert_close(program(ROWS), -EXPECTED)
    with pytest.raises(Error, match="would overwrite the program or its weights"):
        program.save(data)
    program.save("model.rush")
    shutil.rmtree("model")
    assert_close(load("model.rush")(ROWS), -EXPECTED)


def test_large_external_data_is_mapped():
    table = np.arange(5_000_000, dtype="i4").reshape(-1, 4)
    inputs = [declare("row", [], TensorProto.INT64)]
    model = make_model([make_node("Gather", ["t", "row"], ["y"])], inputs, ["y"], {"t": table})
    program = load(save_with_external_data(model))
    assert program(np.array(1_000_000)).tolist() == table[1_000_000].tolist()
    assert str(Path("model/data").resolve()) in Path("/proc/self/maps").read_text()


def test_a_snapshot_in_the_cache_of_the_hub():
    save_with_external_data(make_linear())
    for folder in ("blobs", "snapshots/main"):
        Path(folder).mkdir(parents=True)
    for name, blob in [("model.onnx", "12"), ("data", "34")]:
        Path("model", name).rename(f"blobs/{blob}")
        Path("snapshots/main", name).symlink_to(f"../../blobs/{blob}")
    assert_close(load("snapshots/main/model.onnx")(ROWS))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../outside", "must be in the model's own folder"),
        ("location", "{folder}/outside", "must be in the model's own folder"),
        ("location", "link", "leads out of the model's own folder"),
        ("location", "up/outside", "leads out of the model's own folder"),
        ("location", "absent", "absent', which cannot be read: No such file"),
        ("location", "pipe", "which is not a file"),
        ("location", "", "has no location"),
        ("offset", "200", "is cut off or corrupt"),
        ("offset", "-1", "no count of bytes"),
        ("length", "8", r"has 8 bytes, but f32\[40, 32\] needs 5120"),
    ],
)
def test_external_data_is_checked(key, value, message):
    path = save_with_external_data(make_linear())
    shutil.copy("model/data", "outside")
    Path("model/link").symlink_to("../outside")
    Path("model/up").symlink_to("..")
    os.mkfifo("model/pipe")
    model = onnx.load(path, load_external_data=False)
    entries = {entry.key: entry for entry in model.graph.initializer[0].external_data}
    entries[key].value = value.format(folder=Path.cwd())
    Path(path).write_bytes(model.SerializeToString())
    with pytest.raises(Error, match=f"^model/model.onnx: tensor 'fc/weight': .*{message}"):
        load(path)


def set_field(find, name, value):
    return lambda model: setattr(find(model), name, value)


def add_endless_calls(model, width):
    for level in range(50):
        callee = f"F{level + 1}" if width > 1 else "F0"
        nodes = [call(callee, "a", "b" * (number + 1)) for number in range(width)]
        model.functions.append(make_function(f"F{level}", nodes))
    model.functions.append(make_function("F50", [make_node("Neg", ["a"], ["b"])]))
    model.graph.node.append(call("F0", "y", "z"))


DAMAGE = {
    "node '/fc/Add': error: the value 'b' is used, but": lambda m: m.graph.node[1].input.append(
        "b"
    ),
    "the value 'y' is defined twice": lambda model: model.graph.node[0].output.append("y"),
    "cycle, through node '/fc/Add'": lambda model: model.graph.node[0].input.append("y"),
    r"'fc.bias': it has 1 byte, but f32\[32\] needs 128": set_field(
        lambda model: model.graph.initializer[1], "raw_data", b"1"
    ),
    "element type 99": set_field(lambda model: model.graph.initializer[1], "data_type", 99),
    "has IR version 31": set_field(lambda model: model, "ir_version", 31),
    "no opset of the standard ops": lambda model: model.opset_import.pop(0),
    "has no outputs": lambda model: model.graph.output.pop(),
    "does a function call itself": lambda model: add_endless_calls(model, width=1),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_model(message):
    model = make_linear()
    DAMAGE[message](model)
    with pytest.raises(Error, match=f"^model.onnx: .*{message}"):
        load_model(model)


@pytest.mark.slow
def test_calls_that_double_at_each_level():
    model = make_linear()
    add_endless_calls(model, width=2)
    with pytest.raises(Error, match="expand to more than"):
        load_model(model)


def test_every_cut_is_reported():
    model = make_sparse()
    model.opset_import.pop()
    whole = model.SerializeToString()
    for length in range(len(whole)):
        Path("model.onnx").write_bytes(whole[:length])
        with pytest.raises(Error, match=r"^model\.onnx: this ONNX file is cut off"):
            load("model.onnx")


@pytest.mark.parametrize("count", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_changed_bytes_give_a_program_or_an_error(count):
    generator, kinds = random.Random(0), []
    for model in list_samples():
        for _ in range(count):
            data = bytearray(model.SerializeToString())
            data[generator.randrange(min(len(data), 600))] = generator.randrange(256)
            Path("model.onnx").write_bytes(data)
            try:
                load("model.onnx", cache=False)
            except Error as error:
                kinds.append(error.kind)
    assert kinds and "internal" not in kinds


def test_unsupported_ops_are_listed_by_node():
    nodes = [
        make_node("Nothing", ["x"], ["t"], name="first"),
        make_node("Relu", ["t"], ["y"], domain="com.example"),
    ]
    with pytest.raises(Error, match=r"(?s)node 'first'.*Nothing.*node 'y'.*Relu") as caught:
        load_model(make_model(nodes, [declare("x", [2])], ["y"]))
    assert caught.value.kind == "unsupported"


def test_a_fault_in_a_call_names_its_node():
    node = make_node("Gather", ["x", "index"], ["y"], name="/lookup")
    model = make_model([node], [declare("x", [2]), declare("index", [1], TensorProto.INT64)], ["y"])
    with pytest.raises(Error, match=r"model\.onnx: node '/lookup': error: "):
        load_model(model)(np.ones(2, "f4"), np.array([5]))


def test_reports_have_the_ops_and_their_modules():
    program = load_model(make_linear())
    ops = [(each.name, each.module) for each in program.inspect().ops]
    assert ops == [("onnx.MatMul", "fc"), ("onnx.Add", "fc")]
    assert "fc" in program.profile(ROWS, runs=1).modules


@pytest.fixture
def check_run(rushlight):
    save_file({"0": ROWS}, "inputs.safetensors")

    def check(*words, expected=EXPECTED, **options):
        flags = ["--input=@inputs.safetensors", "--output=@outputs.safetensors"]
        rushlight("run", *words, *flags, **options)
        assert_close(load_file("outputs.safetensors")["0"], expected)

    return check


def test_commands_that_run_a_model(rushlight, check_run):
    path = save_with_external_data(make_linear())
    check_run(path)
    check_run(path, "--return=%/fc/product", expected=ROWS @ WEIGHT)
    assert "7x32xf32=" in rushlight("run", path, "--random-inputs", "--size=batch=7").stdout
    assert json.loads(rushlight("bench", path, "--runs=1", "--json").stdout)["runs"] == 1
    report = rushlight("inspect", path).stdout
    assert "compiles" in report and "onnx.MatMul" in report and "f32[batch, 40]" in report

    check_run("-", input=make_linear().SerializeToString(), text=False)
    refusal = rushlight("run", "-", input=Path(path).read_bytes(), text=False, status=1).stderr
    assert b"cannot be found from a pipe" in refusal


@pytest.mark.parametrize("emit", ["rush", "torch", "linalg"])
def test_what_compile_writes(rushlight, check_run, emit):
    path, output = save_with_external_data(make_linear()), f"output.{emit}"
    words = ["compile", path, f"--emit={emit}", "-o", output]
    rushlight(*words)
    check_run(output)
    assert "would lose the weights" in rushlight(*words, "--weights=external", status=2).stderr
    rushlight(*words, "--weights=external", "--externalize=weights.safetensors")
    assert list(load_file("weights.safetensors")) == ["fc/weight"]
    check_run(output, "--parameters=weights.safetensors")


def test_a_rush_file_is_compiled_again_from_its_model(rushlight, check_run):
    rushlight("compile", save_with_external_data(make_linear()), "-o", "model.rush")
    shutil.rmtree("model")
    rushlight("compile", "model.rush", "-O0", "-o", "model.rush")
    check_run("model.rush")


def test_text_that_is_made_of_a_model_stands_alone(rushlight, check_run, executable):
    path = save_with_external_data(make_linear())
    rushlight("extract", path, "--return=%/fc/product", "-o", "part.mlir")
    check_run("part.mlir", expected=ROWS @ WEIGHT)
    subprocess.run([f"{executable}-opt", path, "-o", "whole.mlir"], check=True)
    assert 'torch.operator "onnx.MatMul"' in Path("whole.mlir").read_text()
    check_run("whole.mlir")
    pipeline = "--torch-onnx-to-torch-backend-pipeline"
    assert b"torch.aten." in subprocess.check_output([f"{executable}-opt", "whole.mlir", pipeline])

    rushlight("compile", "whole.mlir", "-o", "whole.rush", "--externalize=weights.safetensors")
    assert list(load_file("weights.safetensors")) == ["fc/weight"]
    check_run("whole.rush", "--parameters=weights.safetensors")
