"""Compares every defined op with eager PyTorch on the samples of PyTorch's own test suite.

    python test/python/opinfo.py                 all of them
    python test/python/opinfo.py --per-op 3      a seeded slice
    python test/python/opinfo.py --match conv    the ops whose names match
    python test/python/opinfo.py --share         how many of PyTorch's operators compile

Only the last decomposes. The others leave out a sample that calls an op which is not defined.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import random
import re
import sys
import warnings

import torch
from harness import DTYPES, Program, argument, as_tensor, load_together
from torch.testing._internal.common_device_type import toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import rushlight
from rushlight._compiler import is_op_defined
from rushlight._torch import decompositions

aten = torch.ops.aten

BATCH_SIZE = 200
TESTED_DTYPES = (torch.float32, torch.bfloat16, torch.int64, torch.bool)

# The share takes each operator in the first of these that it has on a CPU.
SHARE_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.float64)
SHARE_SAMPLES, LEAST_SHARE = 5, 0.9

# Ops whose results are not determined by their operands.
UNDETERMINED = re.compile(r"(new_)?empty.*|resize_.*|.*_?dropout.*")

# PyTorch does not say which of several equal elements these point at, so only their values count.
ANY_INDEX_AMONG_TIES = {"kthvalue", "median", "mode", "nanmedian", "topk"}

# Limits that Rushlight reports as errors, by their messages. docs/numerics.md explains each.
LIMITS = re.compile(
    "has size 1 only at run time|only at run time does it show whether the right-hand sides"
)

# Ops for which the tracer has rules in place of definitions.
TRACED = {
    "aten._assert_async.msg",
    "aten.squeeze_.dim",
    "aten.t_",
    "aten.transpose_",
    "aten.unsqueeze_",
}

# Limits of PyTorch that Rushlight does not have, by their messages.
PYTORCH_LIMITS = re.compile("only tensors with up to 64 dims")
# PyTorch 2.10 gives an empty result for these, so a program that was written for it must get one.
NEWLY_REFUSED = re.compile("Expected (number of channels|HxW) to be greater than 0")


def assemble(left, values, right):
    """What singular vectors and eigenvectors must satisfy. Their signs are open."""
    count = values.shape[-1]
    product = left[..., :count] * values.unsqueeze(-2) @ right[..., :count].mH
    return [values, product, left.mH @ left, right.mH @ right]


# For ops with many right results: what those have in common.
INVARIANTS = {
    "svd": assemble,
    "linalg.svd": lambda left, values, right: assemble(left, values, right.mH),
    "linalg.eigh": lambda values, vectors: assemble(vectors, values, vectors),
}


class NotTestable(Exception):
    pass


class Undefined(NotTestable):
    pass


def is_random(function):
    # Attention has the tag for the sake of dropout, and samples with that are left out.
    return torch.Tag.nondeterministic_seeded in function.tags and "attention" not in str(function)


class Sample(Program):
    """A recorded sample. If PyTorch raises inside an op, the program ends with that op."""

    def __init__(self, info, sample, sizes):
        self.refusal = None

        def function():
            operands = (sample.input, sample.args, sample.kwargs)
            first, rest, options = tree_map_only(torch.Tensor, self.adopt, operands)
            try:
                return info.op(first, *rest, **options)
            except NotTestable:
                raise
            except Exception as error:
                if not self.refusal:
                    raise NotTestable from error
                return self.placeholders

        super().__init__(function, sizes=sizes)

    def adopt(self, tensor):
        if tensor.layout != torch.strided or tensor.dtype not in DTYPES:
            raise NotTestable
        return argument(lambda: tensor)

    def can_test(self, function, args, kwargs):
        return (
            is_op_defined(self.get_name(function._schema))
            and not is_random(function)
            and not any(isinstance(leaf, complex) for leaf in tree_leaves((args, kwargs)))
        )

    def call(self, function, args, kwargs):
        schema = function._schema
        if not self.can_test(function, args, kwargs):
            raise NotTestable
        try:
            return super().call(function, args, kwargs)
        except Exception as error:
            with self.paused():
                spelled = self.spell_operands(schema, args, kwargs)
                results = [torch.empty(0) for _ in schema.returns]
            self.placeholders = self.add_op(self.get_name(schema), spelled, results)
            self.refusal = f"PyTorch says: {error}"
            raise


class DecomposedSample(Sample):
    """One whose undefined ops are decomposed as Rushlight's front ends do it."""

    table = staticmethod(functools.cache(decompositions.get_for_export))

    def __init__(self, info, sample):
        self.draws = bool(sample.kwargs.get("dropout_p"))
        super().__init__(info, sample, "static")

    def can_test(self, function, args, kwargs):
        return not any(isinstance(leaf, complex) for leaf in tree_leaves((args, kwargs)))

    def call(self, function, args, kwargs):
        # The importer does the same, as nothing writes through such a view in its graphs.
        function = aten.conj_physical.default if function is aten._conj.default else function
        name = self.get_name(function._schema)
        self.draws |= is_random(function)
        if is_op_defined(name) or name in TRACED:
            return super().call(function, args, kwargs)
        with self:
            result = function.decompose(*args, **kwargs)
            if result is NotImplemented and function in self.table():
                result = self.table()[function](*args, **kwargs)
        if result is NotImplemented:
            raise Undefined(name)
        return result


