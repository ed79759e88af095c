"""Where a program's random ops start."""

import hashlib
import sys

from ._errors import Error


def check(seed: object) -> int | None:
    if seed is None or (isinstance(seed, int) and not isinstance(seed, bool) and 0 <= seed < 2**64):
        return seed
    raise Error(f"seed must be an int from 0 to 2**64 - 1, not {seed!r}", "usage")


def draw_from_torch(device: str) -> int | None:
    """The next number of PyTorch's generator for that device, if PyTorch is loaded."""
    torch = sys.modules.get("torch")
    if torch and device != "cpu" and torch.cuda.is_initialized():
        # A draw on the GPU would have to be waited for. Its generator is a seed and a counter,
        # which moves in steps of 4.
        generator = torch.cuda.default_generators[torch.device(device).index]
        offset = generator.get_offset()
        generator.set_offset(offset + 4)
        state = f"{generator.initial_seed()} {offset}".encode()
        return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest()) >> 2
    return None if torch is None else int(torch.randint(2**62, (), device="cpu"))
