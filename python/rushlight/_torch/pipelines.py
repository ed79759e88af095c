"""What `pipeline` and `generate` of transformers need."""

import functools
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import torch

from .._devices import name_device
from .._errors import Error
from .._program import Program
from .._settings import require_known
from .cache_forms import is_from_transformers

# What pipelines read from a model. None of it holds the weights.
_DESCRIPTION = (
    *("config", "generation_config", "name_or_path", "base_model_prefix", "main_input_name"),
    *("device", "dtype", "input_modalities", "output_modalities"),
)


class ModelProgram(Program):
    """A program that can stand in for the `PreTrainedModel` that it was made from."""

    hf_device_map = None

    def describe_as(self, model: Any, device: Any) -> None:
        vars(self).update({x: getattr(model, x) for x in _DESCRIPTION if hasattr(model, x)})
        if device is not None:
            self.device = torch.device(name_device(device))
        self._can_generate: bool = model.can_generate()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    def eval(self) -> Self:
        return self

    def to(self, device: Any) -> Self:
        own = vars(self).get("device", "cpu")
        if isinstance(device, torch.dtype) or name_device(torch.device(device)) != str(own):
            raise Error(
                f"a program cannot move to {device}; give a pipeline device='{own}'", "usage"
            )
        return self

    def can_generate(self) -> bool:
        """A pipeline then gets as far as the error of `generate`."""
        return self._can_generate

    def generate(self, /, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            "a program serves one form of call, and generate makes several; "
            'use model.compile(backend="rushlight") on the model itself, or rushlight.llm',
            "usage",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _allocate, (type(self).__name__,), vars(self)


@functools.cache
def _get_class(name: str) -> type[ModelProgram]:
    """A pipeline goes by the name of its model's class."""
    return type(name, (ModelProgram,), {"__module__": __name__})


def _allocate(name: str) -> ModelProgram:
    return object.__new__(_get_class(name))


def make_program(
    model: Any, source: Any, flags: Mapping[str, Any], *args: Any, **kwargs: Any
) -> Program:
    """The other arguments are those of `Program`."""
    if not is_from_transformers(model, "modeling_utils", "PreTrainedModel"):
        return Program(source, flags, *args, **kwargs)
    program = _get_class(type(model).__name__)(source, flags, *args, **kwargs)
    program.describe_as(model, flags.get("device"))
    return program


def make_compile_config(options: Mapping[str, Any]) -> Any:
    from transformers import CompileConfig

    from .backend import OPTIONS

    require_known(options, OPTIONS)
    # `torch.compile` takes either a mode or options.
    config: Any = CompileConfig(backend="rushlight", options=dict(options))
    config.mode = None
    # Without this, `generate` compiles only for accelerators.
    config._compile_all_devices = True
    return config
