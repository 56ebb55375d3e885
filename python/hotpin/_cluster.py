"""A connection to a cluster, and the functions that make one."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import math
import os
import time
import warnings
from typing import (
    TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, Optional, Sequence, TypeVar, Union, overload,
)

from . import _jobs
from ._core import payloads
from ._core.options import Duration, duration, seconds, share
from ._core.request import Body
from ._dag import dag
from ._errors import FunctionNotFound, Invalid, RemoteError, as_plain_remote_error
from ._function import Function, Method, function
from ._jobs import Job, JobCounts, JobDetail, JobsChanged, State, check_settings, encode_job, id_of, merge_keywords
from ._method import no_method
from ._session.current import current_session, make_current, open_session
from ._session.session import Session, in_worker, require_client
from ._store import Ref, Store, put_object

if TYPE_CHECKING:
    from ._deploy.deployer import Deployer

R = TypeVar("R")

_MAX_WAIT = 60  # Seconds that one request for a job's result may wait.


class Cluster:
    """A connection to a cluster, safe from any thread. `connect` and `local` make one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        #: The key-value store.
        self.kv = Store(session)
        session.after_close.callback(lambda: _clusters.pop(session, None))

    @overload
    def function(self, target: type, /, **options: Any) -> Function[Any]: ...
    @overload
    def function(self, target: Callable[..., R], /, **options: Any) -> Function[R]: ...
    @overload
    def function(self, /, **options: Any) -> Callable[[Callable[..., Any]], Function[Any]]: ...

    def function(self, target: Any = None, /, **options: Any) -> Any:
        """Marks a function or a class as `hotpin.function` does, and deploys it."""
        return self._declare(function, options, target)

    def dag(self, body: Optional[Callable[..., Any]] = None, /, **options: Any) -> Any:
        """Marks a DAG as `hotpin.dag` does, and deploys it."""
        return self._declare(dag, options, body)

    def deploy(self, *functions: Function[Any], canary: Union[float, str, None] = None) -> None:
        """Makes a new version of each function and DAG, and returns when all are ready. If one fails, none changes.

        A DAG's functions go with it, unless they were deployed through this connection.

        canary: the share of the calls, such as "10%" or 0.1, that each new version takes until `promote`.
        """
        if not all(isinstance(f, Function) for f in functions):
            raise Invalid(
                "deploy takes what @hotpin.function or @hotpin.dag has marked; for a plain f, use cluster.function(f)"
            )
        self._deployer.deploy(functions, None if canary is None else share("canary", canary))

    def promote(self, name: str) -> None:
        """Gives a function's canary all the calls."""
        self._deployer.promote(name)

    def versions(self, name: str) -> list[dict[str, Any]]:
        """Returns the versions of a function that are kept, newest first. Each has its number under "version"."""
        return self._deployer.versions(name)

    def rollback(self, name: str, *, to: Optional[int] = None) -> None:
        """Deploys an earlier version again, under a new number. By default it is the one that the present replaced.

        If the function has a canary, and no earlier version is named, this only withdraws the canary.
        """
        self._deployer.rollback(name, to)

    def delete(self, name: str) -> int:
        """Removes a function, and returns how many waiting jobs that cancels. Calls that have started run on."""
        jobs = self._session.ask_for("jobs_changed", Body("delete_function", name=name), missing=FunctionNotFound)
        if not in_worker():
            self._deployer.forget(name)
        return int(jobs.get("changed", 0))

    def lookup(self, name: str) -> Function[Any]:
        """Returns a function or a DAG that is deployed, in any language, or with "FUNCTION/METHOD" a method."""
        name, _, method = name.partition("/")
        spec = self._session.ask_for("function", Body("lookup", name=name), missing=FunctionNotFound)
        found: Function[Any] = Function(name)
        found._session = self._session
        if "program" in spec or "dag" in spec:
            found._accept = payloads.AS_JSON if "program" in spec else payloads.AS_EITHER
        found._methods = methods = [each["name"] for each in spec.get("options", {}).get("methods", ())]
        if method and method not in methods:
            raise no_method(name, method, methods)
        return Method(found, method) if method else found

    def put(self, value: object, *, ttl: Optional[Duration] = None) -> Ref:
        """Stores a value that many calls will take, for at most ttl, or 24 hours."""
        return put_object(self._session, value, ttl)

    def enqueue(
        self, target: Union[str, Function[Any]], /, *args: Any,
        key: Optional[str] = None, delay: Optional[Duration] = None, result_ttl: Optional[Duration] = None,
        kwargs: Optional[Mapping[str, Any]] = None, **keywords: Any,
    ) -> str:
        """Stores a job, which runs whether or not anybody waits, and returns its id.

        The function gets the other arguments, and the job takes the settings of `f.options(...)`.

        key: jobs of one function with the same key are one job.
        delay: how long the job waits before it may run.
        result_ttl: how long it is kept once it has ended. The default is 24 hours, or 7 days if it fails.
        kwargs: more keyword arguments for the function, such as its own `key`, `delay`, `result_ttl` or `kwargs`.
        """
        function: Function[Any] = target if isinstance(target, Function) else Function(_target_of(target))
        keywords = merge_keywords(keywords, kwargs)
        settings = {"key": key, "delay": delay, "result_ttl": result_ttl, "kwargs": kwargs}
        check_settings(function, [name for name, value in settings.items() if value is not None], args, keywords)
        if key:  # The cluster compares the arguments with those of the key's job, and their order must not matter.
            keywords = dict(sorted(keywords.items()))
        body = Body(
            "submit", function=function.name, accept=payloads.AS_JSON_IF_POSSIBLE, **function._job_settings(),
            delay=duration("delay", delay), result_ttl=duration("result_ttl", result_ttl),
            key=key or os.urandom(16).hex(),  # With a key, resending the request makes no second job.
        )
        values = encode_job(function, args, keywords, self._session.link.max_payload)
        self._session.check_size("the job", values)
        job = self._session.ask_for("durable_call", body, values, FunctionNotFound)
        if job.get("cancelled"):  # The message has no job id, so that Python shows it only once in a loop.
            warnings.warn(
                f"a key stands for a cancelled job of {function.name}, so nothing will run for it; "
                "pass the id to retry_jobs(ids=...), or use another key", stacklevel=2,
            )
        return str(job["id"])

    def result(self, id: Union[str, Job], timeout: Optional[Duration] = None) -> Any:
        """Waits for a job, and returns its result or raises its error.

        If the job has not ended within the timeout, this raises `concurrent.futures.TimeoutError`, and the job goes on.
        With a timeout of 0 it only looks.
        """
        id = id_of(id)
        if isinstance(timeout, (int, float)):
            timeout = None if timeout == math.inf else max(timeout, 0)  # A caller's deadline may have just passed.
        deadline = math.inf if timeout is None else time.monotonic() + seconds("timeout", timeout)
        while True:
            wait = min(max(deadline - time.monotonic(), 0), _MAX_WAIT)
            try:
                ask = Body("get_result", id=id, wait=duration("timeout", wait), prefer_pickle=True)
                if values := self._session.ask(ask).result:
                    return _jobs.decode_outcome(self._session, id, values)
            except RemoteError as error:
                if isinstance(error, concurrent.futures.TimeoutError):  # The caller would think that the job goes on.
                    raise (plain := as_plain_remote_error(error)) from plain.__cause__
                raise
            if time.monotonic() >= deadline:
                raise concurrent.futures.TimeoutError(f"the job {id} has not ended; wait for it again, or cancel it")

    def cancel(self, id: Union[str, Job]) -> None:
        """Withdraws a job, unless it has ended."""
        self._session.ask(Body("cancel_submitted", id=id_of(id)))

    def jobs(
        self, function: Union[str, Function[Any], None] = None, *,
        state: Optional[State] = None, since: Optional[Duration] = None,
    ) -> Iterator[Job]:
        """Yields one function's jobs, or all jobs, newest first. They are fetched a page at a time, as they are read.

        state: only those that are "waiting", "running", "succeeded", "failed" or "cancelled".
        since: only those that were submitted, were retried or ended within this time.
        """
        return _jobs.find(self._session, "" if function is None else _name_of(function), state, since)

    def job(self, id: Union[str, Job]) -> JobDetail:
        """Returns a job with its arguments, its whole error and its traceback."""
        return _jobs.get(self._session, id_of(id))

    @overload
    def count_jobs(self) -> dict[str, JobCounts]: ...
    @overload
    def count_jobs(self, function: Union[str, Function[Any]]) -> JobCounts: ...

    def count_jobs(self, function: Union[str, Function[Any], None] = None) -> Union[JobCounts, dict[str, JobCounts]]:
        """Returns how many of a function's jobs are in each state. With no function, it returns them all, by name."""
        if function is None:
            return _jobs.count(self._session, "")
        name = _name_of(function)
        return _jobs.count(self._session, name).get(name, JobCounts())

    def retry_jobs(
        self, function: Union[str, Function[Any], Job, None] = None, *, ids: Optional[Iterable[Union[str, Job]]] = None
    ) -> JobsChanged:
        """Runs a function's failed jobs again, under the same ids and with all their retries.

        function: the function, or one `Job` to run again.
        ids: chosen jobs instead, which must have failed or been cancelled. Each 256 are retried all or none.
        """
        if isinstance(function, Job) and ids is None:
            return _jobs.retry(self._session, [function.id])
        if isinstance(function, (str, Function)) and ids is None:
            return _jobs.retry_failed(self._session, _name_of(function))
        if function is None and ids is not None:
            return _jobs.retry(self._session, map(id_of, [ids] if isinstance(ids, (str, Job)) else ids))
        raise Invalid("retry_jobs takes either a function or ids, as in retry_jobs('resize') or retry_jobs(ids=[id])")

    def purge_jobs(self, function: Union[str, Function[Any]]) -> JobsChanged:
        """Cancels all the waiting jobs of a function at once. One that is running may finish its present attempt."""
        return _jobs.purge(self._session, _name_of(function))

    def set_secret(self, name: str, value: str) -> None:
        """Stores a secret, and returns once no replica takes calls with its old value."""
        if not isinstance(value, str) or value != value.encode(errors="replace").decode():
            raise Invalid(f"the value of {name} must be a str that UTF-8 can hold; encode binary data with base64")
        self._session.ask(Body("set_secret", name=name, value=value))

    def delete_secret(self, name: str) -> None:
        """Removes a secret that no function lists."""
        self._session.ask(Body("delete_secret", name=name))

    def secrets(self) -> list[dict[str, Any]]:
        """Returns the name of each secret, when it was set and the functions that list it, but no value."""
        return list(self._session.ask_for("secrets", Body("list_secrets")).get("secrets", ()))

    def status(self) -> dict[str, Any]:
        """Returns what `hotpin status --json` prints."""
        return self._session.ask_for("status", Body("get_status"))

    def logs(self, name: str) -> list[str]:
        """Returns the lines that a function has printed lately, oldest first, as `hotpin logs` does."""
        page = self._session.ask_for("logs", Body("get_logs", function=name), missing=FunctionNotFound)
        return [line.get("text", "") for line in page.get("lines", ())]

    def close(self) -> None:
        """Cancels the calls under way, and frees what `put` stored. Futures that are done stay readable."""
        self.__exit__(None)

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, raised: Optional[type[BaseException]], *_: object) -> None:
        self._session.close(results_wanted=raised is None or issubclass(raised, Exception))

    def __repr__(self) -> str:
        return f"<hotpin.Cluster {self._session.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return current, ()

    def _declare(self, mark: Callable[..., Any], options: dict[str, Any], target: Any) -> Any:
        if target is None:
            return functools.partial(self._declare, mark, options)
        declared = mark(target, **options)
        declared._importable = False
        self._deployer.names.choose(declared)
        self.deploy(declared)
        return declared

    @functools.cached_property
    def _deployer(self) -> Deployer:
        require_client("deploy")
        from ._deploy.deployer import Deployer

        deployer = Deployer(self._session)
        self._session.after_close.callback(deployer.close)
        return deployer


