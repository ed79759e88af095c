"""Compares `torch.compile` with eager PyTorch on the models of architectures.py, with no fallback.

Three of the libraries are no dependency of the tests. To run it:

    pip install --no-deps --target /tmp/extras timm diffusers torchvision importlib_metadata zipp
    PYTHONPATH=build/python:/tmp/extras python test/python/architecture_sweep.py results.json

It goes on from what the file holds, so it can be stopped at any time.
"""

import argparse
import collections
import copy
import json
import logging
import sys
import time
import warnings
from pathlib import Path

import architectures
import torch
from torch._dynamo.utils import counters
from torch.utils import _pytree as pytree

COUNTS = {"transformers": 64, "timm": 20, "diffusers": 10, "torchvision": 6}
COUNTED = ("agrees", "wrong", "fails")
TOLERANCE = 1e-4


def list_tensors(output):
    """Also those that an object holds, as an autoencoder's distribution does."""
    leaves = pytree.tree_leaves(output)
    parts = ([x] if torch.is_tensor(x) else getattr(x, "__dict__", {}).values() for x in leaves)
    return [each for part in parts for each in part if torch.is_tensor(each)]


def run(function, model, args, kwargs, has_gradients):
    with torch.set_grad_enabled(has_gradients):
        results = list_tensors(function(*args, **kwargs))
        if not has_gradients:
            return results
        loss = sum(
            (each.flatten() * torch.arange(each.numel()).cos()).sum()
            for each in results
            if each.requires_grad
        )
        weights = [each for each in model.parameters() if each.requires_grad]
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    # Some gradients are zero but for rounding, so they are judged on the scale of them all.
    return [*(each.detach() for each in results), torch.cat([x.flatten() for x in gradients])]


def measure_error(results, expected):
    """The worst difference, as a share of the largest finite element of its tensor."""
    if [each.shape for each in results] != [each.shape for each in expected]:
        return float("inf")
    worst = 0.0
    for ours, theirs in zip(results, expected, strict=True):
        ours, theirs = ours.double(), theirs.double()
        is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        if not is_same.all():
            scale = theirs.nan_to_num(0, 0, 0).abs().max()
            error = ((ours - theirs)[~is_same].abs() / scale).nan_to_num(float("inf")).max()
            worst = max(worst, error.item())
    return worst


def is_within_rounding(results, expected, model, args, kwargs, has_gradients):
    """Where rounding moves eager's results far from those in f64, ours may be about as far."""
    wide = copy.deepcopy(model).double()
    inputs = pytree.tree_map(lambda x: x.double() if x.is_floating_point() else x, (args, kwargs))
    try:
        exact = run(wide, wide, *inputs, has_gradients)
    except RuntimeError:
        return False
    return measure_error(results, exact) <= 4 * measure_error(expected, exact) < float("inf")


def judge(make, has_gradients, *, dynamic=False):
    """Gives the outcome and a remark."""
    try:
        case = *architectures.prepare(make), has_gradients
        expected = run(case[0], *case)
        if not expected or measure_error(run(case[0], *case), expected):
            return "left out", "it gives no tensor, or random ones"
    except Exception as error:
        return "left out", f"{error!r:.200}"

    def compare(backend, **options):
        torch.compiler.reset()
        counters.clear()
        try:
            results = run(
                torch.compile(case[0], backend=backend, dynamic=dynamic, **options), *case
            )
        except Exception as error:
            return "fails", f"{type(error).__name__}: {error!s:.1500}"
        if not counters["stats"]["unique_graphs"]:
            return "left out", "Dynamo captures nothing"
        error = measure_error(results, expected)
        if error > TOLERANCE and not is_within_rounding(results, expected, *case):
            return "wrong", f"off by {error:.2g}"
        return "agrees", f"within {error:.2g}"

    outcome = compare("rushlight", options={"fallback": False})
    if outcome[0] in ("wrong", "fails") and (peer := compare("aot_eager"))[0] != "agrees":
        return "left out", f"aot_eager {peer[0]}: {peer[1]:.200}"
    return outcome


def sweep(library, count, results, save, deadline):
    """Every third of the architectures that count gets gradients."""
    counted = 0
    for name, make in architectures.list_in_order(library):
        key, has_gradients = f"{library}/{name}", counted % 3 == 0
        if counted == count or (key not in results and time.monotonic() > deadline):
            return
        if key not in results:
            results[key] = ["fails", "the process ended", has_gradients]
            save()
            start = time.process_time()
            results[key] = [*judge(make, has_gradients), has_gradients]
            save()
            print(key, *results[key], f"{time.process_time() - start:.1f} s", flush=True)
        counted += results[key][0] in COUNTED


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", type=Path, help="a JSON file")
    parser.add_argument("--library", choices=COUNTS, help="only this one")
    parser.add_argument("--count", type=int, help="of architectures from each library")
    parser.add_argument(
        "--seconds", type=float, default=float("inf"), help="start none after these"
    )
    parser.add_argument(
        "--again", action="store_true", help="repeat those that were wrong or failed"
    )
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)

    results = json.loads(flags.results.read_text()) if flags.results.exists() else {}
    libraries = [flags.library] if flags.library else list(COUNTS)
    for key, (outcome, *_) in list(results.items()):
        if flags.again and outcome in ("wrong", "fails") and key.split("/")[0] in libraries:
            del results[key]
    deadline = time.monotonic() + flags.seconds

    def save():
        flags.results.write_text(json.dumps(results, indent=0))

    for library in libraries:
        sweep(library, flags.count or COUNTS[library], results, save, deadline)
    outcomes = collections.Counter(outcome for outcome, *_ in results.values())
    with_gradients = sum(each[2] for each in results.values() if each[0] in COUNTED)
    print(dict(outcomes), f"{with_gradients} with gradients")
    return int(outcomes["wrong"] + outcomes["fails"] > 0)


if __name__ == "__main__":
    sys.exit(main())
