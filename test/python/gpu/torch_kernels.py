"""Stand-ins for the few CUDA kernels of PyTorch's that the tests need on the simulator.

Each copies its operands to the host, runs the CPU's kernel, and copies back, all on the current
stream. Any other kernel of PyTorch's fails to launch, so what else a test computes is Rushlight's.
"""

import ctypes
import warnings

import torch
from torch.utils import _pytree as pytree

aten = torch.ops.aten
_OPS = [
    *(aten.copy_.default, aten.fill_.Scalar, aten.zero_.default),
    *(aten.add.Tensor, aten.add_.Tensor, aten.mul.Tensor),
]
_TO_DEVICE, _TO_HOST, _WITHIN = 1, 2, 3
_library = None
# The ops that have run, for tests which assert that none did.
calls = []


def _queue_copy(target, source, direction):
    stream = torch.cuda.current_stream().cuda_stream
    words = map(ctypes.c_size_t, [target.data_ptr(), source.data_ptr(), source.nbytes(), direction])
    assert ctypes.CDLL(None).cudaMemcpyAsync(*words, ctypes.c_void_p(stream)) == 0


def _transfer(target, source, direction):
    if source.nbytes():
        _queue_copy(target, source, direction)
        torch.cuda.current_stream().synchronize()


def _view(storage, like):
    tensor = torch.empty(0, dtype=like.dtype, device=storage.device)
    return tensor.set_(storage, like.storage_offset(), like.shape, like.stride())


def _download(tensor):
    mirror = torch.UntypedStorage(tensor.untyped_storage().nbytes())
    with torch.cuda.device(tensor.device):
        _transfer(mirror, tensor.untyped_storage(), _TO_HOST)
    return _view(mirror, tensor)


def _make_kernel(op):
    def run(*args, **kwargs):
        calls.append(op)
        device = next(x.device for x in args if torch.is_tensor(x) and x.is_cuda)
        with torch.cuda.device(device):
            mirrors = pytree.tree_map_only(
                torch.Tensor, lambda x: _download(x) if x.is_cuda else x, args
            )
            result = op(*mirrors, **kwargs)
            if op._schema.is_mutable and not args[0].is_cuda:
                return args[0]
            size = result.untyped_storage().nbytes()
            if op._schema.is_mutable:
                target = args[0]
            else:
                target = _view(torch.UntypedStorage(size, device=device), result)
            _transfer(target.untyped_storage(), result.untyped_storage(), _TO_DEVICE)
            return target

    return run


def install():
    global _library
    _library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for op in _OPS:
            _library.impl(op, _make_kernel(op), "CUDA")


def copy_later(target, source):
    """Queues a copy between dense CUDA tensors on the current stream, and does not wait for it."""
    if _library:
        _queue_copy(target.untyped_storage(), source.untyped_storage(), _WITHIN)
    else:
        torch.cuda._sleep(100_000_000)
        target.copy_(source)
