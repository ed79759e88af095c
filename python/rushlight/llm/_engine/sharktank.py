"""Runs an export from sharktank, whose functions have fixed batch sizes and take whole pages.

    prefill_bsN(tokens[N, B * S], [start[N],] lengths[N], pages[N, B], *caches) -> logits
    decode_bsN(tokens[N, 1], lengths[N], start[N], pages[N, B], *caches) -> logits[N, 1, V]

S is the page size, and the export sets bounds on B. Each device has a cache of [pages, E]. The
logits of `prefill` are [N, B * S, V], or in some exports only the last token's, [N, 1, V].
"""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._code import ValueSpec
from ..._devices import to_host
from ..._errors import Error
from ..._native import DeviceArray
from ..._program import Function, Program, get_device, list_functions
from .._description import Description, Pool
from .runner import SPARE_PAGE, Logits, Place, Pools, count_pages, pad_pages, to_indices


def _find_functions(program: Program, phase: str) -> dict[int, Function]:
    """By their batch sizes, in rising order."""
    matches = (re.fullmatch(rf"{phase}_bs(\d+)", name) for name in list_functions(program))
    found = sorted((int(match[1]), match[0]) for match in matches if match)
    if not found:
        raise Error(f"this is no language model: it has no function {phase}_bsN", "unsupported")
    return {size: program[name] for size, name in found}


def _list_indices(function: Function, name: str, ranks: list[list[int]]) -> list[ValueSpec]:
    """Its inputs before the caches, which must have one of these lists of ranks."""
    indices = [spec for spec in function.inputs if not spec.is_written]
    caches = function.inputs[len(indices) :]
    if (
        [len(spec.sizes) for spec in indices] not in ranks
        or any(spec.dtype != "int64" for spec in indices)
        or not caches
        or not all(spec.is_written and len(spec.sizes) == 2 for spec in caches)
    ):
        found = ", ".join(f"{spec.dtype}{list(spec.sizes)}" for spec in function.inputs)
        raise Error(f"the inputs of {name} are not those of sharktank: {found}", "unsupported")
    if len(function.outputs) != 1 or len(function.outputs[0].sizes) != 3:
        raise Error(f"{name} must give logits alone; export it without top_k", "unsupported")
    return indices


def _to_logits(results: NDArray[Any]) -> Logits:
    """An export may end in a softmax, which only its results tell."""
    logits = np.asarray(results, np.float32, order="C")
    if logits.min() >= 0 and np.allclose(logits.sum(-1), 1, atol=0.05):
        with np.errstate(divide="ignore"):
            logits = np.log(logits)
    return logits


def _clear(pools: Pools, page: int) -> None:
    """An export masks scores by adding to them, so a NaN that is left in a page would get past."""
    for pool in pools:
        if isinstance(pool, DeviceArray):
            pool[page].clear()
        else:
            pool[page] = 0


class SharktankRunner:
    takes_whole_prompts = True

    def __init__(self, program: Program) -> None:
        """`program` has all the export's functions `prefill_bsN` and `decode_bsN`."""
        self._prefill_rows, self._prefill = next(iter(_find_functions(program, "prefill").items()))
        self._decodes = _find_functions(program, "decode")
        self.device = get_device(self._prefill)
        name = f"prefill_bs{self._prefill_rows}"
        tokens, *middle, pages = _list_indices(self._prefill, name, [[2, 1, 2], [2, 1, 1, 2]])
        self._takes_start = len(middle) == 2
        widths = [pages.bounds[1]] + [
            _list_indices(decode, f"decode_bs{rows}", [[2, 1, 1, 2]])[3].bounds[1]
            for rows, decode in self._decodes.items()
        ]
        self._least_width = max(1, *(least for least, _ in widths))

        size = re.fullmatch(rf"(\d+)\*{re.escape(str(pages.sizes[1]))}", str(tokens.sizes[1]))
        if not size:
            raise Error(
                f"{name} does not tell the size of a page: its tokens must be a multiple of its "
                f"pages, but their lengths are {tokens.sizes[1]} and {pages.sizes[1]}",
                "unsupported",
            )
        caches = [spec for spec in self._prefill.inputs if spec.is_written]
        if any(spec.dtype == "bfloat16" for spec in caches):
            raise Error("the export's cache is bf16, which NumPy lacks", "unsupported")
        self.description = Description(
            "decoder",
            vocabulary=int(self._prefill.outputs[0].sizes[2]),
            # If the export sets no bound, only memory does.
            context=min(most or sys.maxsize for _, most in widths) * int(size[1]),
            page_size=int(size[1]),
            largest_batch=max(self._decodes),
            pools=tuple(Pool("pages", spec.dtype, (int(spec.sizes[1]),)) for spec in caches),
        )

    def encode(self, source: NDArray[Any], place: Place, pools: Pools) -> None:
        raise AssertionError("an export has no encoder")

    def prefill(self, tokens: list[int], wanted: range, place: Place, pools: Pools) -> Logits:
        gives_last_only = self._prefill.outputs[0].sizes[1] == 1
        if gives_last_only and len(wanted) > 1:
            raise Error("this export gives the logits of a prompt's last token only", "unsupported")
        rows, page_size = self._prefill_rows, self.description.page_size
        width = max(count_pages(len(tokens), page_size), self._least_width)
        padded = np.zeros((rows, width * page_size), np.int64)
        padded[0, : len(tokens)] = tokens
        starts = [np.zeros(rows, np.int64)] if self._takes_start else []
        lengths = to_indices([len(tokens)] + [1] * (rows - 1))
        pages = pad_pages([place.pages] + [[]] * (rows - 1), width)
        results = self._prefill(padded, *starts, lengths, pages, *pools)[0]
        _clear(pools, SPARE_PAGE)
        return _to_logits(
            to_host(results if gives_last_only else results[wanted.start : wanted.stop])
        )

    def decode(self, tokens: list[int], places: list[Place], pools: Pools) -> Logits:
        rows = next(size for size in self._decodes if size >= len(tokens))
        padding, page_size = rows - len(tokens), self.description.page_size
        for place in places:
            if place.start % page_size == 0:
                _clear(pools, place.pages[place.start // page_size])
        starts = to_indices([place.start for place in places] + [0] * padding)
        width = max(int(starts.max()) // page_size + 1, self._least_width)
        pages = pad_pages([place.pages for place in places] + [[]] * padding, width)
        padded = to_indices(tokens + [0] * padding)[:, None]
        results = self._decodes[rows](padded, starts + 1, starts, pages, *pools)
        return _to_logits(to_host(results[: len(tokens)])[:, 0])
