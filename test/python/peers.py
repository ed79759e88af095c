"""Exports a program, and hands the output to Rushlight, torch-mlir, IREE and upstream MLIR."""

import copy
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from harness import EXECUTABLE, as_tensor
from safetensors.torch import save_file

OPTIMIZER = str(Path(EXECUTABLE).with_name("rushlight-opt"))
# The script of this name takes longer to start than the tool takes to run.
TORCH_MLIR = str(
    Path(importlib.util.find_spec("torch_mlir._mlir_libs").origin).with_name("torch-mlir-opt")
)
IREE_COMPILE = str(Path(sys.executable).with_name("iree-compile"))
MLIR_OPT = shutil.which("mlir-opt-22") or "mlir-opt"

TO_CONTRACT = "--torch-function-to-torch-backend-pipeline"
TO_LINALG = "--torch-backend-to-linalg-on-tensors-backend-pipeline"
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32=false",
    # The default linker has no C library, which functions of f64 need.
    "--iree-llvmcpu-link-embedded=false",
]


def pipe(text, *command):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr[:4000]
    return done.stdout


def check_contract(text, legal_ops=()):
    """Asks torch-mlir. It would refuse a written argument, which is shown to it as a value."""
    pipe(text, TORCH_MLIR, "-o", "/dev/null")
    text = re.sub(r"^\s*torch\.overwrite\.tensor\.contents .*\n", "", text, flags=re.MULTILINE)
    copies = r"torch\.copy\.to_vtensor (%\w+) : (.*)"
    text = re.sub(copies, r"torch.tensor_static_info_cast \1 : \2 to \2", text)
    text = re.sub(r"(%arg\d+): !torch\.tensor<", r"\1: !torch.vtensor<", text)
    # With no iterations the pass only reports what breaks the contract, and then always fails.
    options = "max-iterations=0" + (f" backend-legal-ops={','.join(legal_ops)}" * bool(legal_ops))
    command = [TORCH_MLIR, f"--torch-lower-to-backend-contract={options}"]
    report = subprocess.run(command, input=text, capture_output=True, text=True).stderr
    assert "error" not in report, report[:2000]


def export(program, dialect, *flags):
    """The text for a harness.Program, with its weights inside."""
    with tempfile.TemporaryDirectory() as folder:
        if program.weights:
            save_file(program.weights, f"{folder}/weights.safetensors")
            flags += (f"--parameters={folder}/weights.safetensors", "--weights=inline")
        return pipe(
            program.text, EXECUTABLE, "compile", "-", "-o", "-", f"--emit={dialect}", *flags
        )


def with_text(program, text):
    other = copy.copy(program)
    other.text = text
    return other


def load_in_iree(text, driver="local-task"):
    """The module, whose functions take and give NumPy arrays."""
    from iree import runtime

    with tempfile.TemporaryDirectory() as folder:
        pipe(text, IREE_COMPILE, "-", *IREE_FLAGS, "-o", f"{folder}/module.vmfb")
        data = Path(folder, "module.vmfb").read_bytes()
    config = runtime.Config(driver)
    return runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, data), config)


def call_in_iree(function, *inputs):
    results = function(*(each.numpy() if torch.is_tensor(each) else each for each in inputs))
    results = results if isinstance(results, tuple) else () if results is None else (results,)
    return [
        as_tensor(each.to_host().copy() if hasattr(each, "to_host") else each) for each in results
    ]


def list_linalg_faults(program, text, in_iree=False, function=None, **tolerances):
    """Compares the Linalg of a harness.Program with PyTorch. Its bytes have no sign."""
    inputs = [
        each.view(torch.int8) if each.dtype == torch.uint8 else each for each in program.inputs
    ]
    if in_iree:
        given = getattr(program, "given", inputs)
        results = call_in_iree(load_in_iree(text).main, *given)
    else:
        lowered = with_text(program, text)
        lowered.inputs, lowered.weights = inputs, {}
        saved = lowered.run_here(function=function)
        results = [value for key, value in saved.items() if key.isdigit()]
    return list_export_faults(program, results, **tolerances)


def list_export_faults(program, results, **tolerances):
    """Compares the results of an export with PyTorch's. Written arguments come last among them."""
    expected = {str(n): each for n, each in enumerate(program.results) if each is not None}
    header = pipe(program.text, OPTIMIZER, TO_CONTRACT).partition("@main(")[2].partition("\n")[0]
    for number in re.findall(r"%arg(\d+): !torch\.tensor<", header):
        expected[f"input.{number}"] = program.live_inputs[int(number)]
    saved = {}
    for (key, wanted), result in zip(expected.items(), results, strict=True):
        dtype = as_tensor(wanted).dtype
        is_ambiguous = dtype == torch.uint8 or isinstance(wanted, bool)
        saved[key] = result.to(dtype) if is_ambiguous else result
    return program.list_faults(saved, **tolerances)
