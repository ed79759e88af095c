"""`rushlight.llm` and its commands as users meet them, on tiny models."""

import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest
import tiny_models
import torch
import transformers

from rushlight import Error, llm
from rushlight.llm._model import Model

PROMPT = "Once upon a time"
HEAVY = ["torch", "transformers", "gguf", "huggingface_hub", "rushlight._compiler"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("llama")


@pytest.fixture(scope="module")
def reference(folder):
    return tiny_models.save_folder(folder, "llama", num_hidden_layers=1)


@pytest.fixture(scope="module")
def model(folder, reference):
    return llm.load(folder)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.rush"
    model.save(path)
    return str(path)


def list_ids(completion):
    return [token.id for token in completion]


def join(completion):
    return "".join(token.text for token in completion)


def continue_greedily(reference, ids, count, **settings):
    return reference.generate(torch.tensor([ids]), max_new_tokens=count, **settings)[0].tolist()


def with_config(model, **settings):
    """The same code, as if the model's generation config had these too."""
    config = model.metadata.generation_config | settings
    metadata = type(model.metadata)(**vars(model.metadata) | {"generation_config": config})
    return Model(model.name, model.program, metadata, model.tokenizer, model.engine)


def test_tokens_text_and_logits_are_those_of_transformers(model, reference):
    tokenizer = tiny_models.make_tokenizer()
    ids = tokenizer.encode(PROMPT)
    expected = continue_greedily(reference, ids, 40)
    tokens = list(model.generate(PROMPT, max_tokens=40))
    assert ids + list_ids(tokens) == expected
    assert PROMPT + join(tokens) == tokenizer.decode(expected, skip_special_tokens=True)
    assert list(model.generate(np.array(ids), max_tokens=40)) == tokens
    assert list_ids(model.generate("", max_tokens=5)) == continue_greedily(reference, [1], 5)[1:]
    logits = reference(torch.tensor([ids])).logits[0].detach()
    np.testing.assert_allclose(model.score(ids), logits, atol=1e-4)


def test_the_generation_config_is_followed(model, reference):
    plain = list_ids(model.generate([5], max_tokens=12))
    for settings in [
        {"eos_token_id": [2, plain[3]]},
        {"eos_token_id": plain[3], "min_new_tokens": 6},
        {"eos_token_id": plain[3], "min_length": 5},
        {"suppress_tokens": [plain[2]], "begin_suppress_tokens": [plain[0]]},
        {"forced_bos_token_id": 0, "forced_eos_token_id": 2},
        {"bad_words_ids": [plain[1:3], [plain[5]]]},
        {"repetition_penalty": 0.3},
        {"repetition_penalty": 0.3, "no_repeat_ngram_size": 2},
    ]:
        ids = list_ids(with_config(model, **settings).generate([5], max_tokens=12))
        assert plain != ids == continue_greedily(reference, [5], 12, **settings)[1:], settings


def test_sampling_is_the_default_only_where_it_is_asked_for(model):
    def draw(model, **options):
        return list_ids(model.generate(PROMPT, max_tokens=20, ignore_eos=True, **options))

    sampling = with_config(model, do_sample=True, top_k=30)
    assert draw(model, seed=1) == draw(sampling, temperature=0) != draw(sampling, seed=1)
    assert draw(sampling, seed=1) == draw(model, top_k=30, seed=1) != draw(sampling, seed=2)


def test_the_end_token_is_given_without_text_unless_it_is_ignored(model):
    first = next(model.generate(PROMPT)).id
    ending = with_config(model, eos_token_id=first)
    completion = ending.generate(PROMPT)
    assert (list(completion), completion.finish_reason) == ([llm.Token(first, "")], "stop")
    assert len(list(ending.generate(PROMPT, max_tokens=9, ignore_eos=True))) == 9


def test_stop_strings_cut_the_text_and_free_the_pages(model):
    whole = join(model.generate(PROMPT, max_tokens=40))
    stop = whole[15:19]
    completion = model.generate(PROMPT, max_tokens=40, stop=["never", stop])
    assert join(completion) == whole[: whole.index(stop)]
    assert (completion.finish_reason, model.engine.held_pages) == ("stop", 0)
    assert join(model.generate(PROMPT, max_tokens=40, stop=whole[-3:] + "never")) == whole
    special = model.generate(PROMPT, stop="<|im_start|>", logit_bias={1: 100})
    assert list_ids(special) == [1]


def test_chat_applies_the_template(model, reference):
    messages = [{"role": "user", "content": PROMPT}]
    ids = tiny_models.make_tokenizer().apply_chat_template(messages, add_generation_prompt=True)
    expected = continue_greedily(reference, ids["input_ids"], 9)
    assert ids["input_ids"] + list_ids(model.chat(messages, max_tokens=9)) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.generate(), "text or a list of ids, not NoneType"),
        (lambda model: model.generate(b"a"), "not bytes"),
        (lambda model: model.generate("a", max_new_tokens=1), "no option 'max_new_tokens'"),
        (lambda model: model.generate("a", stop=""), "stop must be text"),
        (lambda model: model.generate("a", language="en"), "only for audio"),
        (lambda model: model.generate(audio=np.zeros(9)), "takes no audio"),
        (lambda model: model.score([1], source=[1]), "takes no source"),
        (lambda model: model.save("model.bin"), "must end in .rush"),
        (lambda model: llm.load("a", quantise="q8_0"), "no option 'quantise'"),
        (lambda model: llm.load("a", quantize="q3"), "one of q8_0, q4_0, q4_k"),
        (lambda model: llm.load("a", context=0), "context must be a whole number"),
    ],
)
def test_wrong_usage_is_refused_at_once(model, call, message):
    with pytest.raises(Error, match=message) as caught:
        call(model)
    assert caught.value.kind == "usage"


