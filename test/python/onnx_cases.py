"""Runs the node cases of the `onnx` package, and says of each whether Rushlight gets it right.

    python test/python/onnx_cases.py --match 'test_(slice|pad)'

A case passes, is refused with a clear error, gives a wrong value, or crashes. One whose values are
random counts as none of these if its types are right. Nor does an expanded one whose graph cannot
give what is expected, if Rushlight gives what the package's own evaluator does.
"""

import argparse
import collections
import importlib
import multiprocessing
import pickle
import pkgutil
import re
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test.case.node as node_cases
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "build/python"))

import rushlight  # noqa: E402

# The package computes its cases as it is imported, which takes longer than running a few.
CACHE = Path.home() / f".cache/rushlight/onnx-cases-{onnx.__version__}.pickle"

# The dtypes that pass the element types which Rushlight does not have.
CARRIERS = {
    np.dtype(held): np.dtype(carrier)
    for held, carrier in [
        (np.uint16, np.int32),
        (np.uint32, np.int64),
        (np.uint64, np.int64),
        (ml_dtypes.uint4, np.uint8),
        (ml_dtypes.int4, np.int8),
        (ml_dtypes.uint2, np.uint8),
        (ml_dtypes.int2, np.int8),
        (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn),
    ]
}
KNOWN_MISSES = {
    "test_attention_4d_causal_fp16_expanded": (
        "misses it in 2 of 192 elements, by two units in the last place of an f16. Its expected"
        " values come from a softmax that rounds each step to f16, and Rushlight's rounds once"
    ),
}
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(_default)?(_mask)?$")


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float = 1e-3
    atol: float = 1e-7

    def has_strings(self):
        arrays = flatten([*self.inputs, *self.outputs])
        return any(array.dtype.kind in "OSU" for array in arrays)


def flatten(values):
    """The arrays in sequences and optionals, in the order in which a program gives them."""
    if isinstance(values, list | tuple):
        return [array for value in values for array in flatten(value)]
    if isinstance(values, onnx.TensorProto):
        return [numpy_helper.to_array(values)]
    return [] if values is None else [np.asarray(values)]


def collect_cases(modules=None):
    """The cases without strings in these modules of the package, or in all."""
    if modules is None:
        modules = [module.name for module in pkgutil.iter_modules(node_cases.__path__)]
    with warnings.catch_warnings(action="ignore"):
        for name in modules:
            importlib.import_module(f"{node_cases.__name__}.{name}")
    cases = [
        Case(case.name, case.model, *map(list, case.data_sets[0]), case.rtol, case.atol)
        for case in node_cases._NodeTestCases
    ]
    return sorted((case for case in cases if not case.has_strings()), key=lambda case: case.name)


def load_cases():
    if not CACHE.exists():
        CACHE.parent.mkdir(parents=True, exist_ok=True)
        CACHE.write_bytes(pickle.dumps([vars(case) for case in collect_cases()]))
    return [Case(**fields) for fields in pickle.loads(CACHE.read_bytes())]


def hide_sizes(case):
    """The case with unknown sizes for its first input, and for all others of that rank."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    shapes = [value.type.tensor_type.shape.dim for value in model.graph.input]
    for shape in shapes:
        if len(shape) == len(shapes[0]):
            for size in shape:
                size.Clear()
    return replace(case, model=model)


def import_as_text(model):
    """What iree-import-onnx writes."""
    from iree.compiler.extras import onnx_importer
    from iree.compiler.ir import Context

    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
    module = info.create_module(context=Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return module.get_asm(assume_verified=True)


def to_carrier(value):
    if isinstance(value, list) or value is None:
        return value
    (array,) = flatten(value)
    return array.astype(CARRIERS.get(array.dtype, array.dtype))


def compare(case, results):
    expected = [to_carrier(array) for array in flatten(case.outputs)]
    assert len(results) == len(expected), f"{len(results)} results, not {len(expected)}"
    for index, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        types = [f"{array.dtype}{list(array.shape)}" for array in (got, wanted)]
        assert types[0] == types[1], f"result {index} is {types[0]}, not {types[1]}"
        if RANDOM.match(case.name):
            continue
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            continue
        # As the package's own runner does, allow bf16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if wanted.dtype == ml_dtypes.bfloat16 else case.rtol
        wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol, case.atol)


def agrees_with_evaluator(case, results):
    names = [value.name for value in case.model.graph.input]
    try:
        feeds = dict(zip(names, flatten(case.inputs), strict=True))
        compare(replace(case, outputs=ReferenceEvaluator(case.model).run(None, feeds)), results)
    except Exception:
        return False
    return True


def run_case(case, folder, as_text=False, optimize=True):
    """The outcome, and its cause."""
    path = Path(folder, "case.mlir" if as_text else "case.onnx")
    try:
        contents = (
            import_as_text(case.model).encode() if as_text else case.model.SerializeToString()
        )
    except Exception as error:
        return "not imported", str(error)
    path.write_bytes(contents)
    try:
        program = rushlight.load(path, cache=False, threads=1, optimize=optimize)
        results = flatten(program(*map(to_carrier, case.inputs)))
    except rushlight.Error as error:
        message = str(error).replace(f"{folder}/", "")
        return "crashed" if error.kind == "internal" else "refused", message
    try:
        compare(case, results)
    except AssertionError as error:
        is_unreachable = "_expanded" in case.name and agrees_with_evaluator(case, results)
        return "unreachable" if is_unreachable else "wrong", str(error)
    return "random" if RANDOM.match(case.name) else "passed", ""


def run_cases(cases, **options):
    """Yields each case with its outcome and cause. They run in one child, until one crashes it."""

    def work(first, sender):
        with tempfile.TemporaryDirectory() as folder:
            for case in cases[first:]:
                sender.send(run_case(case, folder, **options))

    context = multiprocessing.get_context("fork")
    done = 0
    while done < len(cases):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(done, sender), daemon=True)
        child.start()
        sender.close()
        while done < len(cases):
            try:
                outcome, cause = receiver.recv()
            except EOFError:
                child.join()
                yield cases[done], "crashed", f"exit status {child.exitcode}"
                done += 1
                break
            yield cases[done], outcome, cause
            done += 1
        child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="a regular expression for the cases' names")
    parser.add_argument("--op", help="one for the ops, of which a case must have at least one")
    parser.add_argument("--every", type=int, default=1, help="take every Nth of those")
    parser.add_argument("--text", action="store_true", help="go through iree-import-onnx's text")
    parser.add_argument("--unknown-sizes", action="store_true", help="hide the sizes of inputs")
    parser.add_argument("-O0", dest="optimize", action="store_false", help="do not optimise")
    options = parser.parse_args()
    cases = [case for case in load_cases() if re.search(options.match, case.name)]
    if options.op:
        has_op = re.compile(options.op).fullmatch
        cases = [c for c in cases if any(has_op(node.op_type) for node in c.model.graph.node)]
    cases = [
        hide_sizes(case) if options.unknown_sizes else case for case in cases[:: options.every]
    ]
    counts = collections.Counter()
    for case, outcome, cause in run_cases(cases, as_text=options.text, optimize=options.optimize):
        counts[outcome] += 1
        if outcome != "passed":
            print(f"{outcome}: {case.name}: {' '.join(cause.split())[:400]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
