"""Makes the GGUF files, and the logits that their divergence is measured from."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np

from . import llama_cpp

TRAINED, WIDE = "smollm2", "wide"
TRAINED_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = "F16", "Q8_0", "Q4_0", "Q4_K_M"

_PASSAGE_TOPICS = "assignment", "calls", "import", "types"
_PASSAGE_LENGTH = 512


@contextlib.contextmanager
def _writing_whole(path: Path) -> Iterator[Path]:
    partial = path.with_name(f"partial-{path.name}")
    yield partial
    partial.replace(path)


def _convert_trained(path: Path) -> None:
    patterns = ["*.json", "*.txt", "model.safetensors"]
    folder = huggingface_hub.snapshot_download(
        TRAINED_NAME, allow_patterns=patterns, ignore_patterns=["*/*"]
    )
    converter = llama_cpp.find_source() / "convert_hf_to_gguf.py"
    command = [sys.executable, str(converter), folder, "--outtype=f16", f"--outfile={path}"]
    subprocess.run(command, check=True)


def _write_wide(path: Path) -> None:
    """Two layers of Llama 3 8B's sizes, with random weights and no tokenizer."""
    hidden, inner, heads, key_heads, layers, vocabulary = 4096, 14336, 32, 8, 2, 8192
    head_width = hidden // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)
    writer.add_context_length(8192)
    writer.add_block_count(layers)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(500_000.0)

    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (hidden,),
        "attn_q": (hidden, hidden),
        "attn_k": (key_heads * head_width, hidden),
        "attn_v": (key_heads * head_width, hidden),
        "attn_output": (hidden, hidden),
        "ffn_norm": (hidden,),
        "ffn_gate": (inner, hidden),
        "ffn_up": (inner, hidden),
        "ffn_down": (hidden, inner),
    }
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (vocabulary, hidden)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    shapes |= {"output_norm": (hidden,), "output": (vocabulary, hidden)}
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():
        noise = 0.02 * generator.standard_normal(shape, np.float32)
        writer.add_tensor(f"{name}.weight", noise.astype(np.float16) if shape[1:] else 1 + noise)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make_gguf(folder: Path, shim: Path, model: str, format_: str) -> Path:
    path = folder / f"{model}-{format_}.gguf"
    if not path.exists():
        with _writing_whole(path) as partial:
            if format_ == "F16":
                (_write_wide if model == WIDE else _convert_trained)(partial)
            else:
                source = make_gguf(folder, shim, model, "F16")
                llama_cpp.quantize(shim, source, partial, gguf.LlamaFileType[f"MOSTLY_{format_}"])
    return path


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    # What a step of decoding reads: these weights, and these bytes of cache for each token held.
    weight_bytes: int
    token_bytes: int


def read_sizes(path: Path) -> Sizes:
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    vocabulary = int(tensors["token_embd.weight"].shape[1])
    if "output.weight" in tensors:
        del tensors["token_embd.weight"]
    cached = [each for name, each in tensors.items() if ".attn_k." in name or ".attn_v." in name]
    weight_bytes = sum(int(tensor.n_bytes) for tensor in tensors.values())
    return Sizes(vocabulary, weight_bytes, 2 * sum(int(tensor.shape[1]) for tensor in cached))


def make_reference(folder: Path) -> Path:
    """Passages of Python's manual as `tokens`, and the trained model's f32 `logits` for them."""
    path = folder / f"{TRAINED}-reference.npz"
    if path.exists():
        return path
    from pydoc_data.topics import topics

    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TRAINED_NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(TRAINED_NAME, dtype=torch.float32)
    tokens = [tokenizer.encode(topics[topic])[:_PASSAGE_LENGTH] for topic in _PASSAGE_TOPICS]
    with torch.no_grad(), _writing_whole(path) as partial:
        np.savez(partial, tokens=tokens, logits=model(torch.tensor(tokens)).logits.numpy())
    return path
