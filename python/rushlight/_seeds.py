"""Where a program's random ops start."""

import sys

from ._errors import Error


def check(seed: object) -> int | None:
    if seed is None or (isinstance(seed, int) and not isinstance(seed, bool) and 0 <= seed < 2**64):
        return seed
    raise Error(f"seed must be an int from 0 to 2**64 - 1, not {seed!r}", "usage")


def draw_from_torch() -> int | None:
    """The next number of PyTorch's generator, if PyTorch is loaded."""
    torch = sys.modules.get("torch")
    return None if torch is None else int(torch.randint(2**62, (), device="cpu"))
