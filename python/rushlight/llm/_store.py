"""Keeps compiled models on disk, each as one `.rush` file, in a folder of the code cache.

Entries appear by renaming, so processes share the store without locks. A store that is damaged or
cannot be written only costs time.
"""

import contextlib
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .. import _native
from .._errors import Error
from ._console import report

T = TypeVar("T")

# An entry holds the weights if they were quantised, so this is more than the code cache's.
_DEFAULT_MEGABYTES = 20_000
_DRAFT_PREFIX = "draft-"
_SECONDS_UNTIL_ABANDONED = 24 * 60 * 60


def fetch(
    key: str, build: Callable[[Path], None], load: Callable[[Path], T], *, is_used: bool = True
) -> T:
    """Loads the entry for `key`, after building it if need be.

    `build` writes the file that it is given, and may use the folder around it for other things.
    """
    store = _native.CacheFolder.prepare(_DEFAULT_MEGABYTES, "models") if is_used else None
    entry = store.path / _name_entry(key) if store else None
    if entry and _native.is_private(entry):
        try:
            loaded = load(entry)
        except Error as error:
            if error.kind != "other":
                raise
            report(f"Compiling again, as the stored model does not load: {error}")
        else:
            with contextlib.suppress(OSError):
                _get_stamp(entry).touch()
            return loaded

    try:
        drafts = tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=entry and entry.parent)
    except OSError:
        store, drafts = None, tempfile.TemporaryDirectory(prefix="rushlight-")
    with drafts as folder:
        draft = Path(folder, "model.rush")
        build(draft)
        if store and entry and draft.stat().st_size <= store.max_bytes:
            # Whatever the umask, others cannot write to an entry at any time.
            draft.chmod(0o600)
            loaded = load(draft)
            with contextlib.suppress(OSError):
                draft.replace(entry)
                _prune(store, entry)
            return loaded
        if is_used:
            report(
                "The next start will compile again, as the cache is off, too small, read-only or "
                "open to others; see RUSHLIGHT_CACHE_DIR and RUSHLIGHT_CACHE_MB"
            )
        return load(draft)


def _name_entry(key: str) -> str:
    digest = hashlib.sha256(f"{key!a}\n{_native.describe_build_and_host()}\n".encode())
    # A release has one version, but a checkout changes under it.
    package = Path(__file__).parents[1]
    for pattern in ("_torch/*.py", "llm/_capture/*.py", "llm/_description.py", "llm/_metadata.py"):
        for path in sorted(package.glob(pattern)):
            digest.update(path.read_bytes())
    return f"{digest.hexdigest()[:40]}.rush"


def _get_stamp(entry: Path) -> Path:
    """Its time is that of the last use. Touching the entry would tell its readers of a change."""
    return entry.with_suffix(".used")


def _prune(store: _native.CacheFolder, newest: Path) -> None:
    """Removes the entries that were used longest ago, and the drafts of killed processes."""
    entries = []
    for path in store.path.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            if path.suffix == ".rush":
                stamp = _get_stamp(path)
                used = max(status.st_mtime_ns, stamp.stat().st_mtime_ns if stamp.exists() else 0)
                entries.append((path == newest, used, status.st_size, path))
            elif (
                path.name.startswith(_DRAFT_PREFIX)
                and time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED
            ):
                shutil.rmtree(path, ignore_errors=True)
    total = 0
    for _, _, size, path in sorted(entries, reverse=True):
        total += size
        if total > store.max_bytes:
            path.unlink(missing_ok=True)
            _get_stamp(path).unlink(missing_ok=True)