def test_a_model_may_lack_a_template_or_a_tokenizer(model):
    bare = Model("bare", model.program, type(model.metadata)(), None, model.engine)
    assert list_ids(bare.generate([5], max_tokens=3)) == list_ids(model.generate([5], max_tokens=3))
    with pytest.raises(Error, match="bare has no tokenizer"):
        bare.generate("a")
    with pytest.raises(Error, match="bare has no chat template"):
        bare.chat([{"role": "user", "content": "a"}])


def run_without(modules, *arguments, status=0):
    """Runs a command in a Python that lacks these modules."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    script += "from rushlight.llm._commands import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done


def test_later_starts_and_saved_files_need_nothing_heavy(model, folder, saved):
    for path in (folder, saved):
        done = run_without(HEAVY, "generate", path, "--prompt", PROMPT, "--max_tokens=9", "--json")
        answer, tokens = json.loads(done.stdout), list(model.generate(PROMPT, max_tokens=9))
        assert (answer["text"], answer["tokens"]) == (join(tokens), list_ids(tokens))
        assert min(answer["load_ms"], answer["prefill_ms"], answer["decode_ms"]) > 0
        assert done.stderr == ""


def test_a_missing_extra_is_named(saved):
    done = run_without(["tokenizers"], "generate", saved, "--prompt=a", status=1)
    assert 'pip install "rushlight[llm]"' in done.stderr


def test_a_first_start_reports_the_faults_of_its_own_process(model, folder, tmp_path, rushlight):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='a stand-in')")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    done = rushlight("generate", folder, "--prompt=a", "-O0", env=environment, status=1)
    assert "first start needs the package 'a stand-in'" in done.stderr


def test_a_changed_file_is_read_again(model, folder):
    path = folder / "tokenizer.json"
    text, status = path.read_text(), path.stat()
    try:
        path.write_text("{".ljust(status.st_size))
        with pytest.raises(Error, match="cannot read the tokenizer"):
            llm.load(folder)
    finally:
        path.write_text(text)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_saved_file_survives_compiling_and_saving_again(model, saved, rushlight):
    rushlight("compile", saved, "-O0", "-o", "compiled.rush")
    rushlight("save", "compiled.rush", "-o", "again.rush")
    messages = [{"role": "user", "content": PROMPT}]
    again = llm.load("again.rush").chat(messages, max_tokens=5)
    assert list(again) == list(model.chat(messages, max_tokens=5))


def test_a_damaged_attachment_is_found(saved, tmp_path):
    with open(saved, "rb") as file:
        (tmp_path / "bad.rush").write_bytes(file.read().replace(b'"merges"', b'"mergez"'))
    with pytest.raises(Error, match=r"attachment 'tokenizer\.json' does not match its checksum"):
        llm.load(tmp_path / "bad.rush")


def test_the_output_cannot_steer_a_terminal(model, saved, rushlight):
    flags = {"max_tokens": 400, "temperature": 50, "seed": 1}
    text = join(model.generate("-a", ignore_eos=True, **flags))
    assert "\x1b" in text
    words = [f"--{name}={value}" for name, value in flags.items()]
    printed = rushlight("generate", saved, "--prompt", "-a", "--ignore-eos", *words).stdout
    assert printed.count("\\1B") == text.count("\x1b")
    assert not [x for x in printed if x not in "\n\t" and (x < " " or "\x7f" <= x < "\xa0")]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["generate", "a.gguf"], 2, "--prompt"),
        (["chat", "a.gguf", "--top-p=nan"], 2, "--top-p: it takes a number from 0 to 1"),
        (["generate", "./a.gguf", "--prompt=a"], 1, "there is no file or folder './a.gguf'"),
    ],
)
def test_exit_statuses(rushlight, arguments, status, message):
    assert message in rushlight(*arguments, status=status).stderr


def test_help_and_a_missing_python(rushlight):
    assert "chat" in rushlight("--help").stdout
    assert "--system" in rushlight("chat", "--help").stdout
    environment = os.environ | {"RUSHLIGHT_PYTHON": "/nonexistent"}
    assert "needs Python" in rushlight("chat", "a", env=environment, status=1).stderr


def test_a_closed_pipe_is_a_fault(saved, rushlight):
    reader, writer = os.pipe()
    os.close(reader)
    done = rushlight("generate", saved, "--prompt=a", stdout=writer, status=1)
    os.close(writer)
    assert done.stderr == "rushlight: error: cannot write to standard output: Broken pipe\n"


def test_piped_chat_reuses_its_prefix_and_drops_old_turns(model, saved, rushlight):
    lines = [f"{PROMPT} {number} " * 6 for number in range(6)]
    flags = ["--system=Be brief", "--context=256", "--max-tokens=4", "--json"]
    done = rushlight("chat", saved, *flags, input="\ufeff" + "\r\n\r\n".join(lines))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    messages = [{"role": "system", "content": "Be brief"}]
    for line, answer in zip(lines[:2], answers, strict=False):
        messages.append({"role": "user", "content": line})
        assert answer["text"] == join(model.chat(messages, max_tokens=4))
        messages.append({"role": "assistant", "content": answer["text"]})
    assert len(answers) == 6
    assert answers[1]["cached_tokens"] > 0
    assert "the context of 256 tokens is full" in done.stderr
    assert "no room" in rushlight("chat", saved, *flags, input=PROMPT * 99, status=1).stderr


def test_reuse_can_be_turned_off(saved):
    for reuse_tokens in (None, 0):
        model = llm.load(saved, reuse_tokens=reuse_tokens)
        for _ in range(2):
            next(completion := model.generate([5] * 100, max_tokens=1))
        assert (completion.usage.cached_tokens > 0) == (reuse_tokens is None)


def test_ctrl_c_ends_a_piped_chat_with_a_status(executable, saved):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell has its background jobs ignore the signal.
    command = ["env", "--default-signal=INT", executable, "chat", saved, "--max-tokens=1", "--json"]
    with subprocess.Popen(command, **pipes) as chat:
        chat.stdin.write(b"a\n")
        chat.stdin.flush()
        assert chat.stdout.readline()
        chat.send_signal(signal.SIGINT)
        assert (chat.wait(60), chat.stderr.read()) == (1, b"rushlight: error: interrupted\n")


def test_chat_at_a_terminal_goes_on_after_a_fault(executable, saved):
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    command = [executable, "chat", saved, "--context=64", "--max-tokens=2", "--json"]
    with subprocess.Popen(command, **streams) as chat:
        os.close(terminal)
        screen = b""
        for prompts, keys in enumerate([b"z" * 70 + b"\n", b"a\n", b"\x04"], 1):
            while screen.count(b"> ") < prompts:
                screen += os.read(keyboard, 4096)
            os.write(keyboard, keys)
        assert chat.wait(60) == 0
    os.close(keyboard)
    assert screen.index(b"leaves no room") < screen.index(b'"tokens"')


def test_audio_goes_through_the_models_own_extractor_and_config(tmp_path):
    layers = {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 50}
    reference = tiny_models.save_folder(tmp_path, "whisper", **layers)
    reference.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=1,
        eos_token_id=2,
        pad_token_id=2,
        is_multilingual=True,
        lang_to_id={"<|en|>": 10, "<|de|>": 11, "<|fr|>": 12},
        task_to_id={"transcribe": 20, "translate": 21},
        forced_decoder_ids=[[1, None], [2, 20]],
        no_timestamps_token_id=tiny_models.VOCABULARY - 1,
    )
    reference.generation_config.save_pretrained(tmp_path)
    extractor = transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1)
    extractor.save_pretrained(tmp_path)
    model = llm.load(tmp_path)
    audio = np.random.default_rng(0).uniform(-1, 1, 9000)
    features = extractor(audio, sampling_rate=16000, return_tensors="pt").input_features
    for choices in [{}, {"language": "de"}, {"task": "translate"}]:
        ids = list_ids(model.generate(audio=audio, sampling_rate=16000, max_tokens=8, **choices))
        assert ids == reference.generate(features, max_new_tokens=8, **choices)[0].tolist()
    for arguments, message in [
        ({"audio": np.zeros(16001 + 160)}, "cut long audio"),
        ({"sampling_rate": 44100}, "resample"),
        ({"sampling_rate": None}, "state sampling_rate=16000"),
        ({"audio": np.zeros((2, 99))}, "one channel"),
        ({"audio": np.zeros(99, np.int16)}, "floats"),
        ({"audio": np.full(99, np.nan)}, "NaN"),
        ({"language": "xx"}, "its languages are de, en, fr"),
        ({"prompt": "a"}, "takes no prompt"),
    ]:
        with pytest.raises(Error, match=message):
            model.generate(**{"audio": audio, "sampling_rate": 16000} | arguments)