def is_as_accurate(actual, eager, exact):
    """PyTorch's test for its own decompositions: no further from the f64 result than eager is."""
    if actual is None or (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
        return False
    if not (eager.is_floating_point() or eager.is_complex()) or exact.shape != eager.shape:
        return False
    if torch.allclose(actual, exact.to(eager.dtype), *get_tolerances(eager.dtype), equal_nan=True):
        return True
    finite = eager.isfinite() & exact.isfinite()
    return torch.allclose(actual[~finite], eager[~finite], 0, 0, equal_nan=True) and bool(
        (actual - exact)[finite].abs().max() <= (eager - exact)[finite].abs().max()
    )


def is_tolerated(info, actual, eager):
    """Whether it is within a wider tolerance that PyTorch's own tests give this op and dtype."""
    if actual is None or (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
        return False
    return any(
        torch.allclose(actual, eager, wider.rtol, wider.atol, equal_nan=True)
        for entry in info.decorators
        for decorator in getattr(entry, "decorators", [entry])
        if isinstance(decorator, toleranceOverride) and (wider := decorator.d.get(eager.dtype))
    )


def get_tolerances(dtype):
    return torch.testing._comparison.default_tolerances(dtype)


def compute_exactly(info, sample):
    def widen(tensor):
        if not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor
        return tensor.to(torch.promote_types(tensor.dtype, torch.float64)).contiguous()

    operands = tree_map_only(torch.Tensor, widen, (sample.input, sample.args, sample.kwargs))
    first, rest, options = operands
    if options.get("dtype") in (torch.bfloat16, torch.float32):
        options = {**options, "dtype": torch.float64}
    return tree_leaves(info.op(first, *rest, **options))


def get_type(tensor):
    return None if tensor is None else (tensor.dtype, list(tensor.shape))


def judge(info, sample, program, function):
    """The outcome, and for any but `passed` its cause."""
    try:
        saved = program.run_here(function=function)
    except rushlight.Error as error:
        if program.refusal and error.kind != "internal":
            return "passed", ""
        return "refused" if LIMITS.search(str(error)) else "failed", str(error)
    if program.refusal:
        if info.name == "nn.functional.group_norm" and NEWLY_REFUSED.search(program.refusal):
            return "older", program.refusal
        is_limit = PYTORCH_LIMITS.search(program.refusal)
        return "unlimited" if is_limit else "accepted", program.refusal
    results = program.results[:1] if info.name in ANY_INDEX_AMONG_TIES else program.results
    if info.name in ("sort", "argsort") and not sample.args and not sample.kwargs:
        # PyTorch leaves the order of ties open here, and Rushlight's is the stable one.
        results = tree_leaves(info.op(sample.input, stable=True))
    actuals = [saved.get(str(index)) for index in range(len(results))]
    results = list(map(as_tensor, results))
    if list(map(get_type, actuals)) != list(map(get_type, results)):
        return "failed", f"{list(map(get_type, actuals))} is not {list(map(get_type, results))}"
    if UNDETERMINED.fullmatch(info.name) or getattr(program, "draws", False):
        return "passed", ""
    reduce = INVARIANTS.get(info.name, lambda *values: values)
    for index, (actual, eager) in enumerate(zip(reduce(*actuals), reduce(*results), strict=True)):
        try:
            torch.testing.assert_close(actual, eager, equal_nan=True)
        except (AssertionError, TypeError) as fault:
            exact = reduce(*map(as_tensor, compute_exactly(info, sample)))[index]
            if not is_as_accurate(actual, eager, exact):
                outcome = "rounded" if is_tolerated(info, actual, eager) else "failed"
                return outcome, f"result {index}: {fault}"
    return "passed", ""


def list_samples(info, dtypes):
    """All samples of an op, with how to declare their sizes."""
    torch.manual_seed(0)
    samples = [
        sample
        for dtype in dtypes
        if info.supports_dtype(dtype, "cpu")
        for sample in info.sample_inputs("cpu", dtype)
        if not sample.kwargs.get("dropout_p")
    ]
    if info.error_inputs_func:
        samples += [each.sample_input for each in info.error_inputs("cpu")]
    return [(sample, sizes) for sizes in ("static", "symbolic") for sample in samples]


def record(info, samples):
    """Yields each sample that can be tested, with its program."""
    for sample, sizes in samples:
        with contextlib.suppress(NotTestable):
            if (program := Sample(info, sample, sizes)).op_names:
                yield sample, program


def compile_batch(programs):
    """Functions for the programs that compile together. The others must try alone."""
    plain = [program for program in programs if not program.refusal and not program.weights]
    try:
        return dict(zip(map(id, plain), load_together(plain), strict=True)) if plain else {}
    except RuntimeError:
        return {}


def run(infos, per_op=None, seed=0, dtypes=TESTED_DTYPES):
    """Yields a description, the outcome and its cause for each sample that can be tested."""
    for info in infos:
        if UNDETERMINED.fullmatch(info.name):
            continue
        samples = list_samples(info, dtypes)
        if per_op:
            chooser = random.Random(f"{seed} {info.full_name}")
            samples = chooser.sample(samples, min(len(samples), 4 * per_op))
        recorded = itertools.islice(record(info, samples), per_op)
        while batch := list(itertools.islice(recorded, BATCH_SIZE)):
            functions = compile_batch([program for _, program in batch])
            for sample, program in batch:
                outcome, cause = judge(info, sample, program, functions.get(id(program)))
                yield f"{info.full_name}, {program.sizes}, {describe(sample)}", outcome, cause


def find_obstacle(info, per_op, seed):
    """Why an operator does not count as compiled, or None if it does."""
    dtype = next((each for each in SHARE_DTYPES if info.supports_dtype(each, "cpu")), None)
    torch.manual_seed(0)
    recorded = []
    for sample in info.sample_inputs("cpu", dtype) if dtype else []:
        with contextlib.suppress(NotTestable):
            try:
                recorded.append((sample, DecomposedSample(info, sample)))
            except Undefined as error:
                return f"{error} is not defined"
    recorded = [(sample, program) for sample, program in recorded if not program.refusal]
    if not recorded:
        return "none of its samples can be run"
    chosen = random.Random(f"{seed} {info.full_name}").sample(recorded, min(per_op, len(recorded)))
    functions = compile_batch([program for _, program in chosen])
    for sample, program in chosen:
        outcome, cause = judge(info, sample, program, functions.get(id(program)))
        if outcome not in ("passed", "rounded"):
            return f"{outcome}: {describe(sample)}: {' '.join(cause.split())}"
    return None


def report_share(infos, per_op, seed):
    """Prints each operator that does not count, and returns the share of those that do."""
    dense = [info for info in infos if "sparse" not in info.name]
    compiled = 0
    for info in dense:
        if obstacle := find_obstacle(info, per_op, seed):
            print(f"{info.full_name}: {obstacle}", flush=True)
        compiled += not obstacle
    print(f"{compiled} of {len(dense)} operators compile ({compiled / len(dense):.1%})")
    return compiled / len(dense)


def describe(sample):
    def abridge(tensor):
        return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

    return tree_map_only(torch.Tensor, abridge, (sample.input, *sample.args, sample.kwargs))


def summarize(counts):
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="a regular expression for the ops' names")
    parser.add_argument("--per-op", type=int, help="how many samples of each op to test")
    parser.add_argument("--seed", type=int, default=0, help="which samples those are")
    parser.add_argument(
        "--dtypes",
        nargs="+",
        type=lambda name: getattr(torch, name),
        default=TESTED_DTYPES,
        help="as in `float64 complex64`",
    )
    parser.add_argument("--share", action="store_true", help="count the operators that compile")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    infos = [info for info in op_db if re.search(options.match, info.full_name)]
    if options.share:
        return int(report_share(infos, options.per_op or SHARE_SAMPLES, options.seed) < LEAST_SHARE)
    counts = collections.Counter()
    for info in infos:
        own = collections.Counter()
        for description, outcome, cause in run(
            [info], options.per_op, options.seed, options.dtypes
        ):
            own[outcome] += 1
            if outcome != "passed":
                print(f"{outcome}: {description}\n    {' '.join(cause.split())}")
        if own:
            print(f"{info.full_name}: {summarize(own)}", flush=True)
        counts += own
    print(summarize(counts))
    return int(counts["failed"] + counts["accepted"] > 0)


if __name__ == "__main__":
    sys.exit(main())
