"""The tokenizer and the end tokens of a GGUF file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers.integrations.gguf import gguf_tokenizer_mapping as mapping

from .gguf_file import GgufFile


@dataclass(frozen=True)
class _Splitting:
    """What the name of a byte-level vocabulary's pre-tokenizer stands for."""

    # Each cuts the pieces that the one before has left.
    patterns: tuple[str, ...]
    composes_accents: bool = False
    # A piece that is a token is taken whole, even if the merges would not reach it.
    ignores_merges: bool = False
    # This holds only where the file does not say.
    adds_bos: bool = False


_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_KNOWN = mapping.GGUF_PRE_TOKENIZER_SPLITS
_FAMILIES = {
    "default gpt-2 phi-2 gigachat mellum jais trillion exaone4": _Splitting((_WORDS,)),
    "mpt olmo": _Splitting((_WORDS,), composes_accents=True),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": _Splitting((r"\p{N}", _WORDS)),
    "falcon": _Splitting((r"[\p{P}$+<=>^~|`]+", _WORDS, "[0-9]{3}")),
    "bloom poro-chat gpt3-finnish": _Splitting((r" ?[^(\s|.,!?…。，、।۔،)]+",)),  # noqa: RUF001
    "deepseek-coder": _Splitting(
        (
            r"[\r\n]",
            r"\s?\p{L}+",
            r"\s?\p{P}+",
            "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
            r"\p{N}",
        )
    ),
    "stablelm2": _Splitting((_KNOWN["qwen2"],)),
    "qwen2 deepseek-r1-qwen": _Splitting((_KNOWN["qwen2"],), composes_accents=True),
    "qwen35": _Splitting((_KNOWN["qwen35"],), composes_accents=True),
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2": _Splitting(
        (_KNOWN["llama3"],), ignores_merges=True, adds_bos=True
    ),
    "tekken pixtral": _Splitting((_KNOWN["tekken"],), ignores_merges=True, adds_bos=True),
}
_SPLITTINGS = {name: _Splitting((pattern,)) for name, pattern in _KNOWN.items()} | {
    name: splitting for names, splitting in _FAMILIES.items() for name in names.split()
}

# A file often names one end token where the model has several, so their text counts too.
_END_TEXTS = {
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>"),
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<EOT>"),
    *("<|return|>", "<|call|>", "<|tool_response>"),
}
# In the SentencePiece vocabularies of these, special tokens swallow the space after them.
_STRIPPING_ARCHITECTURES = {"phi3"}


def find_end_tokens(file: GgufFile) -> list[int]:
    tokens = file.properties.get("tokenizer.ggml.tokens", [])
    types = file.properties.get("tokenizer.ggml.token_type", [])
    marks = {
        token: number
        for number, (token, kind) in enumerate(zip(tokens, types, strict=False))
        if token in _END_TEXTS and kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
    }
    # Where a turn has an end of its own, this one only ends a message within it.
    if "<|return|>" in marks:
        marks.pop("<|end|>", None)
    named = (
        file.properties.get(f"tokenizer.ggml.{end}_token_id", -1) for end in ("eos", "eot", "eom")
    )
    vocabulary = range(file.vocabulary)
    return [token for token in dict.fromkeys([*named, *marks.values()]) if token in vocabulary]


