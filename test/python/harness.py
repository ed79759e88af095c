"""Runs a Python function in eager PyTorch and in Rushlight, and compares the results.

    check(lambda x, y: torch.softmax(x @ y, -1), torch.randn(3, 4), torch.randn(4, 5))

The function's ATen ops are recorded as Torch-dialect text, undecomposed. Its inputs become
arguments, and any other tensor that it uses, such as a module's parameter, becomes a weight. It may
return or yield tensors, numbers and nested lists of them, and may write to its inputs.

With RUSHLIGHT_TEST_DEVICE=cuda, programs run on a GPU, or on the simulator if LD_LIBRARY_PATH is
build/lib/gpu-sim. Their inputs and results are still the CPU's tensors.
"""

import contextlib
import inspect
import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

ROOT = Path(__file__).resolve().parents[2]
EXECUTABLE = os.environ.get("RUSHLIGHT", str(ROOT / "build/bin/rushlight"))
DEVICE = os.environ.get("RUSHLIGHT_TEST_DEVICE", "cpu")
sys.path.append(str(ROOT / "build/python"))

# PyTorch's code for each dtype, and its name in the Torch dialect.
DTYPES = {
    torch.uint8: (0, "ui8"),
    torch.int8: (1, "si8"),
    torch.int16: (2, "si16"),
    torch.int32: (3, "si32"),
    torch.int64: (4, "si64"),
    torch.float16: (5, "f16"),
    torch.float32: (6, "f32"),
    torch.float64: (7, "f64"),
    torch.complex32: (8, "complex<f16>"),
    torch.complex64: (9, "complex<f32>"),
    torch.complex128: (10, "complex<f64>"),
    torch.bool: (11, "i1"),
    torch.bfloat16: (15, "bf16"),
    torch.float8_e5m2: (23, "f8E5M2"),
    torch.float8_e4m3fn: (24, "f8E4M3FN"),
    torch.float8_e5m2fnuz: (25, "f8E5M2FNUZ"),
    torch.float8_e4m3fnuz: (26, "f8E4M3FNUZ"),
    torch.float8_e8m0fnu: (44, "f8E8M0FNU"),
    torch.float4_e2m1fn_x2: (45, "f4E2M1FN"),
}
CODES = {dtype: code for dtype, (code, _) in DTYPES.items()} | {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}


class TracedInt(int):
    """An op's result. Unlike a plain int it has an identity, so its uses can be recorded."""


