"""The definition of a folder, run by eager PyTorch, against `transformers`."""

import json
import os

import pytest
import safetensors.torch
import torch
import transformers
from definitions import check_logits, define, read_data
from tiny_models import SIZES, VOCABULARY, make_model, save_folder

import rushlight


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(folder, change):
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    change(tensors)
    safetensors.torch.save_file(tensors, path)


@pytest.mark.parametrize("model_type", SIZES)
def test_weights_and_tables_are_the_models(tmp_path, model_type):
    model = save_folder(tmp_path, model_type, torch.bfloat16)
    definition = define(tmp_path)
    assert type(definition.model) is type(model)
    assert all(parameter.is_meta for parameter in definition.model.parameters())
    tensors = dict(definition.model.named_buffers())
    tensors |= definition.compute_weights(read_data(definition))
    expected = dict(model.named_buffers()) | model.state_dict()
    expected = {name: tensor for name, tensor in expected.items() if "pooler" not in name}
    torch.testing.assert_close(tensors, expected, rtol=0, atol=0)


def test_more_than_ten_experts_over_several_shards(tmp_path):
    model = make_model("mixtral", num_local_experts=12)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    check_logits(define(tmp_path), model)


def test_base_model_with_tied_embeddings(tmp_path):
    model = make_model("llama", tie_word_embeddings=True)
    model.model.save_pretrained(tmp_path)
    definition = define(tmp_path)
    weights = definition.compute_weights(definition.stored)
    assert weights["lm_head.weight"] is weights["model.embed_tokens.weight"]
    check_logits(definition, model)


def test_weights_that_are_tied_only_in_the_config_stay_apart(tmp_path):
    model = save_folder(tmp_path, "llama")
    change_config(tmp_path, tie_word_embeddings=True)
    check_logits(define(tmp_path), model)


def test_text_side_of_a_multimodal_model(tmp_path):
    text = SIZES["gemma3_text"] | {"vocab_size": VOCABULARY}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    config = transformers.Gemma3Config(text_config=text, vision_config=vision)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    check_logits(define(tmp_path), model)


def test_encoder_is_taken_out_of_a_model_with_a_head(tmp_path):
    config = transformers.BertConfig(vocab_size=VOCABULARY, **SIZES["bert"])
    transformers.BertForMaskedLM(config).save_pretrained(tmp_path)
    assert type(define(tmp_path).model) is transformers.BertModel


def test_only_a_table_that_the_model_computes_may_be_missing(tmp_path, monkeypatch):
    sizes = {name: size for name, size in SIZES["whisper"].items() if "coder_" in name}
    config = transformers.MarianConfig(vocab_size=VOCABULARY, d_model=64, pad_token_id=0, **sizes)
    model = transformers.MarianMTModel(config)
    model.save_pretrained(tmp_path)
    name = "model.encoder.embed_positions.weight"
    definition = define(tmp_path)
    assert name not in definition.stored
    assert definition.model.get_parameter(name).equal(model.get_parameter(name))

    ignored = [*model._keys_to_ignore_on_load_missing, "fc1"]
    monkeypatch.setattr(type(model), "_keys_to_ignore_on_load_missing", ignored)
    change_weights(tmp_path, lambda tensors: tensors.pop("model.encoder.layers.0.fc1.weight"))
    with pytest.raises(rushlight.Error, match=r"lacks the weight '.*fc1\.weight'$"):
        define(tmp_path)


def test_generation_config_is_the_folders(tmp_path):
    save_folder(tmp_path, "llama")
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [5, 7]}')
    assert define(tmp_path).model.generation_config.eos_token_id == [5, 7]


def test_pickle_is_converted_once(tmp_path):
    model = save_folder(tmp_path, "gpt2")
    (tmp_path / "model.safetensors").unlink()
    path = tmp_path / "pytorch_model.bin"
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=False)
    with pytest.raises(rushlight.Error, match="older than PyTorch"):
        define(tmp_path, tmp_path / "store")
    torch.save(model.state_dict(), path)
    definition = define(tmp_path, tmp_path / "store")
    check_logits(definition, model)
    written = definition.weight_file.stat()
    assert define(tmp_path, tmp_path / "store").weight_file.stat().st_ino == written.st_ino


def test_no_code_of_the_folder_runs(tmp_path):
    witness = tmp_path / "witness"
    save_folder(tmp_path, "llama")
    (tmp_path / "own.py").write_text(f"open({str(witness)!r}, 'w')")
    change_config(tmp_path, auto_map={"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"})
    assert type(define(tmp_path).model) is transformers.LlamaForCausalLM
    change_config(tmp_path, model_type="own")
    with pytest.raises(rushlight.Error, match="'own'; code from a model's folder is never run"):
        define(tmp_path)

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(witness),)

    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": Call()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(rushlight.Error, match="not safe to load"):
        define(tmp_path)
    assert not witness.exists()


EXPERT = "model.layers.1.block_sparse_moe.experts.2.w1.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("lm_head.weight"), "lacks the weight 'lm_head.weight'"),
        (lambda tensors: tensors.pop(EXPERT), "layers.1.mlp.experts.gate_up_proj"),
        (lambda tensors: tensors.update({"model.norm.weight": torch.ones(3)}), r"sizes \[3\]"),
        (
            lambda tensors: tensors.update({EXPERT: tensors[EXPERT].to(torch.int8)}),
            "is torch.int8",
        ),
        (
            lambda tensors: tensors.update({EXPERT: tensors[EXPERT].to(torch.float8_e4m3fn)}),
            "is torch.float8_e4m3fn",
        ),
    ],
)
def test_faulty_weights(tmp_path, change, message):
    save_folder(tmp_path, "mixtral")
    change_weights(tmp_path, change)
    with pytest.raises(rushlight.Error, match=message):
        define(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "llama9"}, "does not define the architecture 'llama9'"),
        ({"model_type": None}, "has no 'model_type'"),
        ({"model_type": "vit"}, "is no language model"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_faulty_configs(tmp_path, changes, message):
    save_folder(tmp_path, "llama")
    change_config(tmp_path, **changes)
    with pytest.raises(rushlight.Error, match=message):
        define(tmp_path)


def test_file_that_is_cut_off(tmp_path):
    save_folder(tmp_path, "llama")
    os.truncate(tmp_path / "model.safetensors", 10_000)
    with pytest.raises(rushlight.Error, match="damaged or cut off"):
        define(tmp_path)
