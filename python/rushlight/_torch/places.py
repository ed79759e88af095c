"""Finds the module and the line of the user's Python that made a node."""

import functools
import os
import re

import torch
from torch.fx import Node

from .writer import quote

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


@functools.lru_cache(4096)
def _tidy_path(path: str) -> str:
    """Dynamo gives an expression, such as `L['self']._modules['layers'][0]`."""
    path = re.sub(r"slice\([^)]*\)|getattr\(|\b_modules\b", "", path)
    path = re.sub(r"^L\['(self|fn|args'\]\[0)'?\](\.__self__)?|^[LG](?=\[')", "", path)
    return ".".join(filter(None, re.split(r"""[.\[\]'")]|, """, path)))


def find_module(node: Node) -> str:
    """The name of the innermost module, as in `named_modules()`. It is empty for the model."""
    # A node of a backward graph has the modules of the op whose gradient it helps to compute.
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    paths = (path for path, _ in reversed((stack or {}).values()))
    # A library may wrap a function in a module of its own, which is no part of the model.
    return _tidy_path(next((path for path in paths if not path.startswith("G['__import_")), ""))


def spell_location(node: Node) -> str:
    """What follows the node's ops in the text, for lib/Trace/Debug/ModelPlace.cpp to read."""
    place, module = find_place(node), find_module(node)
    spelled = f"{quote(place[0])}:{place[1]}:1" if place else "unknown"
    if module:
        return f" loc({quote('self.' + module)}({spelled}))"
    return f" loc({spelled})" if place else ""


def drop_modules(text: str) -> str:
    """Without their names, equal layers have equal text."""
    return re.sub(r' loc\("self\.[^"]*"\((.*)\)\)', r" loc(\1)", text)
