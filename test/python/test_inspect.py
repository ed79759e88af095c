"""`rushlight inspect`."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import save_file

TYPES = "!x = !torch.vtensor<[?,8],f32>\n!w = !torch.vtensor<[8,8],f32>\n"


def weight(name, key):
    return f"  %{name} = torch.vtensor.literal(dense_resource<{key}> : tensor<8x8xf32>) : !w\n"


def stack(layers, keys=None):
    """Layers of four ops, of which one is a residual connection."""
    text = TYPES + "func.func @forward(%h0: !x, %position: !x) -> !x {\n"
    text += "  %one = torch.constant.int 1\n"
    keys = keys or [f"layer{n}" for n in range(layers)]
    text += "".join(weight(f"w{n}", key) for n, key in enumerate(keys))
    for n in range(layers):
        text += f"""  %a{n} = torch.aten.mm %h{n}, %w{n % len(keys)} : !x, !w -> !x
  %b{n} = torch.aten.tanh %a{n} : !x -> !x
  %c{n} = torch.aten.neg %b{n} : !x -> !x
  %h{n + 1} = torch.aten.add.Tensor %c{n}, %h{n}, %one : !x, !x, !torch.int -> !x
"""
    return text + f"  return %h{layers} : !x\n}}\n"


@pytest.fixture
def inspect(rushlight):
    def call(text, *flags, **options):
        Path("program.mlir").write_text(text)
        return rushlight("inspect", "program.mlir", *flags, **options)

    return call


@pytest.fixture
def report(inspect):
    return lambda text, *flags: json.loads(inspect(text, "--json", *flags).stdout)


def get_labels(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def test_figures_follow_the_sizes(report):
    found = report(stack(3), "--size=0.0=10")
    [entry] = found["entries"]
    assert found["compiles"]
    assert entry["results"] == ["f32[in0.0, 8]"]
    assert entry["symbols"][0] == {"name": "in0.0", "min": 0, "max": None, "value": 10}
    assert entry["matmul_flops"] == 3 * 2 * 10 * 8 * 8
    assert entry["flops"] - entry["matmul_flops"] == 3 * 3 * 10 * 8
    assert entry["memory"]["result_bytes"] == 10 * 8 * 4
    assert entry["memory"]["arena_bytes"] == 2 * 10 * 8 * 4
    assert [given["unused"] for given in entry["inputs"]] == [False, True]
    assert found["op_counts"]["aten.mm"] == 3


def test_flops_count_what_optimisation_drops(report):
    [entry] = report(stack(3).replace("return %h3", "return %h1"), "--size=0.0=1")["entries"]
    assert entry["matmul_flops"] == 3 * 2 * 8 * 8


def test_weights_say_whether_they_are_bound(report):
    held = {"layer0": np.ones((8, 8), np.float32), "layer1": np.ones(8, np.float32)}
    save_file(held, "weights.safetensors")
    text = stack(4).replace("return %h4", "return %h3")
    weights = report(text, "--parameters=weights.safetensors")["weights"]
    assert [(each["key"], each["bytes"], each["status"], each["needed"]) for each in weights] == [
        ("layer0", 256, "bound", True),
        ("layer1", 256, "mismatched", True),
        ("layer2", 256, "missing", True),
        ("layer3", 256, "missing", False),
    ]


def test_lists_all_that_stops_a_program(report):
    text = stack(3).replace("aten.tanh", "aten.novel").replace("aten.neg %b2", "aten.other %b2")
    found = report(text)
    assert not found["compiles"]
    assert [(op["op"], op["count"], op["first_line"]) for op in found["unsupported_ops"]] == [
        ("aten.novel", 3, 9),
        ("aten.other", 1, 18),
    ]
    assert found["entries"][0]["failure"]["line"] == 9


def test_names_the_first_op_without_a_type(inspect):
    printed = inspect(stack(2).replace("[?,8]", "[?,7]")).stdout
    assert "line 7: types cannot be inferred past this: aten.mm" in printed
    assert "f32[in0.0, 7]" in printed
    assert "no result depends on the value of input 1 (%position)" in printed


def test_lists_declared_types_that_disagree(report):
    [entry] = report(
        stack(2)
        .replace("[?,8]", "[3,8]")
        .replace("%a1 : !x -> !x", "%a1 : !x -> !w")
        .replace("%b1 : !x", "%b1 : !w")
    )["entries"]
    assert entry["type_mismatches"] == [
        {
            "op": "aten.tanh",
            "declared": "f32[8, 8]",
            "inferred": "f32[3, 8]",
            "count": 1,
            "first_line": 12,
        }
    ]


def test_measures_a_file_up_to_its_cut(report):
    text = stack(3)
    found = report(text[: text.index("%a2 =") + 20], "--size=0.0=1")
    assert (found["compiles"], found["cut_off_line"]) == (False, 16)
    assert found["entries"][0]["ends_at"] == ["%h2"]
    assert found["entries"][0]["matmul_flops"] == 2 * 2 * 8 * 8


def test_warns_only_of_elided_weights_that_were_merged(report):
    [merged] = report(stack(4, ["__elided__"]))["merged_weights"]
    assert (merged["key"], merged["uses"]) == ("elided.0", 4)
    assert report(stack(6, ["__elided__"] * 2))["merged_weights"] == []
    assert report(stack(4, ["shared"]))["merged_weights"] == []


def test_graph_draws_a_repeated_layer_once(inspect):
    inspect(stack(12), "--graph=graph.svg")
    labels = get_labels("graph.svg")
    assert labels.count("aten.mm") == 1
    assert {"12 times", "input 0", "layer0"} <= set(labels)


def test_text_from_the_program_stays_text(inspect):
    key = r'"<b>&lt;\22\\N\1B[2J\FF\0A"'
    shown = r'<b>&lt;"\N\1B[2J\FF\0A'
    assert shown in inspect(stack(1, [key]), "--graph=graph.svg").stdout
    assert shown in get_labels("graph.svg")
    [listed] = json.loads(inspect(stack(1, [key]), "--json").stdout)["weights"]
    assert listed["key"] == '<b>&lt;"\\N\x1b[2J\ufffd\n'


def test_says_that_graphviz_is_missing(inspect):
    bare = {**os.environ, "PATH": "/nonexistent"}
    assert "graphviz" in inspect(stack(1), "--graph=graph.svg", env=bare, status=1).stderr
    assert not Path("graph.svg").exists()
    inspect(stack(1), "--graph=graph.dot", env=bare)
    assert Path("graph.dot").read_text().startswith("digraph")


def test_inspects_a_rush_file(rushlight):
    Path("program.mlir").write_text(stack(1))
    rushlight("compile", "program.mlir", "--random-weights", "--weights=inline", "-o", "model.rush")
    [listed] = json.loads(rushlight("inspect", "model.rush", "--json").stdout)["weights"]
    assert listed["bound"]
