"""Traces each function of a language model, and joins them into one program."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from ..._errors import Error
from .._description import Description, Source
from . import settings
from .definition import Definition
from .dependence import computes_with, find_read_inputs
from .paging import PAGE_SIZE
from .spelling import ProgramText, Signature
from .steps import Steps
from .tracing import Tracer

_LONGEST_CHUNK = 512
_LARGEST_BATCH = 64
_MOST_ROWS_OF_A_POOL = 2**31
# If the model's code loops over the tokens, this is the only length, and the loop is unrolled.
_EXAMPLE_CHUNK = 19


@dataclass
class CapturedModel:
    text: str
    # The weights that no file holds.
    constants: dict[str, torch.Tensor]
    description: Description


def _count_pages(tokens: int) -> int:
    return math.ceil(tokens / PAGE_SIZE)


def _list_lengths(most: int) -> list[int]:
    """Where a model's code is likely to change its ways: at both ends, and at powers of two."""
    near = (2**bits + step for bits in range(most.bit_length()) for step in (-1, 0, 1))
    return sorted({length for length in (*near, most) if 0 <= length <= most})


class _Capture:
    def __init__(self, definition: Definition, feature_sizes: tuple[int, ...] | None) -> None:
        self._definition, model = definition, definition.model
        self._feature_sizes = feature_sizes
        settings.prepare(model)
        self._steps = Steps(model)
        self._context = settings.find_context(model)
        self._source: Source | None = None
        self.buffers = {
            f"buffer.{name}": buffer
            for name, buffer in model.named_buffers(remove_duplicate=False)
            if not buffer.is_meta
        }
        self._weights = {**definition.stored, **self.buffers}
        self.text = ProgramText(self._weights)

    def _call(self, weights: dict[str, torch.Tensor], function: Any, *arguments: Any) -> Any:
        stored = {key: weights[key] for key in self._definition.stored}
        tensors = {key.removeprefix("buffer."): weights[key] for key in self.buffers}
        tensors |= self._definition.compute_weights(stored)
        named = {f"model.{name}": tensor for name, tensor in tensors.items()}
        return torch.func.functional_call(
            self._steps, named, (function, *arguments), tie_weights=False
        )

    def _fake_weights(self, tracer: Tracer) -> dict[str, torch.Tensor]:
        with tracer.faking():
            return {key: torch.empty(x.shape, dtype=x.dtype) for key, x in self._weights.items()}

    def _trace(self, tracer: Tracer, function: Any, signature: Signature) -> GraphModule:
        def call(inputs: Any, pools: Any, counts: Any, weights: Any) -> Any:
            return self._call(weights, function, inputs, pools, counts)

        examples = signature.inputs, signature.pools, signature.counts, self._fake_weights(tracer)
        return tracer.trace(call, *examples)

    def _make_pools(self, tracer: Tracer) -> list[torch.Tensor]:
        pools = self._steps.layout.pools
        rows = {
            kind: tracer.make_size(f"all_{kind}", 1009, 1, _MOST_ROWS_OF_A_POOL)
            for kind in dict.fromkeys(pool.kind for pool in pools)
        }
        return [
            tracer.make_tensor([rows[x.kind], *x.sizes], getattr(torch, x.dtype)) for x in pools
        ]

    def _make_signature(
        self, tracer: Tracer, inputs: dict[str, torch.Tensor], batch: list[Any], is_padded: bool
    ) -> Signature:
        """Adds the inputs that `prefill` and `decode` share. `batch` is their leading size."""
        pages = tracer.make_size("N", 7, 1, max(_count_pages(self._context), 2))
        sizes = {"start": batch, "pages": [*batch, pages], "slot": batch}
        counts = {}
        if not is_padded:
            # With the new tokens, there are then at least two keys.
            least = 1 if batch else 0
            counts["start"] = tracer.make_number("start", 5, 0, self._context, least_traced=least)
        if source := self._source:
            sizes |= {"source_length": batch, "source_pages": [*batch, self._make_pages(tracer)]}
            if not is_padded and not source.feature_sizes:
                counts["source_length"] = tracer.make_size("S", 11, 1, source.length)
        inputs |= {name: tracer.make_tensor(each) for name, each in sizes.items()}
        return Signature(inputs, self._make_pools(tracer), counts)

    def _make_pages(self, tracer: Tracer) -> Any:
        """The number of a source's pages."""
        assert self._source
        most = _count_pages(self._source.length)
        return tracer.make_size("M", 3, most if self._source.feature_sizes else 1, most)

    def _find_broken_assumption(
        self, tracer: Tracer, new: int, starts: list[int], batch: int = 1
    ) -> str | None:
        """Each call checks the assumptions too. This finds most faults before the first."""
        longest = self._source.length if self._source else 1
        for start in starts:
            for source in {1, longest}:
                sizes = dict.fromkeys(tracer.names.values(), 1) | {
                    "B": batch,
                    "T": new,
                    "start": start,
                    "N": _count_pages(start + new),
                    "S": source,
                    "M": _count_pages(source),
                }
                if broken := tracer.find_broken_assumption(sizes):
                    return broken
        return None

    def _require_one_path(self, tracer: Tracer, new: int, batch: int = 1) -> None:
        starts = _list_lengths(self._context - new)
        if broken := self._find_broken_assumption(tracer, new, starts, batch):
            raise Error(f"its code takes another path unless {broken}", "unsupported")

    def _add_embed(self) -> None:
        tracer = Tracer()
        tokens = tracer.make_tensor([tracer.make_size("T", _EXAMPLE_CHUNK, 1, self._context)])
        signature = Signature({"tokens": tokens}, [])
        module = self._trace(tracer, self._steps.embed, signature)
        self.text.add_function("embed", tracer, signature, module)

    def _make_source(self, tracer: Tracer, length: Any) -> torch.Tensor:
        if self._feature_sizes:
            return tracer.make_tensor(self._feature_sizes, torch.float32)
        return tracer.make_tensor([length])

    def _survey(self, cache_dtype: str) -> int:
        tracer, model = Tracer(), self._definition.model
        source = self._make_source(tracer, 3) if model.config.is_encoder_decoder else None
        weights = self._fake_weights(tracer)
        with tracer.faking():
            vocabulary: int = self._call(weights, self._steps.survey, source, cache_dtype)
        if self._feature_sizes:
            self._source = Source(self._feature_sizes, self._steps.encoded_sizes[0])
        elif source is not None:
            self._source = Source(None, settings.find_source_length(model))
        return vocabulary

    def _add_encode(self, source: Source) -> None:
        tracer = Tracer()
        inputs = {
            "source": self._make_source(tracer, tracer.make_size("S", 11, 1, source.length)),
            "source_pages": tracer.make_tensor([self._make_pages(tracer)]),
        }
        signature = Signature(inputs, self._make_pools(tracer))
        module = self._trace(tracer, self._steps.encode, signature)
        self.text.add_function("encode", tracer, signature, module)

    def _add_prefill(self) -> tuple[int, ...]:
        """Gives the lengths that it takes."""
        tracer, longest = Tracer(), min(_LONGEST_CHUNK, self._context)
        inputs = {
            "tokens": tracer.make_tensor([tracer.make_size("T", _EXAMPLE_CHUNK, 2, longest)]),
            "wanted": tracer.make_tensor([tracer.make_size("K", 2, 1, longest)]),
        }
        signature = self._make_signature(tracer, inputs, [], is_padded=False)
        module = self._trace(tracer, self._steps.prefill, signature)
        first_pool, read = len(inputs), find_read_inputs(module)
        pools = enumerate(self._steps.layout.pools, first_pool)
        if any(pool.kind == "slots" and number not in read for number, pool in pools):
            # The model's code for several tokens always starts from an empty state.
            return ()
        self._require_one_path(tracer, min(_EXAMPLE_CHUNK, longest))
        self.text.add_function("prefill", tracer, signature, module)
        lengths = range(2, longest + 1)
        return tuple(new for new in lengths if not self._find_broken_assumption(tracer, new, [0]))

    def _add_decode(self, largest_batch: int) -> None:
        tracer = Tracer()
        batch = tracer.make_size("B", 3, 1, largest_batch)
        is_padded = largest_batch > 1
        inputs = {"tokens": tracer.make_tensor([batch])}
        signature = self._make_signature(tracer, inputs, [batch], is_padded)
        module = self._trace(tracer, self._steps.decode, signature)
        for size in {1, largest_batch}:
            self._require_one_path(tracer, 1, size)
        tables = (inputs[name] for name in ("pages", "source_pages") if name in inputs)
        if is_padded and any(computes_with(module, table.shape[1]) for table in tables):
            raise Error("its code computes with the padded number of keys", "unsupported")
        self.text.add_function("decode", tracer, signature, module)

    def _add_widest_decode(self) -> int:
        """Gives the largest batch. Code that cannot take rows of different lengths gets one row."""
        with contextlib.suppress(Exception):
            self._add_decode(_LARGEST_BATCH)
            return _LARGEST_BATCH
        self._add_decode(1)
        return 1

    def add_functions(self, cache_dtype: str, report: Callable[[str], None]) -> Description:
        model = self._definition.model
        if not model.can_generate():
            report("Capturing the encoder")
            self._add_embed()
            return Description("encoder", model.config.get_text_config().vocab_size, self._context)
        vocabulary = self._survey(cache_dtype)
        if self._source:
            report("Capturing the encoder")
            self._add_encode(self._source)
        report("Capturing how the model reads a prompt")
        chunk_lengths = self._add_prefill()
        report("Capturing how the model decodes")
        largest_batch = self._add_widest_decode()
        return Description(
            kind="encoder-decoder" if self._source else "decoder",
            vocabulary=vocabulary,
            context=self._context,
            page_size=PAGE_SIZE,
            chunk_lengths=chunk_lengths,
            largest_batch=largest_batch,
            pools=tuple(self._steps.layout.pools),
            source=self._source,
        )


@contextlib.contextmanager
def _naming(model: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        message = f"{type(model).__name__} cannot be compiled: {cause}"
        raise Error(message, "unsupported") from error


def capture(
    definition: Definition,
    cache_dtype: str,
    report: Callable[[str], None],
    feature_sizes: tuple[int, ...] | None = None,
) -> CapturedModel:
    """`cache_dtype` is that of the keys and values in pages. `report` is told of each step.

    An encoder that takes no tokens takes features of these sizes.
    """
    with _naming(definition.model):
        work = _Capture(definition, feature_sizes)
        description = work.add_functions(cache_dtype, report)
    return CapturedModel(work.text.finish(), work.buffers | work.text.constants, description)
