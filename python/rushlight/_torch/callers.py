"""State that belongs to one result of `torch.compile`.

Dynamo tells a backend nothing about the function that it serves, and shares graphs among all that
have the same code and options. So the one that is running is looked up on the stack.
"""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Generic, TypeVar

_State = TypeVar("_State")


def _find_dynamo_context() -> object | None:
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        if code.co_name == "compile_wrapper" and code.co_filename.endswith("eval_frame.py"):
            context: object = frame.f_locals["self"]
            return context
        frame = frame.f_back
    return None


class PerCompiledFunction(Generic[_State]):
    def __init__(self, make: Callable[[], _State]) -> None:
        self._make = make
        self._states: weakref.WeakKeyDictionary[object, _State] = weakref.WeakKeyDictionary()
        # For a backend that is called by hand.
        self._outside = make()

    def get(self) -> _State:
        context = _find_dynamo_context()
        if context is None:
            return self._outside
        if context not in self._states:
            self._states.setdefault(context, self._make())
        return self._states[context]
