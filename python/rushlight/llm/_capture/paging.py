"""How keys and values lie in pages, in ops that fuse into the kernels around them.

A pool is [pages, heads, PAGE_SIZE, width]. It has the heads of all layers, of keys and of values
alike, so the memory that a sequence touches follows its length.
"""

import torch

PAGE_SIZE = 32


def get_row_sizes(head_count: int, width: int) -> tuple[int, ...]:
    """The sizes of one row of a pool that holds so many heads."""
    return head_count, PAGE_SIZE, width


def write(
    pool: torch.Tensor,
    first_head: int,
    pages: torch.Tensor,
    start: torch.Tensor,
    states: torch.Tensor,
) -> None:
    """Stores `states` [B, heads, T, width] from the positions `start` [B] of `pages` [B, N] on."""
    positions = start[:, None] + torch.arange(states.shape[2])
    page = pages.gather(1, positions // PAGE_SIZE)
    heads = pool[:, first_head : first_head + states.shape[1]].transpose(1, 2)
    heads.index_put_((page, positions % PAGE_SIZE), states.transpose(1, 2).to(pool.dtype))


def read(
    pool: torch.Tensor,
    first_head: int,
    head_count: int,
    pages: torch.Tensor,
    length: torch.Tensor,
    first: torch.Tensor | None = None,
) -> torch.Tensor:
    """Gives [B, heads, N * PAGE_SIZE, width] in float32, with zeros from `length` [B] on.

    The rest of a page holds what another sequence left, and a NaN there would get past any mask.
    For that same reason attention must read even the keys that its mask hides, unless they are
    zeros. So a layer with a sliding window passes `first` [B], the earliest position that any of
    its queries sees, and gets zeros before that too. It may be negative.
    """
    held = pool[:, first_head : first_head + head_count][pages].transpose(1, 2).flatten(2, 3)
    positions = torch.arange(held.shape[2])
    is_held = positions < length[:, None]
    if first is not None:
        is_held = is_held & (positions >= first[:, None])
    return torch.where(is_held[:, None, :, None], held.float(), 0.0)
