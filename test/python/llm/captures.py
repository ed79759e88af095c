"""Captures a tiny random model, calls its functions, and compares the logits with transformers'.

As a script it tries the model types that are named, or every one that transformers can generate
with, and prints a line for each:

    python test/python/llm/captures.py [TYPE...]
"""

import inspect
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from tiny_models import SIZES, VOCABULARY, randomize
from transformers.models.auto import modeling_auto

import rushlight
from rushlight.llm import _sources
from rushlight.llm._capture.defining import define
from rushlight.llm._capture.program import capture

# Each config gets those of these that it has. The rest stays as in the published model.
SMALL_SIZES = {
    name: size
    for size, names in {
        VOCABULARY: "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size",
        256: "max_position_embeddings max_seq_len",
        128: "mamba_d_ssm",
        96: "intermediate_size ffn_dim n_inner d_ff ffn_hidden_size encoder_ffn_dim "
        "decoder_ffn_dim intermediate_size_mlp dense_intermediate_size",
        64: "hidden_size d_model word_embed_proj_dim embedding_size lru_width",
        32: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
        "kv_lora_rank q_lora_rank moe_shared_expert_intermediate_size",
        24: "sliding_window window_size attention_chunk_size",
        16: "head_dim d_kv v_head_dim qk_nope_head_dim qk_rope_head_dim linear_key_head_dim "
        "linear_value_head_dim mamba_d_head mamba_head_dim mamba_d_state ssm_state_size "
        "mamba_chunk_size hidden_size_per_layer_input kv_channels",
        8: "rotary_dim mamba_n_heads mamba_num_heads",
        4: "num_attention_heads encoder_attention_heads decoder_attention_heads num_experts "
        "num_local_experts n_routed_experts moe_num_experts linear_num_value_heads "
        "num_key_value_heads",
        2: "num_experts_per_tok moe_k linear_num_key_heads encoder_layers decoder_layers "
        "num_decoder_layers num_hidden_layers eos_token_id",
        1: "n_group topk_group first_k_dense_replace n_groups bos_token_id decoder_start_token_id",
        0: "pad_token_id num_nextn_predict_layers",
    }.items()
    for name in names.split()
}
# These say in their own ways which layer is of which kind.
SMALL_PATTERNS = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "num_hidden_layers": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "gemma3n_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
    },
}
MOST_PARAMETERS = 30_000_000


def find_small_fields(published):
    fields = published.to_dict()
    names = {published.attribute_map.get(name, name): size for name, size in SMALL_SIZES.items()}
    changes = {name: size for name, size in names.items() if name in fields}
    if kinds := fields.get("layer_types"):
        # One layer of each kind, and at least two.
        kinds = list(dict.fromkeys(kinds))
        kinds *= 2 if len(kinds) == 1 else 1
        changes |= {"layer_types": kinds, "num_hidden_layers": len(kinds)}
    if "is_decoder" in fields and not published.is_encoder_decoder:
        changes["is_decoder"] = True
    for name in published.sub_configs:
        if part := getattr(published, name):
            changes[name] = {"model_type": part.model_type} | find_small_fields(part)
    model_type = published.model_type
    return changes | SMALL_PATTERNS.get(model_type, {}) | SIZES.get(model_type, {})


def make_small_model(model_type):
    fields = find_small_fields(transformers.AutoConfig.for_model(model_type))
    config = transformers.AutoConfig.for_model(model_type, **fields)
    auto_class = transformers.AutoModelForCausalLM
    if model_type in modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES:
        auto_class = transformers.AutoModelForSpeechSeq2Seq
    elif config.is_encoder_decoder:
        auto_class = transformers.AutoModelForSeq2SeqLM
    with torch.device("meta"):
        count = auto_class.from_config(config).num_parameters()
    assert count < MOST_PARAMETERS, f"it still has {count} parameters"
    torch.manual_seed(0)
    model = auto_class.from_config(config, attn_implementation="eager").eval()
    randomize(model)
    return model


def as_ids(values):
    return np.array(values, np.int64)


def pad_rows(rows):
    return np.stack([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])


