"""The names of devices, and the arrays that lie on them."""

import sys
from collections.abc import Mapping
from typing import Any

from . import _native
from ._errors import Error


def name_device(device: object) -> str:
    """Gives "cpu" or "cuda:N". Once PyTorch uses a GPU, "cuda" is its current one."""
    torch = sys.modules.get("torch")
    if not isinstance(device, str) and not (torch and isinstance(device, torch.device)):
        raise Error(f"device must be a name such as 'cpu' or 'cuda:0', not {device!r}", "usage")
    if str(device) == "cuda" and torch and torch.cuda.is_initialized():
        return f"cuda:{torch.cuda.current_device()}"
    return _native.name_device(str(device))


def pin_device(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags with the device's full name, so that all builds of a program use the same one."""
    if flags.get("device") is None:
        return dict(flags)
    return {**flags, "device": name_device(flags["device"])}


def only_compiles(flags: Mapping[str, Any]) -> bool:
    """Whether the code is for a GPU that this machine need not have."""
    return bool(flags.get("gpu")) and flags.get("device") is None


def can_torch_use(device: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and (device == "cpu" or torch.cuda.is_available())


def to_host(array: Any) -> Any:
    """A copy of a GPU's array. Anything else is left as it is."""
    if isinstance(array, _native.DeviceArray):
        return array.numpy()
    torch = sys.modules.get("torch")
    is_cuda = torch and isinstance(array, torch.Tensor) and array.is_cuda
    return array.detach().cpu() if is_cuda else array
