"""Files of torch.export.save as programs."""

import collections
import dataclasses
import json
import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.export import Dim
from torch.testing import assert_close

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:No complete tensor")
GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(6, 6), torch.nn.Linear(6, 6)
        self.second.weight = self.first.weight
        self.odd = torch.nn.ParameterDict({"a b-c": torch.randn(9, 6).t()[:, 2:8]})
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("hidden", torch.randn(6, 6), persistent=False)
        self.constant = torch.randn(6)

    def forward(self, x):
        self.calls.add_(1)
        y = self.second(self.first(x).relu_()) @ self.odd["a b-c"] @ self.hidden
        return y * self.calls + self.constant


def save(path, model, *args, dynamic_shapes=None, **kwargs):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    torch.export.save(torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes), path)
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("saved") / "model.pt2"
    return save(path, Model(), torch.randn(3, 6), dynamic_shapes=[{0: Dim("batch", max=8)}])


@pytest.fixture
def model():
    """The one that is saved."""
    torch.manual_seed(0)
    return Model().requires_grad_(False)


def test_weights_state_and_ranges(saved, model):
    program = rl.load(saved)
    for rows in (3, 1, 8):
        x = torch.randn(rows, 6)
        assert_close(program(x=x), model(x))
    with pytest.raises(rl.Error, match="9"):
        program(torch.randn(9, 6))


def test_weights_have_their_keys_and_may_be_replaced(saved, model, tmp_path):
    new, x = {"first.weight": torch.randn(6, 6), "odd.a b-c": torch.randn(6, 6)}, torch.randn(2, 6)
    program = rl.load(saved, new)
    model.load_state_dict(new, strict=False)
    expected = model(x)
    assert_close(program(x), expected)
    program.save(tmp_path / "a.rush")
    assert_close(rl.load(tmp_path / "a.rush")(x), expected)
    with pytest.raises(rl.Error, match="would overwrite the program"):
        program.save(saved)


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    rest: list


Pair = collections.namedtuple("Pair", "left right")
torch.export.register_dataclass(Result, serialized_type_name="test_pt2.Result")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_pt2.Pair")


def test_nested_and_keyword_inputs(tmp_path):
    def function(pair, table, *, scale, mode):
        assert pair.right.shape[0] % 2 == 0
        assert table["a'\""][0].shape[0] != 5
        table[3].mul_(2)
        return Result(pair.left.sum() + pair.right.sum() * scale, [table["a'\""][0] + 1, None])

    def make(even, other):
        return Pair(torch.ones(2), torch.ones(even)), {
            "a'\"": [torch.ones(other)],
            3: torch.ones(1),
        }

    sizes = [Pair(None, {0: Dim.AUTO}), {"a'\"": [{0: Dim.AUTO}], 3: None}, None, None]
    path = save(
        tmp_path / "a.pt2", function, *make(4, 3), dynamic_shapes=sizes, scale=2.0, mode="m"
    )
    program, (pair, table) = rl.load(path), make(6, 7)
    expected = {"total": torch.tensor(14.0), "rest": [torch.full([7], 2.0), None]}
    assert_close(program(pair, table=table, mode="m"), expected)
    assert table[3].item() == 2
    for broken in (make(7, 3), make(4, 5)):
        with pytest.raises(rl.Error, match="traced assuming"):
            program(*broken)


def test_derived_sizes_control_flow_and_sizes_from_data(tmp_path):
    def function(x, y):
        with torch.no_grad():
            z = y.reshape(-1, 2).sum(1) + x
        z = torch.cond(z.sum() > 0, lambda z: z.sin(), lambda z: z.cos(), [z])
        return z[x > 0].clamp(max=float("inf")), x.shape[0] // 2

    rows = Dim("rows", min=3, max=40)
    examples, sizes = (torch.randn(4), torch.randn(8)), [{0: rows}, {0: 2 * rows}]
    program = rl.load(save(tmp_path / "a.pt2", function, *examples, dynamic_shapes=sizes))
    for sign in (1, -1):
        x, y = torch.randn(9), sign * (torch.rand(18) + 2)
        assert_close(program(x, y), function(x, y))
    for x, y in ((2, 4), (5, 12)):
        with pytest.raises(rl.Error):
            program(torch.ones(x), torch.ones(y))


