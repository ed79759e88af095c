"""Greedy tokens of real models, against `transformers` in float32."""

import json
import subprocess
import wave

import numpy as np
import pytest
import torch
import transformers

from rushlight import llm

pytestmark = pytest.mark.slow
PROMPTS = [
    "Once upon a time",
    "Translate to German: The naïve café owner said 🙂, and then",
    "Summarize: " + "The river rose in the night, and the town moved up the hill. " * 9,
]


def load_reference(auto_class, name):
    model = getattr(transformers, auto_class).from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def split(completion):
    tokens = list(completion)
    return [token.id for token in tokens], "".join(token.text for token in tokens)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_decoder(name):
    model = llm.load(name)
    reference, tokenizer = load_reference("AutoModelForCausalLM", name)

    def expect(inputs):
        ids = reference.generate(**inputs, max_new_tokens=32)[0, inputs["input_ids"].shape[1] :]
        return ids.tolist(), tokenizer.decode(ids, skip_special_tokens=True)

    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        assert split(model.generate(prompt, max_tokens=32)) == expect(inputs)
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        assert split(model.chat(messages, max_tokens=32)) == expect(inputs)


def test_flan_t5_from_a_first_start_of_the_command(executable):
    name = "google/flan-t5-small"
    reference, tokenizer = load_reference("AutoModelForSeq2SeqLM", name)
    for prompt in PROMPTS:
        command = [executable, "generate", name, "--prompt", prompt, "--max-tokens=32", "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        assert done.returncode == 0, done.stderr
        assert all(line.startswith("rushlight: ") for line in done.stderr.splitlines())
        answer = json.loads(done.stdout)
        ids = reference.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=32)[0]
        assert answer["tokens"] == ids[1:].tolist()
        assert answer["text"] == tokenizer.backend_tokenizer.decode(ids.tolist())
        assert ("Compiling" in done.stderr) == (prompt == PROMPTS[0])


def speak(text, voice, path):
    subprocess.run(["espeak-ng", "-v", voice, "-s", "130", "-w", path, text], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
        times = np.arange(len(samples)) / file.getframerate()
    return np.interp(np.arange(0, times[-1], 1 / 16000), times, samples)


def test_whisper(tmp_path):
    name = "openai/whisper-tiny"
    model = llm.load(name)
    reference, tokenizer = load_reference("AutoModelForSpeechSeq2Seq", name)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    english = speak("Hello, how are you? The weather is good today.", "en-us", tmp_path / "a.wav")
    german = speak("Guten Morgen, wie geht es dir heute?", "de", tmp_path / "b.wav")
    texts = []
    for audio, choices in [
        (english, {}),
        (german, {}),
        (german, {"language": "de", "task": "translate"}),
    ]:
        features = extractor(audio, sampling_rate=16000, return_tensors="pt").input_features
        expected = reference.generate(features, max_new_tokens=32, **choices)[0].tolist()
        ids, text = split(
            model.generate(audio=audio, sampling_rate=16000, max_tokens=32, **choices)
        )
        # For this model alone, `transformers` leaves out the end token.
        assert [id for id in ids if id != tokenizer.eos_token_id] == expected
        assert text == tokenizer.backend_tokenizer.decode(expected)
        texts.append(text)
    assert "how are you" in texts[0].lower()
