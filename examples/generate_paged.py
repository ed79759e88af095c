"""Generates tokens greedily from a sharktank export of a Llama, with its paged KV cache."""

import argparse
from collections.abc import Iterator

import numpy as np

import rushlight


def generate(
    prefill: rushlight.Function,
    decode: rushlight.Function,
    prompt: list[int],
    count: int,
    page_size: int,
) -> Iterator[int]:
    """Uses the first row of each batch. The others, like all padding, go to page 0."""

    def count_pages(length: int) -> int:
        return max(2, -(-length // page_size))  # Exports allow no fewer than two.

    def in_first_row(function: rushlight.Function, values: object) -> np.ndarray:
        row = np.asarray(values, np.int64)
        batch = np.zeros([int(function.inputs[0].sizes[0]), *row.shape], np.int64)
        batch[0] = row
        return batch

    def list_pages(function: rushlight.Function, length: int) -> np.ndarray:
        return in_first_row(function, range(1, 1 + count_pages(length)))

    # There is one cache for each device. Calls update them in place.
    pages = 1 + count_pages(len(prompt) + count)
    caches = [
        np.zeros([pages, int(spec.sizes[1])], spec.dtype)
        for spec in prefill.inputs
        if spec.is_written
    ]

    length = len(prompt)
    padded = prompt + [0] * (count_pages(length) * page_size - length)
    tokens, lengths = in_first_row(prefill, padded), in_first_row(prefill, length)
    logits = prefill(tokens, lengths, list_pages(prefill, length), *caches)[0, length - 1]
    for position in range(length, length + count):
        token = int(logits.argmax())
        yield token
        if position + 1 < length + count:
            step = [in_first_row(decode, value) for value in ([token], position + 1, position)]
            logits = decode(*step, list_pages(decode, position + 1), *caches)[0, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", help="the .mlir or .rush file")
    parser.add_argument("prompt", nargs="+", type=int, help="token ids")
    parser.add_argument("--parameters", action="append", help="a file of weights")
    parser.add_argument("--batch-size", type=int, default=1, help="the N of prefill_bsN")
    parser.add_argument("--page-size", type=int, default=32, help="the export's block_seq_stride")
    parser.add_argument("--count", type=int, default=16, help="how many tokens to generate")
    options = parser.parse_args()
    names = [f"{phase}_bs{options.batch_size}" for phase in ("prefill", "decode")]
    try:
        # Functions that are loaded together share one copy of the weights.
        program = rushlight.load(options.export, options.parameters, function=names)
        prefill, decode = (program[name] for name in names)
        for token in generate(prefill, decode, options.prompt, options.count, options.page_size):
            print(token, end=" ", flush=True)
        print()
    except rushlight.Error as error:
        raise SystemExit(error) from None


if __name__ == "__main__":
    main()
