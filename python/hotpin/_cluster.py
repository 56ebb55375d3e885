from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
from typing import TYPE_CHECKING, Any, Callable, Mapping, Optional, Sequence, TypeVar, Union, overload

from . import _session, _values
from ._arguments import encode_arguments
from ._dag import dag
from ._errors import FunctionNotFound, Invalid
from ._function import Function, function
from ._future import Future, decode_result
from ._link import Body, Link
from ._options import Duration, duration
from ._store import Ref, Store, put_object

if TYPE_CHECKING:
    from ._client.deployer import Deployer

R = TypeVar("R")


class Cluster:
    """A connection to a cluster, safe from any thread. `connect` and `local` make one."""

    def __init__(self, connect: Callable[[], Link], where: str, python: Optional[str] = None) -> None:
        self._session, self._where = _session.Session(connect), where
        self._python = python  # Its functions' default interpreter.
        self._before_close: set[Callable[[], None]] = set()
        self._after_close = contextlib.ExitStack()
        self._closing = threading.Lock()  # The first to take it closes the connection.
        #: The key-value store.
        self.kv = Store(self._session)
        if not _session.in_worker():
            atexit.register(self.__exit__, SystemExit)
            self._after_close.callback(atexit.unregister, self.__exit__)

    @overload
    def function(self, target: type, /, **options: Any) -> Function[Any]: ...
    @overload
    def function(self, target: Callable[..., R], /, **options: Any) -> Function[R]: ...
    @overload
    def function(self, /, **options: Any) -> Callable[[Callable[..., Any]], Function[Any]]: ...

    def function(self, target: Any = None, /, **options: Any) -> Any:
        """Is `hotpin.function` and then `deploy`."""
        return self._declare(function, options, target)

    def dag(self, body: Optional[Callable[..., Any]] = None, /, **options: Any) -> Any:
        """Is `hotpin.dag` and then `deploy`."""
        return self._declare(dag, options, body)

    def deploy(self, *functions: Function[Any]) -> None:
        """Makes a new version of each function and DAG, or of none, and returns when all are ready.

        A DAG's functions go with it, unless they were deployed through this connection.
        """
        if not all(isinstance(f, Function) for f in functions):
            raise Invalid(
                "deploy takes what @hotpin.function or @hotpin.dag has marked; for a plain f, use cluster.function(f)"
            )
        self._deployer.deploy(functions)

    def rollback(self, name: str) -> None:
        """Deploys the version that the present one replaced."""
        self._deployer.rollback(name)

    def delete(self, name: str) -> None:
        """Removes a function. Calls that have started run to their end."""
        self._session.ask(Body("delete_function", name=name), missing=FunctionNotFound)
        if not _session.in_worker():
            self._deployer.forget(name)

    def lookup(self, name: str) -> Function[Any]:
        """Returns a function or a DAG that is deployed, in any language."""
        spec = (self._session.ask(Body("lookup", name=name), missing=FunctionNotFound).response or {})["function"]
        found: Function[Any] = Function(name)
        found._session = self._session
        if "program" in spec or "dag" in spec:
            found._accept = _values.AS_JSON if "program" in spec else _values.AS_EITHER
        return found

    def put(self, value: object, *, ttl: Optional[Duration] = None) -> Ref:
        """Stores a value that many calls will take, for at most ttl, or 24 hours."""
        return put_object(self._session, value, ttl)

    def enqueue(
        self, target: Union[str, Function[Any]], /, *args: Any,
        key: Optional[str] = None, delay: Optional[Duration] = None, result_ttl: Optional[Duration] = None,
    ) -> str:
        """Stores a durable call, which runs whether or not anybody waits, and returns its id."""
        name = target if isinstance(target, str) else target.name
        args = tuple(argument.result() if isinstance(argument, Future) else argument for argument in args)
        for argument in args:
            if isinstance(argument, Ref):
                argument._disown()
        values = self._session.check_size("the call", encode_arguments(name, _values.AS_EITHER, args, {}))
        body = Body(
            "submit", function=name, delay=duration("delay", delay), result_ttl=duration("result_ttl", result_ttl),
            **({} if isinstance(target, str) else target._job_settings()),
            key=key or os.urandom(16).hex(),  # So that sending it to a second scheduler makes no second call.
        )
        return str((self._session.ask(body, values, FunctionNotFound).response or {})["durable_call"]["id"])

    def result(self, id: str) -> Any:
        """Waits for a durable call, and returns its result."""
        while not (values := self._session.ask(Body("get_result", id=id, wait="60s")).result):
            pass
        return decode_result("the call", values)

    def cancel(self, id: str) -> None:
        """Withdraws a durable call, unless it has ended."""
        self._session.ask(Body("cancel_submitted", id=id))

    def status(self) -> dict[str, Any]:
        """Returns what `hotpin status --json` prints."""
        return dict((self._session.ask(Body("get_status")).response or {})["status"])

    def logs(self, name: str) -> list[str]:
        """Returns the lines that a function has printed lately, oldest first, as `hotpin logs` does."""
        page = (self._session.ask(Body("get_logs", function=name), missing=FunctionNotFound).response or {})["logs"]
        return [line.get("text", "") for line in page.get("lines", ())]

    def close(self) -> None:
        """Cancels the calls under way, and frees what `put` stored. Futures that are done stay readable."""
        self.__exit__(None)

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, raised: Optional[type[BaseException]], *_: object) -> None:
        if not _session.in_worker() and self._closing.acquire(blocking=False):  # A worker's lasts as long as it does.
            if self in _session.open_clusters:
                _session.open_clusters.remove(self)
            with self._after_close:
                for action in list(self._before_close):
                    action()
                self._session.close(fetch_unread=raised is None or issubclass(raised, Exception))

    def __repr__(self) -> str:
        return f"<hotpin.Cluster {self._where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _session.current, ()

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
        self._require_client("deploy")
        from ._client.deployer import Deployer

        deployer = Deployer(self._session, self._python)
        self._after_close.callback(deployer.close)
        return deployer

    @staticmethod
    def _require_client(action: str) -> None:
        if _session.in_worker():
            raise Invalid(
                f"a function cannot {action}; use hotpin.current() inside it, and keep a script's own steps under "
                "`if __name__ == '__main__':`"
            )


def connect(address: Union[str, Sequence[str], None] = None, *, token: Optional[str] = None) -> Cluster:
    """Connects to a scheduler, or to the first of several that answers.

    The defaults are HOTPIN_ADDRESS and HOTPIN_TOKEN, and then the cluster that `hotpin up` started.
    """
    if _session.in_worker() and address is None:
        return _session.current()
    Cluster._require_client("connect to an address")
    from ._client.discover import discover

    return _session.make_current(discover(address, token).connect())


def local(**settings: object) -> Cluster:
    """Starts a private cluster, which ends with its connection or this process, and keeps nothing.

    The settings are the flags of `hotpin up`, as in `local(executors=2)`.
    """
    return _session.make_current(start_private(settings))


def start_private(settings: Mapping[str, object]) -> Cluster:
    Cluster._require_client("start a cluster")
    from ._client.discover import discover
    from ._client.private import private_cluster

    with contextlib.ExitStack() as stack:
        cluster = discover(home=stack.enter_context(private_cluster(settings))).connect()
        cluster._deployer.shares_context = True
        cluster._after_close.push(stack.pop_all())  # Its replicas end first, so the last that they print is shown.
    return cluster
