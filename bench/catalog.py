"""What is measured, and on which engines. It imports no PyTorch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

FROZEN, UNFROZEN, ONE_THREAD = "rushlight", "rushlight-unfrozen", "rushlight-1-thread"
_INT8_PEERS = ("onnxruntime-static", "onnxruntime-dynamic", "openvino-nncf")
_USUAL_PEERS = ("eager", "inductor", "zentorch", "onnxruntime", "openvino")
PEERS = (*_USUAL_PEERS, "iree", *_INT8_PEERS)
ENGINES = (FROZEN, UNFROZEN, ONE_THREAD, *PEERS)

Group = Literal["models", "training", "half", "quantized", "int8", "matmul", "sizes", "scaling"]


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    group: Group
    # A function in bench.models, as MODULE.FUNCTION, and its arguments.
    builder: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    engines: tuple[str, ...] = (FROZEN, UNFROZEN, *_USUAL_PEERS)
    # Those that --quick leaves out, as they take long to start and are seldom the fastest.
    minor_engines: tuple[str, ...] = (UNFROZEN, ONE_THREAD, "eager", "inductor", "zentorch", "iree")
    # Of the error, which runner.measure_error and runner.measure_distance define.
    tolerance: float = 1e-3
    limit: Literal["compute", "integer", "memory"] = "compute"
    # The share of the limit that Rushlight aims for.
    goal: float | None = None
    # The workload that this one is a multiple or the symbolic form of. They are timed together.
    base: str | None = None
    # The key of its inputs in Work.samples. Workloads that differ only in this share their files.
    sample: str = ""
    # Each peer that has its own way to this type starts from the model in f32.
    narrowing: Literal["bf16", "int8"] | None = None
    # In place of a builder: a program's text, and that of its form with static sizes.
    texts: tuple[Path, Path] | None = None

    @property
    def is_training(self) -> bool:
        return self.group == "training"


def _describe(builder: str, title: str, group: Group, is_tiny: bool, **fields: Any) -> Workload:
    name = builder.partition(".")[2]
    return Workload(name, title, group, builder, {"is_tiny": is_tiny}, **fields)


_WITH_IREE = (*Workload.engines, "iree")


def _list_models(is_tiny: bool) -> list[Workload]:
    def model(builder: str, title: str, **fields: Any) -> Workload:
        return _describe(builder, title, "models", is_tiny, **fields)

    threaded = (*_WITH_IREE, ONE_THREAD)
    return [
        model("published.distilgpt2", "DistilGPT-2, 128 tokens", goal=0.85, engines=_WITH_IREE),
        model("published.bert", "BERT-base, 128 tokens", goal=0.85, engines=threaded),
        model("published.t5", "T5-small, 128 and 32 tokens", goal=0.85, engines=_WITH_IREE),
        model("experts.mixtral", "Mixture of experts, 128 tokens"),
        model("published.resnet50", "ResNet-50", engines=threaded),
        model("published.vit", "ViT-base", goal=0.85, engines=threaded),
        model("published.mobilenet", "MobileNetV2", engines=_WITH_IREE),
        model("vision.mobilenet_v3", "MobileNetV3-large"),
        model("vision.efficientnet", "EfficientNet-B0"),
        model("vision.convnext", "ConvNeXt-T"),
        model("vision.swin", "Swin-T"),
        model("vision.densenet", "DenseNet-121"),
        model("vision.regnet", "RegNetY-800MF"),
        model("vision.deeplab", "DeepLabV3 on MobileNetV3, 384 x 384"),
        model("speech.whisper", "Whisper-tiny's encoder, 30 s"),
        model("speech.wav2vec2", "wav2vec 2.0 base, 2 s"),
        model("speech.hifigan", "HiFi-GAN, 64 frames"),
        model("speech.lstm", "Bidirectional LSTM, 100 frames"),
        model("diffusion.vae_decoder", "Stable Diffusion's VAE decoder, 96 x 96"),
        model("diffusion.unet", "Small conditional UNet, 32 x 32"),
        model("recommendation.dlrm", "DLRM, batch of 256"),
    ]


def _list_training(is_tiny: bool) -> list[Workload]:
    def step(builder: str, title: str, **fields: Any) -> Workload:
        fields = {
            "engines": (UNFROZEN, "eager", "inductor"),
            "minor_engines": ("inductor",),
        } | fields
        return _describe(builder, title, "training", is_tiny, **fields)

    # Batch norms and the kinks of ReLU magnify the last bits of a sum, in eager PyTorch too.
    images = {"engines": (UNFROZEN, "eager"), "tolerance": 5e-2}
    return [
        step("published.bert_training", "BERT-base training, 4 x 128 tokens", goal=0.85),
        step("vision.mobilenet_training", "MobileNetV2 training, 16 x 112 x 112", **images),
        step("vision.resnet18_training", "ResNet-18 training, 16 x 112 x 112", **images),
    ]


def _list_narrow_weights(is_tiny: bool) -> list[Workload]:
    def llama(name: str, title: str, step: str, blocks: str | None, **fields: Any) -> Workload:
        arguments = {"is_tiny": is_tiny} | ({"blocks": blocks} if blocks else {})
        group: Group = "quantized" if blocks else "half"
        return Workload(name, title, group, f"llama.{step}", arguments, **fields)

    half = {"engines": _WITH_IREE, "tolerance": 1e-2, "goal": 0.85}
    decode = half | {"minor_engines": (UNFROZEN, "inductor", "zentorch"), "limit": "memory"}
    quantized = {"engines": (FROZEN, "iree"), "tolerance": 5e-2, "limit": "memory"}
    quantized["minor_engines"] = ()
    bf16 = {
        "engines": (FROZEN, UNFROZEN, "eager", "inductor", "zentorch", "openvino"),
        "tolerance": 5e-2,
    }
    bf16 |= {"minor_engines": (UNFROZEN, "zentorch"), "narrowing": "bf16"}
    return [
        _describe("published.bert_bf16", "BERT-base bf16, 128 tokens", "half", is_tiny, **bf16),
        llama("llama_prefill", "Llama f16, prefill of 512", "prefill", None, **half),
        llama("llama_decode", "Llama f16, decode", "decode", None, **decode),
        llama("q8_decode", "Llama Q8_0, decode", "decode", "Q8_0", goal=0.75, **quantized),
        llama("q4_decode", "Llama Q4_1, decode", "decode", "Q4_1", **quantized),
    ]


def _list_int8(is_tiny: bool) -> list[Workload]:
    def model(builder: str, title: str, engines: tuple[str, ...]) -> Workload:
        # The tolerance only shuts out nonsense, as a target compares the distances.
        fields = {"engines": engines, "tolerance": 0.7, "limit": "integer", "narrowing": "int8"}
        return _describe(f"int8.{builder}", title, "int8", is_tiny, **fields)

    def vary(workload: Workload, *samples: str) -> list[Workload]:
        name, title = workload.name, workload.title
        return [
            replace(workload, name=f"{name}_{each}", title=f"{title}, {each} tokens", sample=each)
            for each in samples
        ]

    engines = (FROZEN, "inductor", *_INT8_PEERS)
    # ONNX Runtime's dynamic quantisation is meant for matmuls.
    static = tuple(each for each in engines if each != "onnxruntime-dynamic")
    return [
        model("resnet50_int8", "ResNet-50 int8", static),
        *vary(model("bert_int8", "BERT-base int8", engines), "1x16", "1x128", "16x128"),
        *vary(model("minilm_int8", "MiniLM int8", engines), "1x16", "16x128"),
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
    bf16 512x512x512            i8 512x2048x2048 tb const   i8 2048x2048x2048 const
    i8 2048x2048x2048
"""
_TOLERANCES = {"f32": 1e-4, "f16": 2e-3, "bf16": 1e-2, "i8": 0}
_LARGE_MATMUL_SIZE = 512
_FEW_ROWS = 4


