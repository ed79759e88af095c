"""Times the first call under `torch.compile`, beside Inductor: with empty caches, and then warm.

Each call is made by a new process, on one thread. Inductor needs a C++ compiler.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

MODELS = ("bert", "smollm2")
BACKENDS = ("rushlight", "inductor")


def load(name: str, layers: int | None) -> tuple[Any, Callable[[], Any]]:
    """Gives a model, and the work whose first result is awaited."""
    import torch
    import transformers

    changes: dict[str, Any] = {"num_hidden_layers": layers} if layers else {}
    torch.manual_seed(0)
    ids = torch.randint(1000, 20_000, (1, 128))
    model: Any
    if name == "bert":
        model = transformers.AutoModel.from_config(transformers.BertConfig(**changes))
        return model.eval(), lambda: model(ids).last_hidden_state
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32, **changes
    )
    # Dynamo makes three graphs: for the prompt, for one length of the cache, and for any length.
    lengths = {"min_new_tokens": 8, "max_new_tokens": 8}
    outputs = {"output_logits": True, "return_dict_in_generate": True}
    return model, lambda: model.generate(ids[:, :16], do_sample=False, **lengths, **outputs).logits


def read_clocks() -> tuple[float, float]:
    """Wall time, and CPU time with that of child processes such as the C++ compiler."""
    return time.perf_counter(), sum(os.times()[:4])


def measure(name: str, backend: str, layers: int | None) -> None:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model, work = load(name, layers)
    expected = work()
    start = read_clocks()
    model.compile(backend=backend)
    result = work()
    seconds = [after - before for before, after in zip(start, read_clocks(), strict=True)]
    torch.testing.assert_close(result, expected, atol=1e-3, rtol=1e-3)
    print(json.dumps(seconds))


def compare(name: str, layers: int | None, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "RUSHLIGHT_CACHE_DIR": f"{folder}/rushlight",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            # Inductor keeps its precompiled headers here.
            "TMPDIR": folder,
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        for state in ["empty", *["warm"] * rounds]:
            for backend in BACKENDS:
                command = [sys.executable, __file__, name, f"--only={backend}"]
                command += [f"--layers={layers}"] if layers else []
                done = subprocess.run(command, env=environment, capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr)
                wall, cpu = json.loads(done.stdout.splitlines()[-1])
                print(f"{name:9}{backend:11}{state:7}{wall:7.1f} s{cpu:7.1f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=MODELS, help="default: all")
    parser.add_argument("--layers", type=int, help="cut the models to this many")
    parser.add_argument("--rounds", type=int, default=1, help="how many warm starts to time")
    parser.add_argument("--only", choices=BACKENDS, help="one call, in this process and its caches")
    arguments = parser.parse_args()
    for name in [arguments.model] if arguments.model else MODELS:
        if arguments.only:
            measure(name, arguments.only, arguments.layers)
        else:
            compare(name, arguments.layers, arguments.rounds)


if __name__ == "__main__":
    main()
