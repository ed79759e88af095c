"""`rushlight generate`."""

import codecs
import time
from argparse import Namespace

from ..._errors import Error
from .._console import report
from .flags import get_options, load_model
from .output import Answer


def _read_prompt(path: str) -> str:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Error(f"'{path}' is not {error.encoding.upper()} at byte {error.start}") from None


def generate(flags: Namespace) -> None:
    prompt = flags.prompt if flags.prompt_file is None else _read_prompt(flags.prompt_file)
    start = time.perf_counter()
    model = load_model(flags)
    completion = model.generate(prompt, **get_options(flags))
    load_ms = 1000 * (time.perf_counter() - start)
    answer = Answer(completion)
    if flags.json:
        answer.print_json(load_ms)
    else:
        answer.print(as_ids=not model.has_tokenizer)
    is_full = completion.usage.prompt_tokens + len(answer.tokens) >= model.context
    if is_full and completion.finish_reason == "length":
        report(f"note: the context of {model.context} tokens is full")