def read_tokenizer(path: Path) -> Any:
    """Gives a tokenizer of `transformers` with its chat template, or None if the file has none."""
    file = GgufFile(path)
    prefix = "tokenizer.ggml."
    fields = {k.removeprefix(prefix): v for k, v in file.properties.items() if k.startswith(prefix)}
    kind, tokens = fields.get("model", "none"), fields.get("tokens")
    if kind in ("none", "no_vocab") or not tokens:
        return None
    if kind not in mapping.GGUF_TOKENIZER_TYPES:
        raise file.make_error(f"a tokenizer of the kind '{kind}' cannot be read", "unsupported")
    splitting = _SPLITTINGS.get(name := fields.get("pre", "default"))
    if kind == "gpt2" and not splitting:
        raise file.make_error(f"the pre-tokenizer '{name}' is not known", "unsupported")
    try:
        if kind == "gpt2" and splitting:
            backend, adds_bos = _build_byte_level(fields, splitting), splitting.adds_bos
        else:
            backend, adds_bos = _build_sentencepiece(file, fields), kind != "t5"
    # The `tokenizers` package raises plain exceptions.
    except Exception as error:
        raise file.make_error(f"its tokenizer is damaged: {error!r}") from error
    roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    numbers = {role: fields.get(f"{key}_token_id", -1) for role, key in roles.items()}
    tokenizer: Any = transformers.TokenizersBackend(
        tokenizer_object=backend,
        chat_template=_read_templates(file),
        **{
            f"{role}_token": backend.id_to_token(n)
            for role, n in numbers.items()
            if 0 <= n < len(tokens)
        },
    )
    # Setting these writes the post-processor.
    tokenizer.add_bos_token = fields.get("add_bos_token", adds_bos)
    tokenizer.add_eos_token = fields.get("add_eos_token", kind == "t5")
    return tokenizer


def _read_templates(file: GgufFile) -> Any:
    key = "tokenizer.chat_template"
    default = file.properties.get(key)
    named = {
        name: file.properties.get(f"{key}.{name}") for name in file.properties.get(f"{key}s", ())
    }
    return {"default": default} | named if default and named else default


def _build_byte_level(fields: dict[str, Any], splitting: _Splitting) -> Tokenizer:
    tokens = fields["tokens"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = [tuple(merge.split(" ")) for merge in fields.get("merges", ())]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=splitting.ignores_merges))
    if splitting.composes_accents:
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, spelling])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(
        [
            AddedToken(token, normalized=False, special=kind == TokenType.CONTROL)
            for token, kind in zip(tokens, fields.get("token_type", ()), strict=False)
            if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
        ]
    )
    return tokenizer


def _build_sentencepiece(file: GgufFile, fields: dict[str, Any]) -> Tokenizer:
    names = mapping.GGUF_TOKENIZER_MAPPING["tokenizer"]
    given = {names[f"ggml.{key}"]: value for key, value in fields.items() if f"ggml.{key}" in names}
    given.setdefault("scores", [0.0] * len(fields["tokens"]))
    tokenizer, _ = mapping.convert_gguf_tokenizer(file.architecture, given)
    if table := fields.get("precompiled_charsmap"):
        tokenizer.normalizer = normalizers.Precompiled(bytes(byte % 256 for byte in table))
    if fields["model"] == "llama":
        _spell_spaces(tokenizer, fields.get("add_space_prefix", True))
    # The class that built it adds its usual special tokens, even if the model has no such ids.
    count = len(fields["tokens"])
    if max(tokenizer.get_added_tokens_decoder(), default=0) >= count:
        saved = json.loads(tokenizer.to_str())
        saved["added_tokens"] = [token for token in saved["added_tokens"] if token["id"] < count]
        tokenizer = Tokenizer.from_str(json.dumps(saved))
    if file.architecture in _STRIPPING_ARCHITECTURES:
        added = tokenizer.get_added_tokens_decoder().values()
        tokenizer.add_tokens(
            [
                AddedToken(token.content, rstrip=True, normalized=False, special=token.special)
                for token in added
                if token.content not in ("<unk>", "<s>", "<|endoftext|>")
            ]
        )
    return tokenizer


def _spell_spaces(tokenizer: Tokenizer, adds_prefix: bool) -> None:
    """As SentencePiece does. `transformers` adds no prefix to text that starts with a space."""
    encoding: list[Any] = [normalizers.Replace(" ", "▁")]
    decoding = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if adds_prefix:
        encoding.insert(0, normalizers.Prepend("▁"))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.pre_tokenizer = None
    tokenizer.decoder = decoders.Sequence(decoding)
