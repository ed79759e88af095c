"""The way from an export to tokens that docs/llama.md describes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import rushlight

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT.parent / "shared/wild/published"


@pytest.mark.skipif(not PUBLISHED.exists(), reason="it needs ../shared/wild/published")
@pytest.mark.parametrize("name", ["toy_llama", "toy_llama_tp2"])
def test_decoding_agrees_with_one_prefill_of_all_tokens(name):
    generate = runpy.run_path(str(ROOT / "examples/generate_paged.py"))["generate"]
    path, functions = PUBLISHED / f"{name}.mlir", ["prefill_bs1", "decode_bs1"]
    program = rushlight.load(path, path.with_suffix(".irpa"), function=functions)
    prefill, decode = (program[function] for function in functions)
    prompt = [0, 208, 214]
    tokens = prompt + list(generate(prefill, decode, prompt, 93, page_size=32))
    assert len(set(tokens)) > 10

    caches = [np.zeros([4, spec.sizes[1]], np.float16) for spec in prefill.inputs[3:]]
    logits = prefill(np.array([tokens]), np.array([96]), np.array([[3, 1, 2]]), *caches)[0]
    # The two round differently in f16, so each token need only be as good as tied for the best.
    chosen = logits[np.arange(2, 95), tokens[3:]].astype(float)
    np.testing.assert_allclose(chosen, logits[2:95].max(-1), rtol=0.02)
