"""Linear layers on quantised weights, which export as sharktank's do: with inlined kernels.

PyTorch only traces them. A Q8_0 weight is GGUF's blocks, which the program takes apart. A Q4_1
weight is three planes: scales, offsets, and bytes of two neighbours, the first in the low half.
"""

import re
from typing import Any

import gguf
import numpy as np
import torch

BLOCK = 32

torch.library.define("bench::q8", "(Tensor x, Tensor d, Tensor qs) -> Tensor")
torch.library.define("bench::q4", "(Tensor x, Tensor d, Tensor qs, Tensor m) -> Tensor")


def _infer_result(x: torch.Tensor, d: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
    return x.new_empty(*x.shape[:-1], d.shape[0])


torch.library.register_fake("bench::q8", _infer_result)
torch.library.register_fake("bench::q4", _infer_result)


class Q8Linear(torch.nn.Module):
    def __init__(self, blocks: torch.Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Buffer(blocks)

    def forward(self, x: torch.Tensor) -> Any:
        words = self.weight.view(torch.int16).view(len(self.weight), -1, 1 + BLOCK // 2)
        scales, values = words[..., :1].view(torch.float16), words[..., 1:].view(torch.int8)
        return torch.ops.bench.q8(x, scales, values)


class Q4Linear(torch.nn.Module):
    def __init__(self, blocks: torch.Tensor) -> None:
        super().__init__()
        d, m, pairs = blocks.view(len(blocks), -1, 4 + BLOCK // 2).split([2, 2, BLOCK // 2], -1)
        # GGUF pairs each value of a block's first half with one of its second.
        values = torch.cat([pairs & 15, pairs >> 4], -1)
        self.d = torch.nn.Buffer(d.contiguous().view(torch.float16))
        self.m = torch.nn.Buffer(m.contiguous().view(torch.float16))
        self.qs = torch.nn.Buffer(values[..., ::2] | values[..., 1::2] << 4)

    def forward(self, x: torch.Tensor) -> Any:
        return torch.ops.bench.q4(x, self.d, self.qs, self.m)


def quantize(model: torch.nn.Module, reference: torch.nn.Module, blocks: str) -> None:
    """Replaces the model's linear layers, and gives the reference their dequantised weights."""
    layer = {"Q8_0": Q8Linear, "Q4_1": Q4Linear}[blocks]
    kind = gguf.GGMLQuantizationType[blocks]
    for name, linear in reference.named_modules():
        if isinstance(linear, torch.nn.Linear):
            packed = gguf.quantize(linear.weight.detach().numpy(), kind)
            linear.weight.copy_(torch.from_numpy(gguf.dequantize(packed, kind)))
            model.set_submodule(name, layer(torch.from_numpy(np.ascontiguousarray(packed))))


_KERNEL = """
  util.func private @{name}({parameters}) -> tensor<?x?x{n}xf16> {{
    %zero = arith.constant 0.0 : f32
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %batch = tensor.dim %x, %c0 : tensor<?x?x{k}xf16>
    %rows = tensor.dim %x, %c1 : tensor<?x?x{k}xf16>
    %blank = tensor.empty() : tensor<{blocks}xf16>{dequantize}
    %grouped = tensor.expand_shape %x [[0], [1], [2, 3]] output_shape [%batch, %rows, {groups}, 32]
        : tensor<?x?x{k}xf16> into tensor<?x?x{groups}x32xf16>
    %wide = tensor.empty(%batch, %rows) : tensor<?x?x{n}xf32>
    %start = linalg.fill ins(%zero : f32) outs(%wide : tensor<?x?x{n}xf32>) -> tensor<?x?x{n}xf32>
    %sums = linalg.generic {{indexing_maps = [affine_map<(b, r, n, g, i) -> (b, r, g, i)>,
          affine_map<(b, r, n, g, i) -> (n, g, i)>, affine_map<(b, r, n, g, i) -> (b, r, n)>],
        iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}}
        ins(%grouped, %weights : tensor<?x?x{groups}x32xf16>, tensor<{blocks}xf16>)
        outs(%start : tensor<?x?x{n}xf32>) {{
    ^bb0(%input: f16, %weight: f16, %sum: f32):
      %product = arith.mulf %input, %weight : f16
      %term = arith.extf %product : f16 to f32
      %next = arith.addf %term, %sum : f32
      linalg.yield %next : f32
    }} -> tensor<?x?x{n}xf32>
    %narrow = tensor.empty(%batch, %rows) : tensor<?x?x{n}xf16>
    %result = linalg.copy ins(%sums : tensor<?x?x{n}xf32>) outs(%narrow : tensor<?x?x{n}xf16>)
        -> tensor<?x?x{n}xf16>
    util.return %result : tensor<?x?x{n}xf16>
  }}
"""
_DEQUANTIZE = {
    "q8": """
    %weights = linalg.generic {{indexing_maps = [{by_block}, {by_value}, {by_value}],
        iterator_types = ["parallel", "parallel", "parallel"]}}
        ins(%d, %qs : {scales}, tensor<{blocks}xi8>) outs(%blank : tensor<{blocks}xf16>) {{
    ^bb0(%scale: f16, %q: i8, %unused: f16):
      %integer = arith.extsi %q : i8 to i32
      %float = arith.sitofp %integer : i32 to f16
      %scaled = arith.mulf %float, %scale : f16
      linalg.yield %scaled : f16
    }} -> tensor<{blocks}xf16>""",
    "q4": """
    %nibbles = flow.tensor.bitcast %qs : tensor<{n}x{groups}x16xi8> -> tensor<{blocks}xi4>
    %weights = linalg.generic {{indexing_maps = [{by_block}, {by_block}, {by_value}, {by_value}],
        iterator_types = ["parallel", "parallel", "parallel"]}}
        ins(%d, %m, %nibbles : {scales}, {scales}, tensor<{blocks}xi4>)
        outs(%blank : tensor<{blocks}xf16>) {{
    ^bb0(%scale: f16, %offset: f16, %q: i4, %unused: f16):
      %integer = arith.extui %q : i4 to i32
      %float = arith.uitofp %integer : i32 to f16
      %scaled = arith.mulf %float, %scale : f16
      %shifted = arith.addf %scaled, %offset : f16
      linalg.yield %shifted : f16
    }} -> tensor<{blocks}xf16>""",
}
_CALL = re.compile(
    r'%(\w+) = torch.operator "torch.bench.(q\d)"\((.*?)\) : \((.*?)\) -> \((.*?)\).*'
)


def _spell_builtin(torch_type: str) -> str:
    sizes, dtype = torch_type.removeprefix("!torch.vtensor<[").removesuffix(">").split("],")
    return f"tensor<{sizes.replace(',', 'x')}x{dtype.lstrip('su')}>"


def _spell_kernel(name: str, kind: str, types: list[str], n: int, groups: int) -> str:
    parameters = zip(["%x", "%d", "%qs", "%m"], types, strict=False)
    fields = {
        "name": name,
        "parameters": ", ".join(map(": ".join, parameters)),
        "n": n,
        "k": groups * BLOCK,
        "groups": groups,
        "blocks": f"{n}x{groups}x{BLOCK}",
        "scales": types[1],
        "by_block": "affine_map<(n, g, i) -> (n, g, 0)>",
        "by_value": "affine_map<(n, g, i) -> (n, g, i)>",
    }
    return _KERNEL.format(dequantize=_DEQUANTIZE[kind].format(**fields), **fields)


def inline_kernels(text: str) -> str:
    """Turns each quantised layer of an export into a call of a kernel, which it adds."""
    kernels = {}

    def spell_call(match: re.Match[str]) -> str:
        stem, kind, result = f"%call{match[1]}", match[2], match[5]
        operands, torch_types = match[3].split(", "), match[4].split(", ")
        types = [_spell_builtin(each) for each in torch_types]
        lines = [
            f"{stem}_{i} = torch_c.to_builtin_tensor {operand} : {torch_types[i]} -> {types[i]}"
            for i, operand in enumerate(operands)
        ]
        n, groups = map(int, re.findall(r"\d+", types[1])[:2])
        name, returned = f"mmt_{kind}_{n}_{groups * BLOCK}", f"tensor<?x?x{n}xf16>"
        taken = [f"tensor<?x?x{groups * BLOCK}xf16>", *types[1:]]
        kernels[name] = _spell_kernel(name, kind, taken, n, groups)
        passed = ", ".join([f"{stem}_x", *(f"{stem}_{i}" for i in range(1, len(types)))])
        lines += [
            f"{stem}_x = tensor.cast {stem}_0 : {types[0]} to {taken[0]}",
            f"{stem} = util.call @{name}({passed}) : ({', '.join(taken)}) -> {returned}",
            f"{stem}_y = tensor.cast {stem} : {returned} to {_spell_builtin(result)}",
            f"%{match[1]} = torch_c.from_builtin_tensor {stem}_y"
            f" : {_spell_builtin(result)} -> {result}",
        ]
        return "\n    ".join(lines)

    text = _CALL.sub(spell_call, text)
    return text.replace("\n  func.func", "".join(kernels.values()) + "\n  func.func", 1)
