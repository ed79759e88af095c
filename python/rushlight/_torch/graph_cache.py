"""Keeps what AOTAutograd and the importer make of a graph, so that the next process skips both.

AOTAutograd's own cache holds a backend's result only under a global switch, in a temporary folder
whose owner and contents nothing checks. So its guards and its wrapper are used here, but entries
lie in the code cache, under the same rules. They hold texts, whose code is cached as any other is.
"""

import contextlib
import hashlib
import importlib
import io
import logging
import os
import pickle
import tempfile
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import should_use_local_autograd_cache
from torch.fx import GraphModule

from .. import _native
from .graph_keys import UncacheableError, make_key
from .recipes import Recipe
from .runner import Settings

_log = logging.getLogger("rushlight.cache")
# As in lib/Driver/CodeCache.cpp, which trims the folder of all files that have this prefix.
_DEFAULT_MEGABYTES = 1000
_PREFIX = "llvmcache-graph-"
# Entries with one key differ in their guards. Dynamo too gives up after eight.
_MAX_VARIANTS = 8
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass
class Entry:
    recipe: Recipe
    # AOTAutograd's account of the inputs and outputs, from which it makes its wrapper.
    metadata: Any
    # What AOTAutograd has assumed about the sizes, as Python source.
    guards: str | None


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        is_subclass = isinstance(value, torch.Tensor) and type(value) is not torch.Tensor
        if is_subclass or isinstance(value, torch.SymInt | torch.SymFloat | torch.nn.Module):
            raise UncacheableError(f"its result holds a {type(value).__name__}")
        return NotImplemented


def _compute_checksum(path: Path, data: bytes) -> bytes:
    """It covers the name, so an entry serves no other graph if it is moved."""
    return hashlib.sha256(path.name.encode() + data).digest()


def _read(path: Path) -> Entry | None:
    try:
        contents = path.read_bytes() if _native.is_private(path) else b""
    except OSError:
        return None
    checksum, data = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    return pickle.loads(data) if checksum == _compute_checksum(path, data) else None


def _write(path: Path, entry: Entry, max_bytes: int) -> None:
    stream = io.BytesIO()
    _Pickler(stream).dump(entry)
    data = stream.getvalue()
    if len(data) > max_bytes:
        raise UncacheableError("it is too large")
    # Whatever the umask, only its owner can write to this file.
    descriptor, draft = tempfile.mkstemp(prefix=f"{_PREFIX}draft-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(_compute_checksum(path, data) + data)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


class Place:
    """Where the entries for one graph are. Make it before AOTAutograd has seen the graph."""

    def __init__(self, module: GraphModule, examples: Sequence[Any], settings: Settings) -> None:
        folder = _native.CacheFolder.prepare(_DEFAULT_MEGABYTES, "")
        if not folder or not settings.flags.get("cache", True):
            raise UncacheableError("the cache is off, or open to others")
        if not should_use_local_autograd_cache():
            raise UncacheableError("PyTorch's caches are off")
        if settings.flags.get("freeze"):
            raise UncacheableError("which weights are frozen may change from call to call")
        context: Any = torch._guards.TracingContext.get()
        self._context, self._shapes = context, context.fake_mode.shape_env
        key = make_key(module, examples, self._shapes, settings)
        self._paths = [folder.path / f"{_PREFIX}{key}-{n}" for n in range(_MAX_VARIANTS)]
        self._max_bytes = folder.max_bytes // 4
        self._sizes = [each for each in examples if isinstance(each, torch.SymInt)]
        self._symbols = {symbol for size in self._sizes for symbol in size.node.expr.free_symbols}
        self._earlier_guard_count = len(self._shapes.guards)

    def load(self) -> Entry | None:
        """Dynamo takes over the guards of the entry, as it would from AOTAutograd."""
        holds = self._shapes.evaluate_guards_expression
        hints = [size.node.hint for size in self._sizes]
        for path in list(self._paths):
            if not (entry := _read(path)):
                continue
            if entry.guards is None or (
                holds(entry.guards, hints) and holds(entry.guards, self._sizes)
            ):
                # Trimming goes by the time of access, which most mounts do not keep up to date.
                with contextlib.suppress(OSError):
                    os.utime(path)
                return entry
            self._paths.remove(path)
        return None

    def spell_new_guards(self) -> str | None:
        """Those that AOTAutograd has added. The earlier ones are part of the key."""
        guards = self._shapes.guards[self._earlier_guard_count :]
        if (
            any(not guard.expr.free_symbols <= self._symbols for guard in guards)
            or self._context.guards_context.aotautograd_guards
            or self._context.fakify_first_call
        ):
            raise UncacheableError("its trace depends on more than the sizes of its inputs")
        source: str | None = self._shapes.produce_guards_expression(self._sizes, guards=guards)
        return source

    def store(self, entry: Entry) -> None:
        if self._paths:
            _write(self._paths[0], entry, self._max_bytes)


@contextlib.contextmanager
def only_costing_time() -> Iterator[None]:
    """A graph that the cache cannot serve or keep is compiled as if there were no cache."""
    try:
        yield
    except Exception as error:
        _log.info("A graph is not cached: %s", error, exc_info=_log.isEnabledFor(logging.DEBUG))
