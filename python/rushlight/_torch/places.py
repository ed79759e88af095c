"""Finds the line of the user's Python that made a node."""

import functools
import os
import re

import torch
from torch.fx import Node

_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)


@functools.lru_cache(4096)
def _find_user_line(stack_trace: str) -> tuple[str, str] | None:
    frames: list[tuple[str, str]] = re.findall(
        r'^\s*File "(.+)", line (\d+)', stack_trace, re.MULTILINE
    )
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARY_FOLDERS)]
    return (own or frames)[-1] if frames else None


def find_place(node: Node) -> tuple[str, str] | None:
    """The file and line of the innermost frame outside PyTorch and Rushlight, if there is one."""
    return _find_user_line(node.meta.get("stack_trace") or "")
