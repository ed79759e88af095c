"""IREE for the host CPU. Its weights are parameters, so compiling does not have to read them."""

import re
import sys
from pathlib import Path
from typing import Any

import iree.runtime
import numpy as np

from ..case import Array, Case, Facts, forget_peak_memory
from . import Engine, time_command

# Its attention kernels exceed the default of 32 KiB, which is an error.
_STACK_BYTES = 1 << 20
_FLAGS = [
    "--iree-input-type=torch",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O2",
    "--iree-opt-data-tiling",
    f"--iree-llvmcpu-stack-allocation-limit={_STACK_BYTES}",
    # With AVX2 it would otherwise refuse some models.
    "--iree-llvmcpu-fail-on-large-vector=false",
]
_SCOPE = "model"
_WEIGHT = re.compile(
    r'%(\w+) = torch.vtensor.literal\(dense_resource<"?(.+?)"?> : (tensor<.*?>)\) : (\S+).*'
)


def _read_parameters(text: str, keys: set[str]) -> str:
    """Replaces the literals that have these keys by loads of named parameters."""
    declarations: list[str] = []

    def spell_load(match: re.Match[str]) -> str:
        value, key, type_, torch_type = match.groups()
        if key not in keys:
            return match[0]
        name, type_ = f"weight{len(declarations)}", re.sub(r"[su]i(\d+)>", r"i\1>", type_)
        source = f'#flow.parameter.named<"{_SCOPE}"::"{key}">'
        declarations.append(f"\n  util.global private @{name} = {source} : {type_}")
        return (
            f"%{name} = util.global.load @{name} : {type_}\n"
            f"    %{value} = torch_c.from_builtin_tensor %{name} : {type_} -> {torch_type}"
        )

    text = _WEIGHT.sub(spell_load, text)
    return text.replace("\n  func.func", "".join(declarations) + "\n  func.func", 1)


def compile_text(case: Case) -> Facts:
    weights = iree.runtime.ParameterIndex()
    weights.load(str(case.folder / "iree.safetensors"))
    # An archive aligns its entries, so that they can be used in place.
    weights.create_archive_file(str(case.folder / "weights.irpa"))
    keys = {key for key, _ in weights.items()}
    source = case.folder / "iree-parameters.mlir"
    source.write_text(_read_parameters((case.folder / "iree.mlir").read_text(), keys))
    compiler, target = Path(sys.executable).with_name("iree-compile"), case.folder / "model.vmfb"
    return {"compile_seconds": time_command(compiler, *_FLAGS, source, "-o", target)}


class Iree(Engine):
    def __init__(self, case: Case) -> None:
        iree.runtime.flags.parse_flags(
            f"--task_topology_max_group_count={case.threads}",
            f"--task_worker_stack_size={4 * _STACK_BYTES}",
        )
        config = iree.runtime.Config("local-task")
        self.inputs = [
            iree.runtime.asdevicearray(config.device, each) for each in case.load_inputs()
        ]
        forget_peak_memory()
        weights = iree.runtime.ParameterIndex()
        weights.load(str(case.folder / "weights.irpa"))
        instance = config.vm_instance
        modules = iree.runtime.load_vm_modules(
            iree.runtime.create_io_parameters_module(instance, weights.create_provider(_SCOPE)),
            iree.runtime.create_hal_module(instance, config.device),
            iree.runtime.VmModule.mmap(instance, str(case.folder / "model.vmfb")),
            config=config,
        )
        self.function = modules[-1].main

    def call(self) -> Any:
        return self.function(*self.inputs)

    def convert(self, results: Any) -> list[Array]:
        results = results if isinstance(results, tuple) else [results]
        return [np.array(each.to_host()) for each in results]
