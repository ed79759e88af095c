"""Keeps a forked child from waiting for a thread that only its parent has."""

import os
import threading
import weakref
from typing import Protocol

# Hold it to import a module late: Python's own lock on that module would stay taken in a child.
importing = threading.RLock()
os.register_at_fork(
    before=importing.acquire, after_in_parent=importing.release, after_in_child=importing.release
)


class _HasLock(Protocol):
    lock: threading.RLock


_owners: weakref.WeakSet[_HasLock] = weakref.WeakSet()


def renew_lock_in_children(owner: _HasLock) -> None:
    _owners.add(owner)


def _renew_locks() -> None:
    for owner in _owners:
        owner.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
