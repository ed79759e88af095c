"""Each limit of docs/limits.md ends in a clear error, within a cap on memory and time."""

import json
import resource
import struct
from pathlib import Path

import pytest
from conftest import IS_SANITIZED, unsanitized

VECTOR = "!torch.vtensor<[?],f32>"
CONSTANTS = """
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %true = torch.constant.bool true
  %none = torch.constant.none
"""


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (100, 100))
    if not IS_SANITIZED:
        resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))


@pytest.fixture
def run(rushlight):
    def call(text, *flags, status=1):
        Path("p.mlir").write_text(text)
        done = rushlight("run", "p.mlir", "--threads=2", *flags, status=status, preexec_fn=cap)
        assert "internal error" not in done.stderr
        return done.stderr if status else done.stdout

    return call


def define(body, result="!torch.int", parameters=""):
    return f"func.func @f({parameters}) -> {result} {{{CONSTANTS}{body}\n return %r : {result}\n}}"


def loop(trips, body, name="r", start="%zero", type_="!torch.int"):
    """`body` makes %next_NAME of %value_NAME."""
    return f"""
  %trips_{name} = torch.constant.int {trips}
  %{name} = torch.prim.Loop %trips_{name}, %true, init({start}) {{
  ^bb0(%trip_{name}: !torch.int, %value_{name}: {type_}):
    {body}
    torch.prim.Loop.condition %true, iter(%next_{name} : {type_})
  }} : (!torch.int, !torch.bool, {type_}) -> {type_}"""


def count(name):
    types = "!torch.int, !torch.int -> !torch.int"
    return f"%next_{name} = torch.aten.add.int %value_{name}, %one : {types}"


def ones(*sizes, name="r"):
    names = ", ".join(f"%{name}{index}" for index in range(len(sizes)))
    lines = [f"%{name}{index} = torch.constant.int {size}" for index, size in enumerate(sizes)]
    types = ", ".join(["!torch.int"] * len(sizes))
    return f"""{chr(10).join(lines)}
  %{name}s = torch.prim.ListConstruct {names} : ({types}) -> !torch.list<int>
  %{name} = torch.aten.ones %{name}s, %none, %none, %none, %none : !torch.list<int>, !torch.none, !torch.none, !torch.none, !torch.none -> !torch.tensor"""  # noqa: E501


def doubling(op, start, type_):
    step = f"%next_l = torch.aten.{op} %value_l, %value_l : {type_}, {type_} -> {type_}"
    length = "len.t" if "list" in type_ else "len.str"
    return define(
        f"%start = torch.{start}\n{loop(100, step, 'l', '%start', type_)}\n"
        f"%r = torch.aten.{length} %l : {type_} -> !torch.int"
    )