def _list_matmuls(is_tiny: bool) -> list[Workload]:
    workloads = []
    for title in filter(None, map(str.strip, _SWEEP.replace("\n", "  ").split("  "))):
        dtype, shape, *traits = title.split()
        sizes = [int(size) for size in shape.split("x")]
        is_large = min(sizes[-3:]) >= _LARGE_MATMUL_SIZE
        is_threaded = is_large and dtype == "f32" and "const" in traits
        cut_sizes = [min(size, 33) if is_tiny else size for size in sizes]
        workload = Workload(
            "_".join(["matmul", *title.split()]),
            title,
            "matmul",
            "matmul.product",
            {"dtype": dtype, "sizes": cut_sizes, "traits": traits},
            engines=(FROZEN, "eager", "onnxruntime", *[ONE_THREAD] * is_threaded),
            minor_engines=(ONE_THREAD,),
            tolerance=_TOLERANCES[dtype],
            limit="memory" if sizes[-3] <= _FEW_ROWS else "compute",
            goal=0.9 if is_large else None,
        )
        if dtype == "i8":
            workload = replace(workload, engines=(FROZEN, "eager"), limit="integer", goal=0.75)
        workloads.append(workload)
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


def _pair(static: Workload, **changes: Any) -> list[Workload]:
    name, title = f"{static.name}_symbolic", f"{static.title}, symbolic"
    return [static, replace(static, name=name, title=title, base=static.name, **changes)]


def _list_pairs(is_tiny: bool) -> list[Workload]:
    def pair(name: str, title: str, builder: str, size: int, **fields: Any) -> list[Workload]:
        arguments = {"is_tiny": is_tiny, "size": size, "is_symbolic": False}
        fields = {"engines": (FROZEN,), "minor_engines": ()} | fields
        static = Workload(name, title, "sizes", f"sizes.{builder}", arguments, **fields)
        return _pair(static, arguments=arguments | {"is_symbolic": True})

    live = {"engines": (FROZEN, UNFROZEN)}
    return [
        *pair("few_rows", "MLP, 2 rows", "mlp", 2, limit="memory", **live),
        *pair("many_rows", "MLP, 100 rows", "mlp", 100, **live),
        *pair("cached_keys", "Attention of one query to 700 keys", "decode_attention", 700),
        *pair("short_text", "Two encoder layers, 12 tokens", "encoder", 12),
        *pair("long_text", "Two encoder layers, 200 tokens", "encoder", 200),
        *pair("image", "Three convolutional blocks, 56 x 56", "convolutions", 56),
    ]


def _list_text_pairs(folder: Path) -> list[Workload]:
    workloads = []
    for path in sorted(folder.glob("*_static.mlir")):
        stem = path.name.removesuffix("_static.mlir")
        fields: dict[str, Any] = {"engines": (FROZEN,), "texts": (path, path)}
        static = Workload(f"text_{stem}", f"The text {stem}", "sizes", **fields)
        workloads += _pair(static, texts=(folder / f"{stem}_dynamic.mlir", path))
    return workloads


def list_workloads(is_tiny: bool = False, pairs: Path | None = None) -> list[Workload]:
    """`pairs` is a folder of NAME_static.mlir and NAME_dynamic.mlir."""
    lists = [_list_models, _list_training, _list_narrow_weights, _list_int8]
    lists += [_list_matmuls, _list_multiples, _list_pairs]
    workloads = [workload for each in lists for workload in each(is_tiny)]
    return workloads + (_list_text_pairs(pairs) if pairs else [])
