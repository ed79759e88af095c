"""How keys and values lie in pages, in ops that fuse into the kernels around them.

A pool is [pages, heads, PAGE_SIZE, width]. It has the heads of all layers, of keys and of values
alike, so the memory that a sequence touches follows its length.
"""

import torch

PAGE_SIZE = 32


def write(
    pool: torch.Tensor,
    first_head: int,
    pages: torch.Tensor,
    start: torch.Tensor,
    states: torch.Tensor,
) -> None:
    """Stores `states` [B, heads, T, width] from the positions `start` [B] of `pages` [B, N] on."""
    positions = start[:, None] + torch.arange(states.shape[2])
    heads = first_head + torch.arange(states.shape[1])
    page = pages.gather(1, positions // PAGE_SIZE)
    place = page[:, None, :], heads[None, :, None], (positions % PAGE_SIZE)[:, None, :]
    pool.index_put_(place, states.to(pool.dtype))


def read(
    pool: torch.Tensor, first_head: int, head_count: int, pages: torch.Tensor, length: torch.Tensor
) -> torch.Tensor:
    """Gives [B, heads, N * PAGE_SIZE, width] in float32, with zeros from `length` [B] on.

    The rest of a page holds what another sequence left, and a NaN there would get past any mask.
    """
    held = pool[:, first_head : first_head + head_count][pages].transpose(1, 2).flatten(2, 3)
    is_held = torch.arange(held.shape[2]) < length[:, None]
    return torch.where(is_held[:, None, :, None], held.float(), 0.0)
