"""A stand-in for a model, whose logits depend on all that its pages and its slot hold.

They also depend on all that may change a real model's bits: whether `prefill` or `decode` wrote a
position, whether its piece was shorter than a page, and for recurrent state every cut.
"""

import numpy as np

from rushlight import Error
from rushlight.llm._description import Description, Pool, Source

VOCABULARY, PAGE_SIZE = 50, 4
TABLE = np.random.default_rng(0).standard_normal((4093, VOCABULARY), np.float32)
# These tokens make the logits NaN from there on, and make a call fail.
POISON, BOMB = 48, 49
TABLE[:, [POISON, BOMB]] = -np.inf


def describe(chunk_lengths=range(2, 13), kinds=("pages",), context=96, largest_batch=64):
    sizes = {"pages": (PAGE_SIZE,), "source_pages": (PAGE_SIZE,), "slots": (1,)}
    has_source = "source_pages" in kinds
    return Description(
        "encoder-decoder" if has_source else "decoder",
        VOCABULARY,
        context,
        page_size=PAGE_SIZE,
        chunk_lengths=tuple(chunk_lengths),
        largest_batch=largest_batch,
        pools=tuple(Pool(kind, "int64", sizes[kind]) for kind in kinds),
        source=Source(None, 10) if has_source else None,
    )


def read(pool, pages, length):
    assert len(pages) * PAGE_SIZE >= length
    return tuple(pool[pages].ravel()[:length].tolist())


class HashingModel:
    takes_whole_prompts = False
    device = "cpu"

    def __init__(self, *args, **kwargs):
        self.description = describe(*args, **kwargs)
        # The name of each function that was called, and its count of tokens.
        self.calls = []
        self.places = self.layout = None

    def name_pools(self, pools):
        return {spec.kind: pool for spec, pool in zip(self.description.pools, pools, strict=True)}

    def encode(self, source, place, pools):
        self.calls.append(("encode", len(source)))
        pool = self.name_pools(pools)["source_pages"]
        for position, token in enumerate(source):
            pool[place.source_pages[position // PAGE_SIZE], position % PAGE_SIZE] = token

    def run(self, tokens, place, pools, manner):
        pools, state, source = self.name_pools(pools), 0, ()
        assert place.start + len(tokens) <= self.description.context
        if "source_pages" in pools:
            source = read(pools["source_pages"], place.source_pages, place.source_length)
        if "slots" in pools:
            state = hash((int(pools["slots"][place.slot, 0]) if place.start else 0, *tokens))
            pools["slots"][place.slot] = state
        rows = []
        for position, token in enumerate(tokens, place.start):
            held = read(pools["pages"], place.pages, position) if "pages" in pools else ()
            value = hash((held, source, state, token, position, manner))
            is_poisoned = token == POISON or POISON in held
            if "pages" in pools:
                page = place.pages[position // PAGE_SIZE]
                pools["pages"][page, position % PAGE_SIZE] = POISON if is_poisoned else value
            rows.append(TABLE[value % len(TABLE)] + (np.nan if is_poisoned else 0))
        return np.array(rows, np.float32)

    def prefill(self, tokens, wanted, place, pools):
        self.calls.append(("prefill", len(tokens)))
        assert len(tokens) in self.description.chunk_lengths
        logits = self.run(tokens, place, pools, 1 + (len(tokens) < PAGE_SIZE))[wanted]
        if BOMB in tokens:
            raise Error("the bomb went off", "fault")
        return logits

    def decode(self, tokens, places, pools):
        self.calls.append(("decode", len(tokens)))
        assert len(tokens) <= self.description.largest_batch
        layout = [(each.start // PAGE_SIZE, list(each.pages), each.slot) for each in places]
        assert places is not self.places or layout == self.layout
        self.places, self.layout = places, layout
        rows = zip(tokens, places, strict=True)
        logits = np.concatenate([self.run([token], place, pools, 0) for token, place in rows])
        if BOMB in tokens:
            raise Error("the bomb went off", "fault")
        return logits
