"""Calls seeded random modules through `torch.compile` and `rushlight.compile`, and eagerly.

    python test/python/random_calls.py FIRST_SEED COUNT

It compares results, gradients, arguments and buffers, and under `torch.compile` strides and
aliases. A seed that PyTorch's own capture gets wrong too, with no compiler, is left out.
"""

import collections
import contextlib
import logging
import sys
import warnings

import torch
from random_models import RandomModel
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

import rushlight


def computes(op):
    return not (op.is_view or op._schema.is_mutable or "copy" in op.name() or "_view" in op.name())


class Widening(TorchDispatchMode):
    """Rounds each op once, from f64, and spells attention out.

    It shows where a kernel of PyTorch's own is far off, as layer norm's is once squares overflow.
    """

    def __enter__(self):
        self.plain_attention = sdpa_kernel(SDPBackend.MATH)
        self.plain_attention.__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        self.plain_attention.__exit__(*error)
        return super().__exit__(*error)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if not computes(op):
            return result
        wide = tree_map_only(
            torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, args
        )

        def narrow(plain, exact):
            is_float = torch.is_tensor(plain) and plain.is_floating_point()
            return torch.empty_like(plain).copy_(exact) if is_float else plain

        return tree_map(narrow, result, op(*wide, **kwargs or {}))


class Jitter(TorchDispatchMode):
    """Moves what each op computes by about a rounding error, to show how far such errors go."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        def move(x, least=0):
            if not (torch.is_tensor(x) and x.is_floating_point()):
                return x
            limits = torch.finfo(x.dtype)
            noise = torch.empty_like(x, dtype=torch.float64).uniform_(-2, 2) * limits.eps
            size = x.double().abs().clamp(limits.tiny, limits.max) * (x != 0)
            return torch.empty_like(x).copy_(x.double() + noise * size.clamp(min=least))

        if not computes(op):
            return op(*args, **kwargs or {})
        result = op(*map(move, args), **kwargs or {})
        # These take the logarithm of a sum that is at least 1, and so carry that sum's error.
        return move(result, least=int("log_softmax" in op.name() or "logsumexp" in op.name()))


def compile_for(model, module, is_ours):
    if model.front_end == "export":
        examples = model.make_arguments(0)[0]
        shapes = [{0: Dim.AUTO}, {0: Dim.AUTO}, Dim.AUTO]
        if is_ours:
            return rushlight.compile(module, examples, dynamic_shapes=shapes)
        exported = torch.export.export(module, examples, dynamic_shapes=shapes)
        return exported.run_decompositions({}).module()
    torch.compiler.reset()
    options = {"options": {"freeze": True}} if is_ours and model.front_end == "frozen" else {}
    backend = "rushlight" if is_ours else "aot_eager"
    return torch.compile(module, backend=backend, dynamic=model.is_dynamic or None, **options)


def differentiate(results, leaves):
    losses = [
        (x * torch.linspace(0.5, 1.5, x.numel()).view(x.shape)).sum()
        for x in results
        if x.requires_grad
    ]
    return torch.autograd.grad(sum(losses), leaves, materialize_grads=True) if losses else []


def list_strides(tensor):
    """For an axis of size 1, PyTorch's tracing and its kernels do not agree."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1]


