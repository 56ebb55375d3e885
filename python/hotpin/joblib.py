"""A backend for joblib, and so for scikit-learn's n_jobs. Importing this module registers it.

    import hotpin.joblib

    with joblib.parallel_backend("hotpin"):
        search.fit(X, y)

joblib calls `apply_async` up to version 1.4, and `submit` from 1.5. Up to 1.2 it waits in a job's `get`. From 1.3 it
takes each outcome in the job's callback, through `retrieve_result_callback`.
"""

from __future__ import annotations

import concurrent.futures
import copy
import multiprocessing
import os
from typing import TYPE_CHECKING, Any, Callable, Optional

import joblib
from joblib.parallel import (
    AutoBatchingMixin, FallbackToBackend, ParallelBackendBase, SequentialBackend, ThreadingBackend,
)

from ._core import shadowing

shadowing.protect()  # A file beside the script, such as email.py, may be named like a module that we need.

from ._cluster import Cluster  # noqa: E402
from ._session.session import in_worker  # noqa: E402

if TYPE_CHECKING:
    from ._pool.parallel import Callback, ParallelCall

__all__ = ["Backend"]


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's tasks on `cluster`, or else the current one, or else a private one if none is running.

    The options are a function's. `parallel_backend` and `parallel_config` pass their other keywords here.
    """

    default_n_jobs = -1
    supports_inner_max_num_threads = supports_retrieve_callback = supports_return_generator = supports_timeout = True

    def __init__(
        self, nesting_level: Optional[int] = None, inner_max_num_threads: Optional[int] = None, *,
        cluster: Optional[Cluster] = None, **options: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self.parallel: Any = None
        self._cluster, self._options = cluster, options
        self._n_jobs = 0
        self._call: Optional[ParallelCall] = None

    def effective_n_jobs(self, n_jobs: Optional[int]) -> int:
        """Counts a negative number back from the cluster's CPUs, so that -1 is all of them."""
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0; use a number of workers, or -1 for one on each CPU of the cluster")
        n_jobs = n_jobs or self.default_n_jobs
        if n_jobs > 0:
            return n_jobs
        return max(self._count_room() + 1 + n_jobs, 1)

    def configure(self, n_jobs: Optional[int] = 1, parallel: Any = None, **_: object) -> int:
        if in_worker():  # A function cannot deploy, and joblib's own workers use threads for a nested call too.
            raise FallbackToBackend(ThreadingBackend(nesting_level=self.nesting_level))
        if parallel is not self.parallel:
            # All the Parallel objects in a `with parallel_backend` block get one backend, but their calls may overlap,
            # and joblib does not say which of them is aborting. So each is given a copy.
            own = copy.copy(self)
            own.parallel = parallel
            raise FallbackToBackend(own)
        self._n_jobs = self.effective_n_jobs(n_jobs)
        if self._n_jobs == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        return self._n_jobs

    def start_call(self) -> None:
        from ._pool import warm
        from ._pool.parallel import ParallelCall

        cluster, threads = self._find_cluster(), self.inner_max_num_threads
        options: dict[str, Any] = {"max_replicas": self._n_jobs, **self._options}
        if warm.is_private(cluster):  # Nobody else uses it, so it takes the machine as joblib's own workers would.
            options.setdefault("min_replicas", options["max_replicas"])
            if not threads and "cpus" not in options:
                threads = os.environ.get("OMP_NUM_THREADS") or joblib.cpu_count() // self._n_jobs
        if threads:  # The executor sizes the other libraries' thread pools from this variable.
            options["env"] = {"OMP_NUM_THREADS": str(threads), **options.get("env", {})}
        self._call = ParallelCall(cluster, options)

    def submit(self, func: Callable[[], object], callback: Callback = None) -> _Job:
        call = self._call  # Another thread may be ending it.
        return _Job(call.submit(func, callback) if call else concurrent.futures.Future())

    apply_async = submit

    def retrieve_result_callback(self, out: concurrent.futures.Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.stop_call()

    def stop_call(self) -> None:
        call, self._call = self._call, None
        if call:
            call.close()

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _count_room(self) -> int:
        """Returns how many workers the CPUs can keep busy."""
        if in_worker():
            return int(joblib.cpu_count())
        cpus = sum(each.get("resources", {}).get("cpus", 0) for each in self._find_cluster().status()["members"])
        # With one job, joblib would run the tasks here, and a cluster that has no nodes yet would never get any.
        return max(int(cpus // (self._options.get("cpus") or 1)), 2)

    def _find_cluster(self) -> Cluster:
        from ._pool import warm

        return self._cluster or warm.find_cluster()


class _Job:
    """A batch that has been submitted, in the form that joblib 1.2 waits for."""

    def __init__(self, future: concurrent.futures.Future[Any]) -> None:
        self._future = future

    def get(self, timeout: Optional[float] = None) -> Any:
        try:
            self._future.exception(timeout)  # Unlike result, it does not confuse a task's own TimeoutError with ours.
        except concurrent.futures.TimeoutError:
            raise multiprocessing.TimeoutError(f"a task did not end within {timeout} s") from None
        return self._future.result()


joblib.register_parallel_backend("hotpin", Backend)