class Sequence:
    """Random tokens, of which all but the last few are read in `chunks` chunks."""

    steps = 3

    def __init__(self, model, description, number, chunks):
        lengths = [length for length in description.chunk_lengths if length <= 27]
        self.slot, self.chunk = number, max(lengths, default=0)
        self.held = chunks * self.chunk
        self.tokens = torch.randint(3, description.vocabulary, [self.held + self.steps])
        self.pages = self._take_pages(description, len(self.tokens))
        self.source, self.source_arguments, self.logits = None, [], []
        inputs = {"input_ids": self.tokens[None]}
        if "position_ids" in inspect.signature(model.forward).parameters:
            # So does `generate`, even to RoBERTa, which would count from elsewhere.
            inputs["position_ids"] = torch.arange(len(self.tokens))[None]
        if source := description.source:
            sizes, length = source.feature_sizes, 5 + 20 * chunks
            self.source = torch.randn(sizes) if sizes else torch.randint(3, VOCABULARY, [length])
            length = source.length if sizes else length
            self.source_arguments = [as_ids(length), self._take_pages(description, length)]
            inputs = {
                "decoder_input_ids": self.tokens[None],
                model.main_input_name: self.source[None],
            }
        with torch.no_grad():
            self.expected = model(**inputs).logits[0].numpy()

    def _take_pages(self, description, length):
        """They lie among those of the other sequence, and in falling order."""
        return as_ids(range(-(-length // description.page_size), 0, -1)) * 2 + self.slot

    def prefill(self, program, pools):
        if self.source is not None:
            program.encode(self.source.numpy(), self.source_arguments[1], *pools)
        for start in range(0, self.held, self.chunk or 1):
            tokens, wanted = self.tokens[start:][: self.chunk].numpy(), as_ids(range(self.chunk))
            place = as_ids(start), self.pages, as_ids(self.slot), *self.source_arguments
            self.logits += list(program.prefill(tokens, wanted, *place, *pools))


def decode(program, sequences, pools):
    sources = [each.source_arguments for each in sequences if each.source_arguments]
    source = [as_ids([x[0] for x in sources]), pad_rows([x[1] for x in sources])] if sources else []
    logits = program.decode(
        as_ids([each.tokens[each.held] for each in sequences]),
        as_ids([each.held for each in sequences]),
        pad_rows([each.pages for each in sequences]),
        as_ids([each.slot for each in sequences]),
        *source,
        *pools,
    )
    for sequence, row in zip(sequences, logits, strict=True):
        sequence.held += 1
        sequence.logits.append(row)


def check(model, folder):
    """Two sequences of different lengths share pools that start as NaN. Gives the description."""
    model.save_pretrained(folder)
    definition = define(_sources.resolve(str(folder), print), folder)
    feature_sizes = None
    if model.main_input_name != "input_ids":
        feature_sizes = model.config.num_mel_bins, 2 * model.config.max_source_positions
    captured = capture(definition, "float32", lambda step: None, feature_sizes)
    (folder / "model.mlir").write_text(captured.text)
    stored = transformers.modeling_utils.load_state_dict(definition.weight_file)
    program = rushlight.load(folder / "model.mlir", stored | captured.constants)
    description = captured.description
    pools = [np.full((128, *pool.sizes), np.nan, pool.dtype) for pool in description.pools]

    sequences = [Sequence(model, description, number, 3 - 2 * number) for number in range(2)]
    for sequence in sequences:
        sequence.prefill(program, pools)
    for _ in range(Sequence.steps):
        for batch in [sequences] if description.largest_batch > 1 else zip(sequences):
            decode(program, batch, pools)
    for sequence in sequences:
        tolerance = 2e-4 * np.abs(sequence.expected).max()
        np.testing.assert_allclose(np.stack(sequence.logits), sequence.expected, 0, tolerance)
    return description


def try_type(model_type):
    try:
        model = make_small_model(model_type)
        tokens = torch.tensor([[5, 6, 7]])
        if model_type != "whisper":
            model.generate(tokens, max_new_tokens=2, do_sample=False)
    except Exception as error:
        return f"not tried: {type(error).__name__}: {error}"
    with tempfile.TemporaryDirectory() as folder:
        try:
            return f"agrees, in batches of {check(model, Path(folder)).largest_batch}"
        except rushlight.Error as error:
            return f"refused: {error}"
        except AssertionError as error:
            return f"WRONG: {' '.join(str(error).split())}"


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    every = [
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    ]
    for model_type in sys.argv[1:] or dict.fromkeys(every):
        print(model_type, " ".join(try_type(model_type).split())[:300], flush=True)


if __name__ == "__main__":
    main()
