"""Keeps pools between calls of joblib's Parallel, so that the next call finds warm workers. Any thread may use it."""

from __future__ import annotations

import os
import threading
import time
import weakref
from typing import Any, Mapping, Optional

from .._cluster import Cluster, current, start_private
from .._session.timers import Timers
from .pool import Pool, has_cluster
from .snapshot import LiveScript

_MAX_KEPT = 2
_IDLE_TIMEOUT = 300  # Seconds. joblib's own workers wait as long.
_PRIVATE_THREADS = max(256, 4 * (os.cpu_count() or 1))  # n_jobs may far exceed the CPUs, for tasks that wait.

_lock = threading.RLock()  # It guards the two variables below.
_kept: dict[tuple[Cluster, str], Workers] = {}  # The one that was used last is last.
_private: Optional[Cluster] = None


class Workers:
    """A pool that closes once nothing refers to this object, and its tasks have ended."""

    def __init__(self, cluster: Cluster, options: Mapping[str, Any]) -> None:
        name = f"{options.get('name') or 'joblib'}-{os.urandom(4).hex()}"  # Workers that it replaces may still be busy.
        self.pool = Pool(cluster, None, LiveScript, {"idle_timeout": _IDLE_TIMEOUT, **options, "name": name})
        weakref.finalize(self, self.pool.close_when_idle).atexit = False
        #: When a call last began or ended, as a time of time.monotonic.
        self.last_used = time.monotonic()
        _forget_once_idle(cluster._session.timers, weakref.ref(self))


def find_cluster() -> Cluster:
    """Returns the current cluster. If none is running, it returns a private one that lasts as long as this process."""
    global _private
    if has_cluster():
        return current()
    with _lock:
        _private = _private or start_private({"threads": _PRIVATE_THREADS})
        return _private


def is_private(cluster: Cluster) -> bool:
    return cluster is _private


def find_workers(cluster: Cluster, options: Mapping[str, Any]) -> Workers:
    """Returns the workers that are kept for a function's options, or else new ones."""
    key = cluster, repr(sorted(options.items()))
    with _lock:
        cluster._session.before_close.add(_forget_all)
        workers = _kept[key] = _kept.pop(key) if key in _kept else Workers(cluster, options)
        workers.last_used = time.monotonic()
        if len(_kept) > _MAX_KEPT:
            del _kept[next(iter(_kept))]
        return workers


def abandon(workers: Workers) -> None:
    """Keeps later calls, and the script's exit, from waiting for these workers. The calls that have them go on."""
    workers.pool.awaits_exit = False
    _forget(workers)


def _forget_once_idle(timers: Timers, reference: weakref.ref[Workers]) -> None:
    if workers := reference():
        if (due := workers.last_used + _IDLE_TIMEOUT) > time.monotonic():
            timers.at(due, lambda: _forget_once_idle(timers, reference))
        else:
            _forget(workers)


def _forget(workers: Workers) -> None:
    with _lock:
        for key in [key for key, kept in _kept.items() if kept is workers]:
            del _kept[key]


def _forget_all() -> None:
    with _lock:
        _kept.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()  # Another thread of the parent may have held it.
    _forget_all()  # A pool does not survive a fork.


os.register_at_fork(after_in_child=_after_fork)