INNERMOST = loop(1000, count("next_next_r"), "next_next_r", "%value_next_r")
REFUSED = {
    "endless recursion": (define("%r = func.call @f() : () -> !torch.int"), "recursion"),
    "deep regions": ("module {" * 100_000 + "}" * 100_000, "nested more than 500"),
    "deep types": (f"func.func @f(%x: {'!torch.list<' * 50_000}int{'>' * 50_000})", "nested more"),
    "deep attributes": (
        f"module attributes {{a = {'[' * 10**5}{']' * 10**5}}} {{}}",
        "nested more",
    ),
    "nested loops": (
        define(loop(1000, loop(1000, INNERMOST, "next_r", "%value_r"))),
        "more than 5000000 ops",
    ),
    "long lists": (
        doubling(
            "add.t",
            "prim.ListConstruct %one : (!torch.int) -> !torch.list<int>",
            "!torch.list<int>",
        ),
        "1048576",
    ),
    "long strings": (doubling("add.str", 'constant.str "ab"', "!torch.str"), "1048576"),
    "sizes that overflow": (define(ones(2**40, 2**40), "!torch.tensor"), "too large"),
    "negative sizes": (define(ones(-3), "!torch.tensor"), "negative"),
    "division by zero": (
        define("%r = torch.aten.floordiv.int %one, %zero : !torch.int, !torch.int -> !torch.int"),
        "by zero",
    ),
    "a result beyond memory": (define(ones(10**6, 10**6), "!torch.tensor"), "needs 4000000 MB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_programs(run, name):
    text, cause = REFUSED[name]
    assert cause in run(text)


def test_a_long_loop_is_left_to_run_time(run):
    assert "i64=3000000" in run(define(loop(3_000_000, count("r"))), status=0)


def test_faults_in_data(run):
    ints = "!torch.vtensor<[2],si64>"
    divide = f"%r = torch.aten.floor_divide %a, %b : {ints}, {ints} -> {ints}"
    pick = f"%r = torch.aten.index_select %a, %zero, %b : {ints}, !torch.int, {ints} -> {ints}"
    for body, second, cause in [(divide, "1 0", "by 0"), (pick, f"0 {2**63 - 1}", "out of")]:
        text = define(body, ints, f"%a: {ints}, %b: {ints}")
        assert cause in run(text, "--input=2xi64=7", f"--input=2xi64={second}")


def test_sizes_of_a_call_that_overflow(run):
    outer = f"""%0 = torch.aten.outer %x, %x : {VECTOR}, {VECTOR} -> !torch.tensor
      %minus = torch.constant.int -1
      %1 = torch.aten.flatten.using_ints %0, %zero, %minus : !torch.tensor, !torch.int, !torch.int -> {VECTOR}
      %r = torch.aten.outer %1, %1 : {VECTOR}, {VECTOR} -> !torch.tensor"""  # noqa: E501
    assert "too large" in run(define(outer, "!torch.tensor", f"%x: {VECTOR}"), "--input=99999xf32")


@unsanitized
def test_buffers_that_fit_only_one_at_a_time(run):
    tensors = ", ".join(["!torch.tensor"] * 3)
    body = "\n".join(ones(400 * 10**6 + number, name=name) for number, name in enumerate("abc"))
    text = f"func.func @f() -> ({tensors}) {{{CONSTANTS}{body}\n return %a, %b, %c : {tensors} }}"
    assert "this call needs 4801 MB, and this process may use 4000 MB" in run(text)


@unsanitized
def test_weights_beyond_memory(run):
    type_ = "!torch.vtensor<[50000,50000],f32>"
    body = f"""%w = torch.vtensor.literal(dense_resource<w> : tensor<50000x50000xf32>) : {type_}
      %r = torch.aten.matmul %x, %w : {VECTOR}, {type_} -> {VECTOR}"""
    error = run(define(body, VECTOR, f"%x: {VECTOR}"), "--input=50000xf32", "--random-weights")
    assert "loading the program needs 100" in error


def test_deep_json_and_endless_files(run, rushlight):
    header = b'{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}"
    Path("deep.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    error = run(define("%r = torch.constant.int 1"), "--parameters=deep.safetensors")
    assert "deep.safetensors" in error and "nested more than 500" in error
    assert "device" in run("", "--parameters=/dev/zero")
    assert "device" in rushlight("run", "/dev/zero", status=1, preexec_fn=cap).stderr


def test_names_stay_text(rushlight):
    name = r'"\1B[2J\FF<script>\22&"'
    body = f"%r = torch.vtensor.literal(dense_resource<{name}> : tensor<1xf32>) : {VECTOR}"
    Path("p.mlir").write_text(define(body, VECTOR).replace("@f", f"@{name}"))
    printed = [
        rushlight("run", "p.mlir", status=1).stderr,
        rushlight("run", "p.mlir", "--random-weights").stdout,
        rushlight("inspect", "p.mlir", "--graph=g.svg").stdout,
    ]
    assert all(r"\1B[2J\FF<script>" in text and "\x1b" not in text for text in printed)
    assert "&lt;script&gt;" in Path("g.svg").read_text()
    assert "<script>" not in Path("g.svg").read_text()
    report = json.loads(rushlight("bench", "p.mlir", "--json", "--runs=1").stdout)
    assert report["function"] == '\x1b[2J\ufffd<script>"&'
