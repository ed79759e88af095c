"""Tiny random language models, saved as people save real ones."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# These have the ids 0, 1 and 2. The last ends a turn, and generation.
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
VOCABULARY = 320
CORPUS = """Once upon a time there was a little girl who lived in the woods. She said that it's
the thing they were thinking of, and then the other one answered: 1234 or 2025 of them are here.
The user and the assistant talk to the system, which is nothing more than another station."""

_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_WINDOW = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 24}

# By `model_type`.
SIZES = {
    "llama": _DECODER,
    "mistral": _DECODER | {"sliding_window": 24},
    "qwen2": _DECODER,
    "qwen3": _DECODER | {"head_dim": 32},
    "phi3": _DECODER,
    "gemma2": _DECODER | _WINDOW,
    "gemma3_text": _DECODER | _WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "mixtral": _DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2_moe": _DECODER | _EXPERTS | {"shared_expert_intermediate_size": 96},
    "qwen3_moe": _DECODER | _EXPERTS | {"head_dim": 32, "norm_topk_prob": True},
    "lfm2": _DECODER
    | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "mamba2": {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_heads": 8,
        "head_dim": 16,
        "state_size": 16,
        "n_groups": 2,
        "chunk_size": 16,
    },
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 512},
    "t5": {
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 128,
        "num_layers": 2,
        "num_heads": 4,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": 0,
    },
    "whisper": {
        "d_model": 64,
        "num_mel_bins": 16,
        "max_source_positions": 40,
        "max_target_positions": 128,
        "decoder_start_token_id": 1,
        "begin_suppress_tokens": None,
        **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 128 for side in ("encoder", "decoder")},
    },
    "bert": {key: size for key, size in _DECODER.items() if key != "num_key_value_heads"},
}
_AUTO_CLASSES = {"t5": "AutoModelForSeq2SeqLM", "whisper": "AutoModelForSpeechSeq2Seq"}
_AUTO_CLASSES["bert"] = "AutoModel"


def make_tokenizer():
    """Byte-level, so it spells any text, with a few merges."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer,
        pad_token=SPECIAL_TOKENS[0],
        bos_token=SPECIAL_TOKENS[1],
        eos_token=SPECIAL_TOKENS[2],
        chat_template=CHAT_TEMPLATE,
    )


@torch.no_grad()
def randomize(model):
    """As initialised, attention is nearly uniform, norms are 1 and biases 0, which hides faults."""
    # The others are fixed tables, such as sinusoids, which a checkpoint may leave out.
    for parameter in filter(lambda each: each.requires_grad, model.parameters()):
        if parameter.dim() > 1:
            parameter.normal_(std=parameter.shape[-1] ** -0.5)
        else:
            parameter.add_(0.1 * torch.randn_like(parameter))


def make_model(model_type, seed=0, **changes):
    """In float32. `changes` go to the config. A type that SIZES lacks gets a Llama's sizes."""
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    fields = tokens | SIZES.get(model_type, _DECODER) | changes
    config = transformers.AutoConfig.for_model(model_type, **fields)
    auto_class = getattr(transformers, _AUTO_CLASSES.get(model_type, "AutoModelForCausalLM"))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = auto_class.from_config(config, attn_implementation="eager").eval()
        randomize(model)
    return model


def save_folder(folder, model_type, dtype=torch.float32, **changes):
    """Saves a model with its tokenizer. Returns it in float32, with the values that were saved."""
    model = make_model(model_type, **changes)
    # `model.to` would round the rotary frequencies too.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    model.save_pretrained(folder)
    for parameter in model.parameters():
        parameter.data = parameter.data.float()
    make_tokenizer().save_pretrained(folder)
    return model
