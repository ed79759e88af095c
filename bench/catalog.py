"""What is measured, and on which engines. It imports no PyTorch."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

FROZEN, UNFROZEN, ONE_THREAD = "rushlight", "rushlight-unfrozen", "rushlight-1-thread"
PEERS = ("eager", "inductor", "onnxruntime", "iree", "llama.cpp")
ENGINES = (FROZEN, UNFROZEN, ONE_THREAD, *PEERS)

Group = Literal["models", "quantized", "matmul", "scaling"]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    group: Group
    # A function in bench.models, as MODULE.FUNCTION, and its arguments.
    builder: str
    arguments: dict[str, Any] = field(default_factory=dict)
    engines: tuple[str, ...] = (FROZEN, UNFROZEN, "eager", "inductor", "onnxruntime", "iree")
    # Of the largest difference from the reference, over the reference's largest element.
    tolerance: float = 1e-3
    limit: Literal["compute", "memory"] = "compute"
    # The share of the limit that Rushlight aims for.
    goal: float | None = None
    is_training: bool = False
    # The workload of which this one is a multiple. The two are timed together.
    base: str | None = None


def _list_models(is_tiny: bool) -> list[Workload]:
    def model(name: str, title: str, **fields: Any) -> Workload:
        return Workload(name, title, "models", f"published.{name}", {"is_tiny": is_tiny}, **fields)

    def llama(name: str, title: str, step: str, blocks: str | None, **fields: Any) -> Workload:
        arguments = {"is_tiny": is_tiny} | ({"blocks": blocks} if blocks else {})
        group: Group = "quantized" if blocks else "models"
        return Workload(name, title, group, f"llama.{step}", arguments, **fields)

    usual = Workload.engines
    threaded = (*usual, ONE_THREAD)
    # llama.cpp rounds the activations to eight bits where the weights are quantised.
    quantized = {"engines": (FROZEN, "iree", "llama.cpp"), "tolerance": 5e-2, "limit": "memory"}
    half = {"engines": (*usual, "llama.cpp"), "tolerance": 1e-2, "goal": 0.85}
    training = {"engines": (UNFROZEN, *PEERS[:-1]), "is_training": True}
    return [
        model("distilgpt2", "DistilGPT-2, 128 tokens", goal=0.85),
        model("bert", "BERT-base, 128 tokens", goal=0.85, engines=threaded),
        model("t5", "T5-small, 128 and 32 tokens", goal=0.85),
        model("resnet50", "ResNet-50", engines=threaded),
        model("vit", "ViT-base", goal=0.85, engines=threaded),
        model("mobilenet", "MobileNetV2"),
        model("bert_training", "BERT-base training, 4 x 128 tokens", goal=0.85, **training),
        llama("llama_prefill", "Llama f16, prefill of 512", "prefill", None, **half),
        llama("llama_decode", "Llama f16, decode", "decode", None, limit="memory", **half),
        llama("q8_decode", "Llama Q8_0, decode", "decode", "Q8_0", goal=0.75, **quantized),
        llama("q4_decode", "Llama Q4_1, decode", "decode", "Q4_1", **quantized),
    ]


# Each is DTYPE [BATCH x] M x K x N, then "ta" or "tb" for an operand that is stored transposed, and
# "const" if the right one is a weight.
_SWEEP = """
    f32 1x4096x4096 tb const    f32 4x4096x4096 tb const    f32 16x2048x2048 tb const
    f32 64x2048x2048 tb const   f32 128x768x3072 tb const   f32 128x3072x768 const
    f32 512x2048x2048 tb const  f32 2048x2048x2048 const    f32 2048x2048x2048
    f32 1x4096x4096             f32 1x4096x4096 tb          f32 128x768x3072 tb
    f32 1024x1024x1024 ta       f32 1024x1024x1024 tb       f32 768x512x3072 ta
    f32 7x1001x1003 const       f32 197x769x1023 const      f32 1023x1025x1027
    f32 2048x64x64 const        f32 64x8192x64              f32 12x128x64x128 tb
    f32 32x512x512x64           f32 96x33x47x29             f16 1x4096x8192 tb const
    f16 16x2048x2048 tb const   f16 512x2048x2048 tb const  f16 512x512x512
    bf16 1x4096x8192 tb const   bf16 16x2048x2048 tb const  bf16 512x2048x2048 tb const
    bf16 512x512x512
"""
_TOLERANCES = {"f32": 1e-4, "f16": 2e-3, "bf16": 1e-2}
_LARGE_MATMUL_SIZE = 512
_FEW_ROWS = 4


def _list_matmuls(is_tiny: bool) -> list[Workload]:
    workloads = []
    for title in filter(None, map(str.strip, _SWEEP.replace("\n", "  ").split("  "))):
        dtype, shape, *traits = title.split()
        sizes = [int(size) for size in shape.split("x")]
        is_large = min(sizes[-3:]) >= _LARGE_MATMUL_SIZE
        is_threaded = is_large and dtype == "f32" and "const" in traits
        workloads.append(
            Workload(
                "_".join(["matmul", *title.split()]),
                title,
                "matmul",
                "matmul.product",
                {
                    "dtype": dtype,
                    "sizes": [min(size, 33) if is_tiny else size for size in sizes],
                    "traits": traits,
                },
                (FROZEN, "eager", "onnxruntime", *[ONE_THREAD] * is_threaded),
                _TOLERANCES[dtype],
                "memory" if sizes[-3] <= _FEW_ROWS else "compute",
                0.92 if is_large else None,
            )
        )
    return workloads


def _list_multiples(is_tiny: bool) -> list[Workload]:
    arguments = {"is_tiny": is_tiny, "layers": 2}
    base = Workload(
        "scale_base", "BERT, 2 layers", "scaling", "published.bert", arguments, (FROZEN,)
    )

    def multiply(name: str, title: str, **changes: int) -> Workload:
        return replace(base, name=name, title=title, arguments=arguments | changes, base=base.name)

    return [
        base,
        multiply("scale_batch", "BERT, 2 layers, batch of 10", batch=10),
        multiply("scale_layers", "BERT, 20 layers", layers=20),
    ]


def list_workloads(is_tiny: bool = False) -> list[Workload]:
    return _list_models(is_tiny) + _list_matmuls(is_tiny) + _list_multiples(is_tiny)