def test_bf16(tmp_path):
    model, x = torch.nn.Linear(32, 8).bfloat16(), torch.randn(4, 32).bfloat16()
    assert_close(rl.load(save(tmp_path / "a.pt2", model, x))(x), model(x))


def test_commands(saved, model, rushlight):
    x, new = torch.randn(5, 6), {"second.bias": torch.randn(6)}
    np.save("x.npy", x.numpy())
    save_file(new, "new.safetensors")
    model.load_state_dict(new, strict=False)
    flags = ["--parameters=new.safetensors", "--weights=external", "--externalize=w.safetensors"]
    rushlight("compile", saved, *flags, "-o", "a.rush")
    assert_close(load_file("w.safetensors")["odd.a b-c"], model.odd["a b-c"].data)
    rushlight("run", "a.rush", "--parameters=w.safetensors", "--input=@x.npy", "--output=@y.npy")
    assert_close(torch.from_numpy(np.load("y.npy")), model(x))


@pytest.mark.slow
def test_other_commands(saved, model, rushlight):
    x = torch.randn(5, 6)
    np.save("x.npy", x.numpy())
    np.save("y.npy", model(x).numpy())
    assert "SUCCESS" in rushlight("run", saved, "--input=@x.npy", "--expected_output=@y.npy").stdout
    assert json.loads(rushlight("bench", saved, "--runs=2", "--json").stdout)["runs"] == 2
    assert "aten.relu" in rushlight("inspect", saved).stdout
    assert "func.func" in rushlight("extract", saved, "--return=%1").stdout
    assert "would overwrite" in rushlight("compile", saved, "-o", saved, status=2).stderr


def test_without_pytorch(saved, rushlight, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "a .pt2 file needs PyTorch" in rushlight("run", saved, status=1).stderr
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(rl.Error, match="needs PyTorch"):
        rl.load(saved)


class Edited:
    """The records of a saved file, with those in JSON parsed."""

    def __init__(self, original, folder):
        self.path, self.marker = folder / "edited.pt2", folder / "marker"
        # Python that only makes the marker, and has no dot or quote that could break it up.
        self.payload = f"open(str(bytes({list(bytes(self.marker))}),chr(117)+chr(56)),chr(119))"
        with zipfile.ZipFile(original) as file:
            records = {name.partition("/")[2]: file.read(name) for name in file.namelist()}
        self.records = {k: json.loads(v) if k.endswith(".json") else v for k, v in records.items()}

    @property
    def module(self):
        return self.records[GRAPH]["graph_module"]

    def replace(self, old, new):
        for name in (GRAPH, WEIGHTS):
            text = json.dumps(self.records[name]).replace(json.dumps(old), json.dumps(new))
            self.records[name] = json.loads(text)
        assert json.dumps(new) in json.dumps(self.records[GRAPH])

    def add_call(self, target, **arguments):
        inputs = [{"name": name, "arg": value, "kind": 1} for name, value in arguments.items()]
        node = {"target": target, "inputs": inputs, "outputs": [], "metadata": {}}
        self.module["graph"]["nodes"].append(node)
        return node

    def load(self):
        with zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED) as file:
            for name, data in self.records.items():
                file.writestr(f"a/{name}", data if isinstance(data, bytes) else json.dumps(data))
        return rl.load(self.path)

    def refuse(self, message):
        with pytest.raises(rl.Error, match=message):
            self.load()


@pytest.fixture
def edited(saved, tmp_path):
    edited = Edited(saved, tmp_path)
    yield edited
    assert not edited.marker.exists()


def check_runs(edited, model):
    x = torch.randn(2, 6)
    assert_close(edited.load()(x), model(x))


def pickle_payload(edited):
    class Payload:
        def __reduce__(self):
            return open, (str(edited.marker), "w")

    return pickle.dumps(Payload())


def test_the_payloads_work(edited):
    for run in (lambda: eval(edited.payload), lambda: pickle.loads(pickle_payload(edited))):
        run().close()
        edited.marker.unlink()


@pytest.mark.parametrize("table", [WEIGHTS, CONSTANTS])
def test_pickled_tensors(edited, table):
    folder = table.rpartition("/")[0]
    entry = next(iter(edited.records[table]["config"].values()))
    entry["use_pickle"] = True
    edited.records[f"{folder}/{entry['path_name']}"] = pickle_payload(edited)
    edited.refuse("pickles are never loaded")
    entry["use_pickle"] = False
    edited.records[f"{folder}/model.pt"] = pickle_payload(edited)
    edited.refuse("pickles are never loaded")


