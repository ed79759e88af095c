"""An encoder's embeddings follow its sentence-transformers files, in Python and when served."""

import json

import numpy as np
import openai
import pytest
import torch
import transformers
from live_server import LiveServer
from tiny_models import make_tokenizer, save_folder

import rushlight
from rushlight import llm
from rushlight.llm._embedding import Embedder, read_settings

TEXTS = ["Once upon a time", "a", "The user and the assistant talk to the system"]


def describe(folder, pooling, *modules, **files):
    kinds = ["Transformer", "Pooling", *modules]
    listing = [
        {"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    (folder / "1_Pooling").mkdir()
    for name, fields in {"modules": listing, "1_Pooling/config": pooling, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(fields))


def embed_in_torch(model, ids):
    with torch.no_grad():
        mean = model(torch.tensor([ids])).last_hidden_state[0].mean(0)
    return (mean / mean.norm()).numpy()


def test_served_embeddings_equal_transformers(tmp_path):
    oracle = save_folder(tmp_path, "bert", num_hidden_layers=1)
    encoder = {"max_seq_length": 40}
    describe(
        tmp_path, {"pooling_mode_mean_tokens": True}, "Normalize", sentence_bert_config=encoder
    )
    ids = [make_tokenizer().encode(text) for text in TEXTS]
    expected = [embed_in_torch(oracle, each) for each in ids]
    model = llm.load(tmp_path, threads=1)
    np.testing.assert_allclose(model.embed(TEXTS), expected, atol=1e-5)

    model.save(tmp_path / "encoder.rush")
    with LiveServer(tmp_path / "encoder.rush") as server:

        def embed(given, **fields):
            fields = {"encoding_format": "float"} | fields
            return server.client.embeddings.create(model="encoder", input=given, **fields)

        for reply in (embed(TEXTS), embed(ids, dimensions=64)):
            np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-5)
            assert reply.usage.prompt_tokens == sum(map(len, ids))
        # By default the client asks for base64, which its own types do not describe.
        server.client._strict_response_validation = False
        (packed,) = embed(TEXTS[0], encoding_format=openai.omit).data
        assert packed.embedding == embed(ids[0]).data[0].embedding
        body = {"input": "a", "encoding_format": "base64"}
        assert isinstance(server.ask("/v1/embeddings", body)[1]["data"][0]["embedding"], str)
        for given, fields, cause in [
            ([5] * 41, {}, "41 tokens"),
            ([9999], {}, "the id 9999"),
            ("", {}, "empty"),
            ("a", {"dimensions": 8}, "only 64 dimensions"),
        ]:
            with pytest.raises(openai.BadRequestError, match=cause):
                embed(given, **fields)
        assert server.ask("/v1/completions", {"prompt": "a"})[0] == 400
        server.wait_for(sequences=0)


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({}, [3]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [1]),
        ({"pooling_mode_lasttoken": True, "pooling_mode_max_tokens": True}, [6, 3, 2]),
        ({"pooling_mode": "weightedmean"}, [3.3]),
        ({"pooling_mode": ["mean_sqrt_len_tokens", "cls"]}, [6, 1]),
    ],
)
def test_each_pooling(tmp_path, pooling, expected):
    describe(tmp_path, pooling)
    pooled = Embedder(read_settings(tmp_path), 8).pool(np.float32([[1], [3], [6], [2]]))
    np.testing.assert_allclose(pooled, expected, rtol=1e-6)


def test_a_default_prompt_and_lower_case(tmp_path):
    prompts = {"prompts": {"query": "Q: "}, "default_prompt_name": "query"}
    encoder = {"do_lower_case": True}
    describe(tmp_path, {}, config_sentence_transformers=prompts, sentence_bert_config=encoder)
    assert Embedder(read_settings(tmp_path), 8).prepare("Why") == "q: why"


def test_a_module_that_would_be_skipped_is_an_error(tmp_path):
    describe(tmp_path, {}, "Dense")
    with pytest.raises(rushlight.Error, match=r"models\.Dense"):
        Embedder(read_settings(tmp_path), 8)


@pytest.mark.slow
def test_minilm_equals_transformers():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, oracle = llm.load(name), transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for text in [*TEXTS, ""]:
        expected = embed_in_torch(oracle, tokenizer.encode(text))
        np.testing.assert_allclose(model.embed(text), expected, atol=1e-5)
