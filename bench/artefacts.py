"""The files that each engine needs, made once and kept with what making them measured."""

import importlib.metadata
import json
import sys
from typing import NamedTuple

from .case import Case, Facts, Failure, find_zentorch, write_whole
from .catalog import FROZEN, ONE_THREAD, UNFROZEN
from .processes import Child


class Artefact(NamedTuple):
    name: str
    maker: str
    # Another version of this package makes the artefact stale. None is for one that is never kept.
    package: str | None
    # Otherwise one serves all the samples of a model.
    is_for_one_sample: bool = False
    has_torch: bool = True


class Recipe(NamedTuple):
    engine_class: str
    artefacts: tuple[Artefact, ...] = ()
    # Its process starts with the suite's PyTorch.
    has_torch: bool = False
    compiles_in_first_call: bool = False


WORK = Artefact("work", "work:make", "torch")
TEXT = Artefact("text", "exports:make_text", "torch")
# It does the work of both, for a workload that is given as text.
_GIVEN_TEXT = Artefact("given-text", "given_text:make", "numpy", has_torch=False)
_RUSH = Artefact("rush", "engines.frozen:compile_text", None, has_torch=False)
_INDUCTOR = Artefact("inductor", "engines.pytorch:fill_cache", "torch", is_for_one_sample=True)
_ZENTORCH = Artefact("zentorch", "engines.zentorch_cpu:fill_cache", "zentorch", has_torch=False)
_ONNX = Artefact("onnx", "onnx_exports:make_onnx", "torch")
_FUSED_ONNX = Artefact("onnx-fused", "peer_quantizers:make_fused_onnx", "onnxruntime")
_STATIC_ONNX = Artefact("onnx-static", "peer_quantizers:quantize_onnx_statically", "onnxruntime")
_DYNAMIC_ONNX = Artefact("onnx-dynamic", "peer_quantizers:quantize_onnx_dynamically", "onnxruntime")
_NNCF = Artefact("nncf", "peer_quantizers:quantize_with_nncf", "nncf")
_IREE_TEXT = Artefact("iree-text", "exports:make_iree_text", "iree-base-compiler")
_VMFB = Artefact("vmfb", "engines.iree_cpu:compile_text", "iree-base-compiler")

RECIPES = {
    FROZEN: Recipe("frozen:Frozen", (TEXT, _RUSH)),
    ONE_THREAD: Recipe("frozen:Frozen", (TEXT, _RUSH)),
    UNFROZEN: Recipe("pytorch:Unfrozen", has_torch=True, compiles_in_first_call=True),
    "eager": Recipe("pytorch:Eager", has_torch=True),
    "inductor": Recipe("pytorch:Inductor", (_INDUCTOR,), True, compiles_in_first_call=True),
    "zentorch": Recipe("zentorch_cpu:Zentorch", (_ZENTORCH,), compiles_in_first_call=True),
    "onnxruntime": Recipe("onnx_runtime:OnnxRuntime", (_ONNX,)),
    "onnxruntime-static": Recipe("onnx_runtime:StaticInt8", (_ONNX, _FUSED_ONNX, _STATIC_ONNX)),
    "onnxruntime-dynamic": Recipe("onnx_runtime:DynamicInt8", (_ONNX, _FUSED_ONNX, _DYNAMIC_ONNX)),
    "openvino": Recipe("open_vino:OpenVino", (_ONNX,)),
    "openvino-nncf": Recipe("open_vino:Int8", (_ONNX, _NNCF)),
    "iree": Recipe("iree_cpu:Iree", (_IREE_TEXT, _VMFB)),
}


def get_version(package: str | None) -> str | None:
    folders = [*sys.path, str(find_zentorch())]
    found = importlib.metadata.distributions(name=package, path=folders) if package else ()
    return next((each.version for each in found), None)


class Maker:
    """Makes the artefacts of one case, each at most once."""

    def __init__(self, case: Case, *, rebuilds: bool) -> None:
        self._case, self._rebuilds = case, rebuilds
        self._known: dict[Artefact, Facts] = {}

    def _make(self, artefact: Artefact) -> Facts:
        case = self._case
        print(f"{case.workload.name}: making {artefact.name}", file=sys.stderr, flush=True)
        child = Child(case.folder / f"make-{artefact.name}.log", has_torch=artefact.has_torch)
        try:
            activity = f"making its {artefact.name} files"
            facts: Facts = child.ask(
                artefact.maker, case, activity=activity, seconds=case.compile_limit
            )
        except Failure as failure:
            facts = {"failure": str(failure)}
        finally:
            child.close()
        return facts

    def _find_or_make(self, artefact: Artefact) -> Facts:
        record, version = self._case.folder / f"{artefact.name}.json", get_version(artefact.package)
        if version and record.exists() and (artefact == WORK or not self._rebuilds):
            facts: Facts = json.loads(record.read_text())
            if facts["version"] == version:
                return facts
        record.parent.mkdir(parents=True, exist_ok=True)
        record.unlink(missing_ok=True)
        facts = self._make(artefact) | {"version": version}
        # A peer's failure is kept too, as it may have taken until the time limit.
        if version and not ("failure" in facts and artefact in (WORK, TEXT, _GIVEN_TEXT)):
            write_whole(record, json.dumps(facts))
        return facts

    def make(self, *artefacts: Artefact) -> Facts:
        """Gives the facts of all. Each may need those before it."""
        facts: Facts = {}
        needed = [WORK, *artefacts]
        if self._case.workload.texts:
            needed = [_GIVEN_TEXT, *(each for each in artefacts if each != TEXT)]
        for artefact in needed:
            if artefact.is_for_one_sample:
                artefact = artefact._replace(name=artefact.name + self._case.workload.sample)
            if artefact not in self._known:
                self._known[artefact] = self._find_or_make(artefact)
            facts |= self._known[artefact]
            if "failure" in facts:
                raise Failure(facts["failure"])
        return facts
