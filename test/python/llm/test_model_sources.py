"""What MODEL may name."""

import json
import os
import subprocess
import sys
import types

import huggingface_hub
import pytest

import rushlight
from rushlight.llm._sources import resolve

CONFIG = '{"model_type": "llama"}'
INDEX = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})
SHARDED = {
    "config.json": CONFIG,
    "tokenizer.json": "{}",
    "model.safetensors.index.json": INDEX,
    "model-1.safetensors": "one",
    "model-2.safetensors": "two",
}
CLUTTER = {"pytorch_model.bin": "", "onnx/model.onnx": "", "README.md": "", "modeling.py": ""}
GGUFS = dict.fromkeys(
    ["m-Q4_0.gguf", "big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"], "GGUF"
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_fingerprint_follows_only_the_models_files(tmp_path):
    write(tmp_path, SHARDED | CLUTTER)
    source = resolve(tmp_path)
    assert (source.kind, source.weights.name) == ("folder", "model.safetensors.index.json")
    assert {path.name for path in source.files} == set(SHARDED)
    fingerprints = {source.compute_fingerprint()}
    write(tmp_path, {"README.md": "changed"})
    assert resolve(tmp_path).compute_fingerprint() in fingerprints
    for name in SHARDED:
        os.utime(tmp_path / name, (1, 1))
        fingerprints.add(resolve(tmp_path).compute_fingerprint())
    assert len(fingerprints) == len(SHARDED) + 1


@pytest.mark.parametrize("name", ["big", "big/m-Q8_0-00002-of-00002.gguf"])
def test_split_file_is_found_from_its_folder_or_any_part(tmp_path, name):
    write(tmp_path, GGUFS)
    source = resolve(tmp_path / name)
    assert (source.kind, source.path.name) == ("gguf", "m-Q8_0-00001-of-00002.gguf")
    assert len(source.files) == 2


@pytest.mark.parametrize(("name", "kind"), [("a.rush", "rush"), ("a.mlir", "export")])
def test_programs(tmp_path, name, kind):
    write(tmp_path, {name: ""})
    assert resolve(str(tmp_path / name)).kind == kind


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, "model.gguf", "there is no file or folder 'model.gguf'$"),
        ({}, "./llama", "there is no file or folder './llama'$"),
        ({}, "models/llama.gguf", "there is no file or folder 'models/llama.gguf'$"),
        ({}, "", "name is empty"),
        ({}, ".", "holds no model"),
        ({"config.json": CONFIG}, ".", "has no weights"),
        ({"adapter_config.json": "{}"}, ".", "holds an adapter"),
        (SHARDED | {"config.json": "{"}, ".", "not valid JSON"),
        (SHARDED, "model-1.safetensors", "give its folder"),
        (dict(list(SHARDED.items())[:-1]), ".", "'model-2.safetensors', which is missing"),
        (SHARDED | {"model-2.safetensors": "version https://git-lfs"}, ".", "git lfs pull"),
        (
            SHARDED | {"model.safetensors.index.json": '{"weight_map": {"a": "../b"}}'},
            ".",
            "in the same folder",
        ),
        ({"config.json": '{"quantization_config": {"quant_method": "awq"}}'}, ".", "by awq"),
        (GGUFS, ".", "name one of the GGUF files"),
        ({"m-00001-of-00002.gguf": "GGUF"}, ".", "'m-00002-of-00002.gguf' is missing"),
        ({"m.gguf": "<html>"}, "m.gguf", "not a GGUF file"),
    ],
)
def test_errors(tmp_path, monkeypatch, files, name, message):
    write(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rushlight.Error, match=message):
        resolve(name)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the client. It serves `files` as owner/name, or raises `error`."""
    hub = types.SimpleNamespace(files={}, error=None, fetched=[], cache=tmp_path / "hub")
    hub.repository = hub.cache / "models--owner--name"

    def list_files(self, repository):
        if hub.error:
            raise hub.error
        return list(hub.files)

    def download(repository, allow_patterns):
        snapshot = hub.repository / "snapshots" / "abc"
        listing = json.dumps({"files": dict.fromkeys(hub.files)})
        write(hub.repository, {"refs/main": "abc", "trees/abc.json": listing})
        hub.fetched += [name for name in allow_patterns if not (snapshot / name).exists()]
        write(snapshot, {name: hub.files[name] for name in allow_patterns})
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub.cache))
    monkeypatch.setattr(huggingface_hub.HfApi, "list_repo_files", list_files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return hub


def test_download_takes_what_is_needed_and_a_later_start_needs_no_client(hub):
    hub.files = SHARDED | CLUTTER
    source = resolve("owner/name")
    assert sorted(hub.fetched) == sorted(SHARDED)
    script = (
        "import sys; from rushlight.llm._sources import resolve\n"
        "print(resolve('owner/name').compute_fingerprint())\n"
        "assert not {'torch', 'transformers', 'huggingface_hub.hf_api'} & set(sys.modules)"
    )
    settings = {"HF_HUB_CACHE": str(hub.cache), "HF_HUB_OFFLINE": "1"}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings)
    assert printed.decode().strip() == source.compute_fingerprint()


def test_interrupted_download_goes_on(hub):
    hub.files = SHARDED
    (resolve("owner/name").path / "model-2.safetensors").unlink()
    hub.fetched.clear()
    resolve("owner/name")
    assert hub.fetched == ["model-2.safetensors"]


@pytest.mark.parametrize("name", [":q8_0", "/big/m-Q8_0-00002-of-00002.gguf"])
def test_gguf_file_on_the_hub(hub, name):
    hub.files = GGUFS
    source = resolve("owner/name" + name)
    assert hub.fetched == list(GGUFS)[1:]
    hub.error = ConnectionError()
    assert resolve("owner/name" + name) == source


def test_model_that_another_program_fetched_works_offline(hub):
    write(hub.repository, {"refs/main": "abc"})
    write(hub.repository / "snapshots" / "abc", SHARDED)
    hub.error = ConnectionError()
    assert resolve("owner/name").kind == "folder"


def test_quantised_checkpoint_is_refused_before_its_weights_are_fetched(hub):
    hub.files = SHARDED | {"config.json": '{"quantization_config": {"quant_method": "gptq"}}'}
    with pytest.raises(rushlight.Error, match="by gptq"):
        resolve("owner/name")
    assert not any(name.endswith(".safetensors") for name in hub.fetched)


def test_errors_of_the_hub(hub):
    hub.files = GGUFS
    for name in ("owner/name", "owner/name:Q2_K", "owner/name/other.gguf"):
        with pytest.raises(rushlight.Error, match=r"m-Q4_0\.gguf"):
            resolve(name)
    response = types.SimpleNamespace(headers={}, request=None)
    for hub.error, message in [
        (huggingface_hub.errors.GatedRepoError("", response=response), "is gated"),
        (huggingface_hub.errors.RepositoryNotFoundError("", response=response), "no such model"),
        (ConnectionError("no route"), "downloading it failed: no route"),
    ]:
        with pytest.raises(rushlight.Error, match=message):
            resolve("owner/name")
