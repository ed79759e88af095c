"""Writes a workload in the formats of the engines that run without PyTorch."""

from pathlib import Path
from typing import Any

import gguf
import iree.compiler.ir
import torch

import rushlight

from . import work
from .case import Case, Facts
from .models import llama, quantized


def _write_text(text: Path, weights: Path, *program: Any, **options: Any) -> None:
    exported = rushlight.export(*program, weights="external", externalize=weights, **options)
    text.write_text(quantized.inline_kernels(exported))


def make_text(case: Case) -> Facts:
    loaded = work.load(case)
    paths = case.folder / "model.mlir", case.folder / "weights.safetensors"
    _write_text(*paths, loaded.model, loaded.inputs, dynamic_shapes=loaded.describe_symbols())
    return {}


def make_iree_text(case: Case) -> Facts:
    """Replaces the ops that IREE lacks by PyTorch's decompositions, as IREE's exporter does."""
    context = iree.compiler.ir.Context()
    context.get_dialect_descriptor("torch")
    loaded = work.load(case)
    program = torch.export.export(loaded.model, loaded.inputs).run_decompositions({})
    known = (
        dict(torch._decomp.decomposition_table)
        | torch.export.default_decompositions().materialize()
    )
    table = {
        op: function
        for op, function in known.items()
        if isinstance(op, torch._ops.OpOverload)
        and op.namespace == "aten"
        and not context.is_registered_operation(f"torch.{op}".removesuffix(".default"))
    }
    # IREE parses this op, but cannot lower it.
    table[torch.ops.aten.__and__.Tensor] = torch.bitwise_and
    if any(node.target in table for node in program.graph.nodes):
        program = program.run_decompositions(table)
    _write_text(case.folder / "iree.mlir", case.folder / "iree.safetensors", program)
    return {}


def _pair_rotary_rows(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """transformers rotates the halves of a head together, and llama.cpp rotates neighbours."""
    return torch.unflatten(weight, 0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def make_gguf(case: Case) -> Facts:
    step = work.load(case).model
    model: Any = step.model
    config = model.config
    writer = gguf.GGUFWriter(case.folder / "model.gguf", "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for path, layer in model.named_modules():
        is_quantized = isinstance(layer, quantized.Q8Linear | quantized.Q4Linear)
        weight = layer.get_blocks() if is_quantized else getattr(layer, "weight", None)
        if weight is None:
            continue
        if heads := rotated.get(path.rpartition(".")[2]):
            weight = _pair_rotary_rows(weight, heads)
        data = work.to_array(weight.float() if weight.ndim == 1 else weight)
        kind = layer.kind if is_quantized else None
        writer.add_tensor(f"{names[path]}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    prompt = step.prompt if isinstance(step, llama.Decode) else []
    case.save_arrays("prompt", [torch.tensor(prompt, dtype=torch.int32).numpy()])
    return {}