def test_pickled_examples(edited, model):
    edited.records["data/sample_inputs/model.pt"] = pickle_payload(edited)
    check_runs(edited, model)


@pytest.mark.parametrize(
    "form", ["{}", "Add({!r})", "Symbol({!r})", "Float({!r})", "Symbol('s0', integer={})"]
)
def test_sizes(edited, form):
    size = edited.module["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]
    size["expr_str"] = form.format(edited.payload)
    edited.refuse("not plain arithmetic")


def test_ranges(edited):
    ranges = edited.records[GRAPH]["range_constraints"]
    next(iter(ranges.values()))["max_val"] = edited.payload
    edited.refuse("is no value for RangeConstraint.max_val")


@pytest.mark.parametrize(
    "target",
    [
        "torch.os.mkdir",
        "torch.ops.aten.from_file.default",
        "torch.ops.aten.save.default",
        "torch.ops.higher_order.invoke_subgraph",
        "_operator.call",
    ],
)
def test_targets(edited, target):
    arguments = {"shared": {"as_bool": True}, "size": {"as_int": 1}}
    node = edited.add_call(target, filename={"as_string": str(edited.marker)}, **arguments)
    edited.refuse("calls what is not supported.*" + target.removeprefix("torch.ops."))
    node["target"] = "torch.ops.higher_order.cond"
    node["inputs"][0]["arg"] = {"as_operator": target}
    edited.refuse("calls what is not supported")


def test_keywords(edited):
    name = f"a={edited.payload},b"
    node = edited.add_call("torch.ops.higher_order.cond", **{name: {"as_int": 1}})
    node["inputs"][0]["kind"] = 2
    edited.refuse("not the name of an argument")


def test_guards(edited):
    edited.records[GRAPH]["guards_code"] = [edited.payload]
    edited.refuse("cannot be checked")


def test_names_and_metadata(edited, model):
    edited.module["module_call_graph"][0]["signature"]["forward_arg_names"] = [
        f"y={edited.payload}"
    ]
    edited.replace("x", f"x={edited.payload}")
    edited.replace("linear", f"{edited.payload};linear")
    edited.replace("first.bias", f'first.a"+str({edited.payload})+"')
    for node in edited.module["graph"]["nodes"]:
        for key in ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "custom"):
            node["metadata"][key] = f'File "a", line 1, in b\n{edited.payload}\n'
    check_runs(edited, model)


def test_modules_in_tree_specs(edited, model, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(edited.payload)
    monkeypatch.syspath_prepend(tmp_path)

    def nest_result(kind, context):
        leaf = {"type": None, "context": None, "children_spec": []}
        spec = [1, {"type": kind, "context": context, "children_spec": [leaf]}]
        edited.module["module_call_graph"][0]["signature"]["out_spec"] = json.dumps(spec)

    nest_result("builtins.dict", json.dumps([{"__enum__": True, "fqn": "planted:A", "name": "a"}]))
    edited.refuse("neither strings nor numbers")
    factory = {"default_factory_module": "planted", "default_factory_name": "a"}
    nest_result("collections.defaultdict", {**factory, "dict_context": ["y"]})
    x = torch.randn(2, 6)
    assert_close(edited.load()(x), {"y": model(x)})


def test_other_archives(edited):
    del edited.records[GRAPH]
    edited.records["data/aotinductor/model/a.wrapper.so"] = b""
    edited.refuse("AOTInductor package")
    del edited.records["archive_format"]
    edited.refuse("not one that torch.export.save has written")


def test_damaged_files(edited, saved, model):
    data = saved.read_bytes()
    bias = model.first.bias.numpy().tobytes()
    for damaged in (data[: len(data) // 2], data.replace(bias, bytes(len(bias)))):
        edited.path.write_bytes(damaged)
        with pytest.raises(rl.Error, match=r"edited\.pt2: the file is cut off or damaged"):
            rl.load(edited.path)
    table = edited.records[WEIGHTS]["config"]
    table["first.bias"]["tensor_meta"]["storage_offset"] = {"as_int": 1}
    edited.refuse("damaged.*out of bounds")
    del table["first.bias"]
    edited.refuse("lacks the weight 'first.bias'")