_clusters: dict[Session, Cluster] = {}  # The public object of each open session.


def _cluster_of(session: Session) -> Cluster:
    return _clusters.get(session) or _clusters.setdefault(session, Cluster(session))


def _name_of(function: Union[str, Function[Any]]) -> str:
    """Returns the name of a function whose jobs are meant."""
    name, _, method = _target_of(function).partition("/")
    if method:
        raise Invalid(f"the jobs of all the methods of {name} are in one queue; pass {name}, and not {name}/{method}")
    return name


def _target_of(function: Union[str, Function[Any]]) -> str:
    name = function.name if isinstance(function, Function) else function
    if not isinstance(name, str) or not name:
        raise Invalid(f"{function!r} is neither a deployed function nor the name of one; pass one of those")
    return name


def connect(address: Union[str, Sequence[str], None] = None, *, token: Optional[str] = None) -> Cluster:
    """Connects to a scheduler, or to the first of several that answers.

    The defaults are HOTPIN_ADDRESS and HOTPIN_TOKEN, and then the cluster that `hotpin up` started.
    """
    if in_worker() and address is None:
        return current()
    require_client("connect to an address")
    return _cluster_of(make_current(open_session(address, token)))


def current() -> Cluster:
    """Returns a function's own cluster; elsewhere the newest that is open, or else what `connect()` finds."""
    return _cluster_of(current_session())


current.__module__ = "hotpin"  # Stored pickles name it.


def local(**settings: object) -> Cluster:
    """Starts a private cluster, which ends with its connection or this process, and keeps nothing.

    The settings are the flags of `hotpin up`, as in `local(executors=2)`.
    """
    cluster = start_private(settings)
    make_current(cluster._session)
    return cluster


def start_private(settings: Mapping[str, object]) -> Cluster:
    """Starts a private cluster as `local` does, but does not make it the current one."""
    require_client("start a cluster")
    from ._client.private import private_cluster

    with contextlib.ExitStack() as stack:
        cluster = _cluster_of(open_session(home=stack.enter_context(private_cluster(settings))))
        cluster._deployer.shares_process_state = True
        # The cluster stops before the deployer closes, so that the last lines that its replicas print are shown.
        cluster._session.after_close.push(stack.pop_all())
    return cluster
