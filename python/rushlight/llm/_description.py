"""What the engine must know of a captured model. Capture writes it, and a `.rush` file keeps it.

A decoder's program has these functions. Integers are int64, and logits are float32.

    prefill(tokens[T], wanted[K], start[], pages[N], slot[], *source, *pools) -> logits[K, V]
    decode(tokens[B], start[B], pages[B, N], slot[B], *source, *pools) -> logits[B, V]

`start` counts the tokens that a sequence already holds. Position p lies in page
`pages[p // page_size]`, so `pages` must reach the last new token. A shorter row is padded with any
page of the pool, whose contents do not matter. `slot` is the sequence's row in the pools of
recurrent state, which count as empty where `start` is 0. `wanted` are the places in `tokens` whose
logits are computed.

`source` is empty but for an encoder-decoder. There it is `source_length[]` and `source_pages[M]`,
with a leading B in `decode`, and this function fills those pages first:

    encode(source, source_pages[M], *pools)

An encoder has one function:

    embed(tokens[T]) -> hidden[T, D]
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Pool:
    """An array that the functions update in place. The engine chooses how many rows it has.

    A page's number, or a slot's, means that row of every pool of its kind.
    """

    kind: Literal["pages", "source_pages", "slots"]
    dtype: str
    # Those of one row.
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Source:
    """What the encoder of an encoder-decoder reads."""

    # The sizes of its float32 features, such as a spectrogram's. None if it takes tokens[S].
    feature_sizes: tuple[int, ...] | None
    # The most tokens that it takes. With features, the `source_length` that they always give.
    length: int


@dataclass(frozen=True)
class Description:
    kind: Literal["decoder", "encoder-decoder", "encoder"]
    # V, or for an encoder the number of tokens that it knows.
    vocabulary: int
    # The most tokens that a sequence may hold.
    context: int
    page_size: int = 0
    # Each T that `prefill` takes, in rising order. A model's own code may rule some out, and 1 is
    # never among them. What is left over of a prompt goes through `decode`. With none, there is no
    # such function.
    chunk_lengths: tuple[int, ...] = ()
    # The greatest B. It is 1 if the model's code takes one length for all rows, as T5's does.
    largest_batch: int = 1
    pools: tuple[Pool, ...] = ()
    source: Source | None = None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Description":
        pools = (Pool(**pool | {"sizes": tuple(pool["sizes"])}) for pool in fields["pools"])
        source = fields["source"]
        if source:
            sizes = source["feature_sizes"]
            source = Source(sizes and tuple(sizes), source["length"])
        lengths = tuple(fields["chunk_lengths"])
        return dataclasses.replace(
            Description(**fields), chunk_lengths=lengths, pools=tuple(pools), source=source
        )