def observe(model, prepare=lambda module: module, mode=contextlib.nullcontext):
    """For each call, the tensors by name and the facts about layout. Then the error, if any."""
    is_training, is_export = model.front_end == "training", model.front_end == "export"
    calls = []
    with model.settings(), torch.set_grad_enabled(is_training):
        try:
            module = model.build()
            function = prepare(module)
            for call in range(len(model.calls)):
                (a, b, n), wholes = model.make_arguments(call)
                leaves = list(module.parameters())
                if is_training and b.is_floating_point():
                    leaves.append(b.requires_grad_())
                with mode():
                    results = function(a, b, n)
                    gradients = differentiate(results, leaves) if is_training else []
                tensors = {f"result {n}": x for n, x in enumerate(results)}
                tensors |= {f"argument {n}": x for n, x in enumerate(wholes)}
                tensors |= {f"gradient {n}": x for n, x in enumerate(gradients)}
                facts = {name: (x.dtype, x.shape) for name, x in tensors.items()}
                if not is_export:
                    tensors["buffer"] = module.cache
                    memory = [
                        x.untyped_storage().data_ptr() for x in (a, b, module.cache, *results)
                    ]
                    facts["aliases"] = [memory.index(each) for each in memory]
                    facts["strides"] = list(map(list_strides, results))
                calls.append(({k: x.detach().clone() for k, x in tensors.items()}, facts))
        except Exception as error:
            return calls, error
    return calls, None


def find_close(got, want, slack=0):
    limits = torch.finfo(want.dtype) if want.is_floating_point() else None
    rtol, atol = (16 * limits.eps, 4 * limits.eps * limits.tiny) if limits else (0, 0)
    got, want = got.double(), want.double()
    is_near = (got - want).abs() <= rtol * want.abs().nan_to_num(0, 0) + atol + slack
    return is_near | (got == want) | (got.isnan() & want.isnan())


def measure_slack(model, expected, call, name):
    """How far each element moves with rounding errors. It is infinite where they decide all."""
    want = expected[call][0][name].double()
    slack = torch.zeros_like(want)
    for mode in [Widening] + [Jitter] * 12:
        moved = observe(model, mode=mode)[0][call][0][name].double()
        is_same = (moved == want) | (moved.isnan() & want.isnan())
        distance = (moved - want).abs().nan_to_num(nan=torch.inf, posinf=torch.inf)
        slack = slack.maximum(distance.where(~is_same, 0))
    return 4 * slack


def find_difference(model, calls, expected):
    for call, ((tensors, facts), (wanted, wanted_facts)) in enumerate(
        zip(calls, expected, strict=False)
    ):
        for name in wanted_facts:
            if facts.get(name) != wanted_facts[name]:
                return f"call {call}, {name}: {facts.get(name)} for {wanted_facts[name]}"
        for name, want in wanted.items():
            got = tensors[name]
            if not find_close(got, want).all():
                slack = measure_slack(model, expected, call, name)
                if (wrong := ~(find_close(got, want, slack) | slack.isinf())).any():
                    return f"call {call}, {name}: {got[wrong][:4]} for {want[wrong][:4]}"
    return None


def try_seed(seed):
    """The outcome, and for `wrong` and `refused` a report."""
    model = RandomModel(seed)
    torch.manual_seed(seed)
    expected, error = observe(model)
    if error and model.front_end == "training":  # Autograd forbids one of its writes.
        model.front_end = "torch.compile"
        expected, error = observe(model)
    if error:
        return "left out", None
    calls, error = observe(model, lambda module: compile_for(model, module, is_ours=True))
    difference = find_difference(model, calls, expected)
    if not difference and not error:
        return "right", None
    theirs, their_error = observe(model, lambda module: compile_for(model, module, is_ours=False))
    if find_difference(model, theirs, expected) or (their_error and len(theirs) <= len(calls)):
        return "left out", None
    report = difference or f"{type(error).__name__}: {str(error)[:1500]}"
    return "wrong" if difference else "refused", f"seed {seed}: {report}\n{model.describe()}"


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    first, count = map(int, sys.argv[1:])
    outcomes = collections.Counter()
    for seed in range(first, first + count):
        outcome, report = try_seed(seed)
        outcomes[outcome] += 1
        if report:
            print(f"{outcome}: {report}\n", flush=True)
    print(f"seeds {first} to {first + count - 1}:", dict(outcomes))
    return bool(outcomes["wrong"] or outcomes["refused"])


if __name__ == "__main__":
    sys.exit(main())