def snapshot(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def spell_type(tensor, sizes=None):
    return f"<[{','.join(map(str, sizes or tensor.shape))}],{DTYPES[tensor.dtype][1]}>"


def load_together(programs, optimize=True):
    """A function for each program. They share equal kernels, and so compile faster than apart."""
    import rushlight

    names = [f"main{index}" for index in range(len(programs))]
    weights = {key: value for program in programs for key, value in program.weights.items()}
    assert len(weights) == sum(len(program.weights) for program in programs), "the keys collide"
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        for name, program in zip(names, programs, strict=True):
            file.write(program.text.replace("@main", f"@{name}", 1))
        file.flush()
        flags = {"optimize": optimize, "cache": False, "seed": 0, "device": DEVICE}
        loaded = rushlight.load(file.name, weights, function=names, **flags)
    return [loaded[name] if DEVICE == "cpu" else pass_through_numpy(loaded[name]) for name in names]


def pass_through_numpy(function):
    """A GPU's program refuses the CPU's tensors, but copies NumPy's arrays there and back."""

    def call(*inputs):
        results = function(*tree_map_only(torch.Tensor, as_array, inputs))
        return tree_map_only(np.ndarray, as_tensor, results)

    return call


class Program(TorchDispatchMode):
    """A recorded call of `function`.

    `sizes` says how the arguments' sizes are declared: "static"; "unknown", with a `?` for each; or
    "symbolic", as torch.export does it, with one symbol for all equal sizes above 1.
    """

    current = None

    def __init__(self, function, *inputs, sizes="static"):
        super().__init__()
        self.sizes = sizes
        self.lines, self.parameters, self.op_names = [], [], set()
        self.inputs, self.live_inputs, self.weights = [], [], {}
        self.values, self.origins, self.symbols = {}, {}, set()
        self.is_paused = False
        Program.current = self
        with torch.inference_mode():
            arguments = [self.add_argument(tensor) for tensor in inputs]
            with self:
                results = function(*arguments)
                results = list(results) if inspect.isgenerator(results) else results
        self.results = tree_leaves(results)
        self.text = self.spell_function()

    @contextlib.contextmanager
    def paused(self):
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if self.is_paused:
            return self.run_eagerly(function, args, kwargs or {})
        return self.call(function, args, kwargs or {})

    @staticmethod
    def run_eagerly(function, args, kwargs):
        # A dispatch mode turns lazy conjugation off, which some kernels use inside.
        with torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.Conjugate, False):
            return function(*args, **kwargs)

    @staticmethod
    def get_name(schema):
        return f"{schema.name.replace('::', '.')}.{schema.overload_name}".rstrip(".")

    def spell_operands(self, schema, args, kwargs):
        rest = schema.arguments[len(args) :]
        operands = [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]
        return [self.spell(operand) for operand in operands]

    def call(self, function, args, kwargs):
        schema = function._schema
        name = self.get_name(schema)
        with self.paused():
            spelled = self.spell_operands(schema, args, kwargs)
            returned = self.run_eagerly(function, args, kwargs)
        count = len(schema.returns)
        results = self.add_op(name, spelled, [returned] if count == 1 else returned or [])
        return results[0] if count == 1 else tuple(results) or None

    def add_op(self, name, spelled, results):
        self.op_names.add(name)
        results = [TracedInt(result) if type(result) is int else result for result in results]
        types = [self.get_type(result) for result in results]
        number = f"%{len(self.lines)}"
        names, operand_types = (", ".join(each[part] for each in spelled) for part in (0, 1))
        self.lines.append(
            (f"{number}:{len(results)} = " if results else "")
            + f'torch.operator "torch.{name}"({names}) : ({operand_types}) -> ({", ".join(types)})'
        )
        for index, result in enumerate(results):
            self.bind(result, f"{number}#{index}", f"{name} (line {len(self.lines) + 1})")
        return results

    def bind(self, value, name, origin):
        if isinstance(value, list) and value and not isinstance(value[0], int):
            types = ", ".join(["!torch.tensor"] * len(value))
            number = f"%{len(self.lines)}"
            self.lines.append(
                f"{number}:{len(value)} = torch.prim.ListUnpack {name} : "
                f"{self.get_type(value)} -> {types}"
            )
            for index, item in enumerate(value):
                self.bind(item, f"{number}#{index}", origin)
        elif value is not None:
            # Holding the value keeps its id from being used again.
            self.values[id(value)] = (value, name, self.get_type(value))
            self.origins[id(value)] = origin

    def get_type(self, value):
        if isinstance(value, list | tuple):
            is_ints = all(isinstance(item, int) for item in value)
            return "!torch.list<int>" if is_ints else "!torch.list<any>"
        for kind in (bool, int, float):
            if isinstance(value, kind):
                return f"!torch.{kind.__name__}"
        return "!torch.Device" if isinstance(value, torch.device) else "!torch.tensor"

    def emit(self, text, type_):
        self.lines.append(f"%{len(self.lines)} = torch.{text}")
        return f"%{len(self.lines) - 1}", type_

    def spell(self, value):
        """The name and type of a value in the text."""
        if id(value) in self.values and not isinstance(value, bool):
            return self.values[id(value)][1:]
        if isinstance(value, torch.Tensor):
            return self.add_weight(value)
        if isinstance(value, list | tuple):
            items = [self.spell(item) for item in value]
            names, types = (", ".join(item[part] for item in items) for part in (0, 1))
            type_ = self.get_type(value)
            return self.emit(f"prim.ListConstruct {names} : ({types}) -> {type_}", type_)
        if value is None:
            return self.emit("constant.none", "!torch.none")
        if isinstance(value, str):
            return self.emit(f"constant.str {json.dumps(value)}", "!torch.str")
        if isinstance(value, torch.device):
            return self.emit('constant.device "cpu"', "!torch.Device")
        if isinstance(value, float):
            return self.emit(f"constant.float 0x{struct.pack('>d', value).hex()}", "!torch.float")
        if isinstance(value, bool):
            return self.emit(f"constant.bool {str(value).lower()}", "!torch.bool")
        return self.emit(f"constant.int {CODES.get(value, value)}", "!torch.int")

    def add_weight(self, tensor):
        key = f"weight{len(self.weights)}"
        self.weights[key] = snapshot(tensor)
        builtin = "x".join([*map(str, tensor.shape), DTYPES[tensor.dtype][1]])
        type_ = f"!torch.tensor{spell_type(tensor)}"
        spelled = self.emit(
            f"tensor.literal(dense_resource<{key}> : tensor<{builtin}>) : {type_}", type_
        )
        self.values[id(tensor)] = (tensor, *spelled)
        return spelled

    def add_argument(self, tensor):
        with self.paused():
            self.inputs.append(snapshot(tensor))
            live = snapshot(tensor)
        self.live_inputs.append(live)
        least = {"static": 2**63, "symbolic": 2, "unknown": 0}[self.sizes]
        declared = ["?" if size >= least else size for size in tensor.shape]
        name, type_ = f"%arg{len(self.parameters)}", f"!torch.tensor{spell_type(tensor, declared)}"
        self.parameters.append(f"{name}: {type_}")
        self.values[id(live)] = (live, name, type_)
        if self.sizes == "symbolic" and "?" in declared:
            self.bind_symbols(name, type_, tensor.shape)
        return live

    def bind_symbols(self, name, type_, shape):
        used = sorted({size for size in shape if size > 1})
        for size in sorted(set(used) - self.symbols):
            bounds = f"{{min_val = 2, max_val = {max(size, 4096)}}}"
            self.lines.append(f'%s{size} = torch.symbolic_int "s{size}" {bounds} : !torch.int')
            self.symbols.add(size)
        operands = ", ".join(f"%s{size}" for size in used)
        symbols = ", ".join(f"s{index}" for index in range(len(used)))
        sizes = ", ".join(f"s{used.index(size)}" if size > 1 else str(size) for size in shape)
        self.lines.append(
            f"torch.bind_symbolic_shape {name}, [{operands}], "
            f"affine_map<()[{symbols}] -> ({sizes})> : {type_}"
        )

    def spell_function(self):
        spelled = [self.spell(result) for result in self.results]
        names, types = (", ".join(each[part] for each in spelled) for part in (0, 1))
        strict = "attributes {torch.assume_strict_symbolic_shapes} " * (self.sizes == "symbolic")
        header = f"func.func @main({', '.join(self.parameters)}) -> ({types}) {strict}{{"
        body = [*self.lines, f"return {names} : {types}" if spelled else "return"]
        return "\n  ".join([header, *body]) + "\n}\n"

    def run(self, *flags):
        """The finished process, and the tensors that it saved."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "program.mlir").write_text(self.text)
            command = [
                EXECUTABLE,
                "run",
                "program.mlir",
                "--output=@out.safetensors",
                "--seed=0",
                *flags,
            ]
            if not any(flag.startswith(("--cpu", "--device")) for flag in flags):
                command.append(f"--device={DEVICE}")
            if self.inputs:
                keyed = {str(index): tensor for index, tensor in enumerate(self.inputs)}
                save_file(keyed, folder / "in.safetensors")
                command.append("--input=@in.safetensors")
            if self.weights:
                save_file(self.weights, folder / "weights.safetensors")
                command.append("--parameters=weights.safetensors")
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
            saved = {} if done.returncode else load_file(folder / "out.safetensors")
            return done, {key: tensor.clone() for key, tensor in saved.items()}

    def run_here(self, optimize=True, function=None):
        """The tensors that `run` would save, without a process. It may raise rushlight.Error."""
        function = function or load_together([self], optimize)[0]
        inputs = [tensor.clone() for tensor in self.inputs]
        results = tree_leaves(function(*inputs))
        saved = {str(index): as_tensor(result) for index, result in enumerate(results)}
        return saved | {f"input.{index}": tensor for index, tensor in enumerate(inputs)}

    def compare(self, *flags, **tolerances):
        done, saved = self.run(*flags)
        assert done.returncode == 0, f"with flags {flags}: status {done.returncode}\n{done.stderr}"
        faults = self.list_faults(saved, **tolerances)
        assert not faults, f"with flags {flags}:\n" + "\n\n".join(faults)

    def list_faults(self, saved, **tolerances):
        expected = {str(index): value for index, value in enumerate(self.results)}
        for index, (before, after) in enumerate(zip(self.inputs, self.live_inputs, strict=True)):
            saved.setdefault(f"input.{index}", before)
            expected[f"input.{index}"] = after
        faults = []
        for key, value in expected.items():
            try:
                torch.testing.assert_close(
                    saved.get(key), as_tensor(value), equal_nan=True, **tolerances
                )
            except (AssertionError, TypeError) as fault:
                faults.append(f"result {key}, from {self.origins.get(id(value))}: {fault}")
        return faults


def as_array(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat16", "float8")):
        return tensor.detach().numpy()
    import ml_dtypes

    bits = tensor.detach().view({1: torch.int8, 2: torch.int16}[tensor.itemsize])
    return bits.numpy().view(getattr(ml_dtypes, name))


def as_tensor(value):
    if isinstance(value, np.ndarray):
        if value.dtype.name.startswith(("bfloat16", "float8")):
            bits = torch.from_numpy(value.view(f"i{value.itemsize}"))
            return bits.view(getattr(torch, value.dtype.name))
        return torch.from_numpy(value)
    if value is None or isinstance(value, torch.Tensor):
        return value
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def check(function, *inputs, sizes="static", flags=(), **tolerances):
    """Compares element by element, at the default level and at -O0.

    The tolerances are PyTorch's own for each dtype, unless `rtol` and `atol` are given.
    """
    program = Program(function, *inputs, sizes=sizes)
    program.compare(*flags, **tolerances)
    program.compare("-O0", *flags, **tolerances)
    return program


def op(name, *args, **kwargs):
    """Calls one overload by name, such as `add.Scalar` or `prims::iota`, from a recorded function.

    It reaches overloads that Python never chooses, and an int that it returns stays symbolic.
    """
    namespace, _, name = name.rpartition("::")
    stem, _, overload = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), stem)
    return Program.current.call(getattr(packet, overload or "default"), args, kwargs)


def unchecked_op(name, *operands, results=None):
    """Records an op that PyTorch cannot run, as giving `results`."""
    program = Program.current
    with program.paused():
        spelled = [program.spell(operand) for operand in operands]
        return program.add_op(name, spelled, results or [torch.empty(0)])


def argument(make, *args, **kwargs):
    """Adds the tensor that `make` returns to the inputs of the function being recorded."""
    with Program.current.paused():
        return Program.current.add_argument(make(*args, **kwargs))
