"""Language models on the simulator, against the same models on the CPU."""

import json
import subprocess

import numpy as np
import pytest
import simulator
import transformers
from llm import test_engine_sharktank as sharktank
from llm import tiny_models
from llm.live_server import LiveServer
from simulator import on_simulator  # noqa: F401

import rushlight
from rushlight import llm
from rushlight.llm._engine import Engine, SharktankRunner

PROMPTS = [list(range(3, 40)), [7, 8, 9], [*range(3, 36), 5, 5]]


def test_an_export_keeps_its_cache_on_the_gpu(tmp_path):
    sharktank.load_export(tmp_path, [("prefill", 1), ("decode", 2)])
    toy = sharktank.Toy()
    weights = {f"toy.{key}": value.numpy() for key, value in toy.state_dict().items()}
    program = rushlight.load(tmp_path / "export.mlir", weights, device="cuda")
    engine, prompts = Engine(SharktankRunner(program)), [[1, 2, 3, 4, 5, 6], [7]]
    simulator.reset_counters()
    assert sharktank.generate(engine, prompts, 6) == [toy.generate(each, 6) for each in prompts]
    # A row of logits for each token, and a record of faults for each call.
    assert simulator.read_counters().bytes_to_host < 12 * (4 * sharktank.VOCABULARY + 64)


def generate_together(model):
    completions = [model.generate(each, max_tokens=5, ignore_eos=True) for each in PROMPTS]
    return [[token.id for token in each] for each in completions]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "quantize"), [("llama", "q4_0"), ("lfm2", None), ("t5", None)]
)
def test_tokens_are_those_of_the_cpu(model_type, quantize, tmp_path):
    """The second round starts from what the cache has kept, for lfm2 with recurrent state."""
    tiny_models.save_folder(tmp_path, model_type)
    on_cpu = llm.load(tmp_path, quantize=quantize, activations="exact")
    on_cpu.save(tmp_path / "cpu.rush")
    on_gpu = llm.load(tmp_path / "cpu.rush", device="cuda", context=400)
    expected = generate_together(on_cpu)
    assert generate_together(on_gpu) == expected
    long = [3 + n % 50 for n in range(270)]
    for _ in range(2):
        ours, theirs = (model.generate(long, max_tokens=3) for model in (on_gpu, on_cpu))
        assert list(ours) == list(theirs)
        assert ours.usage.cached_tokens == theirs.usage.cached_tokens
    assert simulator.read_counters().launches > 0


@pytest.mark.slow
def test_embeddings(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=40, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    vectors = [llm.load(tmp_path, device=each).embed(PROMPTS[0]) for each in ("cpu", "cuda")]
    np.testing.assert_allclose(*vectors, atol=1e-5)


@pytest.mark.slow
def test_commands(executable, tmp_path):
    tiny_models.save_folder(tmp_path, "llama", num_hidden_layers=1)
    on_cpu, saved = llm.load(tmp_path), tmp_path / "gpu.rush"
    on_cpu.save(tmp_path / "cpu.rush")
    expected = list(on_cpu.generate("Once", max_tokens=4))

    def run(*words, status=0, stdin=None, **settings):
        options = {"capture_output": True, "text": True, "env": simulator.environment(**settings)}
        done = subprocess.run([executable, *words], input=stdin, check=False, **options)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    run("save", tmp_path / "cpu.rush", "--gpu=sm_80", "-o", saved, gpus=0)
    generate = "generate", saved, "--prompt=Once", "--max-tokens=4", "--json"
    assert "GPU" in run(*generate, status=1, gpus=0)
    assert "only be saved" in run(*generate, "--gpu=sm_80", status=2)
    for flags, settings in [((), {}), (("--device=cuda:1",), {"gpus": 2})]:
        answer = json.loads(run(*generate, *flags, **settings))
        assert answer["tokens"] == [token.id for token in expected]
    turn = on_cpu.chat([{"role": "user", "content": "Hi"}], max_tokens=3)
    answer = run("chat", saved, "--device=cuda", "--max-tokens=3", "--json", stdin="Hi\n")
    assert json.loads(answer)["tokens"] == [token.id for token in turn]

    with LiveServer(saved, "--device=cuda", LD_LIBRARY_PATH=str(simulator.FOLDER)) as server:
        body = {"model": server.name, "prompt": "Once", "max_tokens": 4, "temperature": 0}
        reply = server.ask("/v1/completions", body)[1]
    assert reply["choices"][0]["text"] == "".join(token.text for token in expected)


@pytest.mark.slow
def test_the_cache_fits_the_gpus_memory(executable, tmp_path):
    tiny_models.save_folder(tmp_path, "llama", num_hidden_layers=1, max_position_embeddings=1 << 20)
    command = [executable, "generate", tmp_path, "--device=cuda", "--prompt=Once", "--max-tokens=2"]
    environment = simulator.environment(memory=64 << 20)
    assert subprocess.run(command, env=environment, check=False).returncode == 0
    done = subprocess.run(
        [*command, "--cache-mb=200"], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1 and "memory" in done.stderr
