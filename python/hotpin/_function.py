"""A deployed function, and the ways of calling it."""

from __future__ import annotations

import concurrent.futures
import copy
import functools
import sys
import time
from contextvars import ContextVar
from typing import (
    TYPE_CHECKING, Any, Callable, Generic, Iterable, Iterator, Mapping, Optional, Sequence, TypeVar, overload,
)

from ._core import payloads, plain_data, targets
from ._core.options import Duration, check_names, duration, seconds
from ._core.request import TIMED_OUT, Body, Request
from ._errors import FunctionNotFound, Invalid, TooLarge, from_report
from ._future import Future, decode_result
from ._map import Map
from ._map_sender import Sender, call_fields
from ._method import no_method
from ._session.current import current_session
from ._session.session import Session
from ._store import Ref, pickled_refs, refuse_nested
from ._stream import Stream

if TYPE_CHECKING:
    from ._core.payloads import Value

R = TypeVar("R")

#: While a DAG's body runs, this function is called in place of each Function that the body calls.
interceptor: ContextVar[Optional[Callable[[Function[Any], Sequence[Any], Mapping[str, Any]], Any]]]
interceptor = ContextVar("interceptor", default=None)


class Function(Generic[R]):
    """A function or a DAG in a cluster. Calling it runs it there, and waits.

    An argument that is a `Future` or a `Ref` reaches the function as its value. Each method that a class has marked
    is an attribute, and a Function too.
    """

    def __init__(
        self, name: str, target: Optional[Callable[..., R]] = None, options: Optional[Mapping[str, Any]] = None
    ) -> None:
        if target is not None:
            functools.update_wrapper(self, target, updated=())
        self.name, self._target, self._options = name, target, options or {}
        self._session: Optional[Session] = None  # If it is None, each call uses the current session.
        self._accept = payloads.AS_PICKLE  # The encodings in which the function can read its arguments.
        self._importable = True  # It is false if importing the function's module would deploy it again.
        self._name_is_inferred = False  # It is true if the name comes from the code, and not from name=.
        self._timeout: Optional[float] = None
        self._routing: dict[str, Optional[str]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        if intercept := interceptor.get():
            return intercept(self, args, kwargs)  # type: ignore[no-any-return]
        if targets.loading and self._deployed.name == targets.loading:
            raise Invalid(f"{self.name} would wait for itself, since its own file calls it; {self._explain_call()}")
        session = self._find_session()
        request = self._request(session, self._body(), args, kwargs)
        if self._routing:
            session.link.start(request)
        else:
            session.leases(self.name).call(request)
        try:
            return self._result(session, request)
        except FunctionNotFound as error:
            if not isinstance(self._target, type):
                raise
            raise FunctionNotFound(f"{error}; {self._explain_call()}") from None

    def submit(self, /, *args: Any, **kwargs: Any) -> Future[R]:
        """Starts a call. If the function's queue is full, it is held here until there is room."""
        future: Future[R] = Future(self._find_session(), self.name)
        if any(isinstance(argument, Future) for argument in (*args, *kwargs.values())):
            self._submit_later(future, args, kwargs)
        else:
            future._start(self._request(future._session, self._body(keep=True), args, kwargs), not self._routing)
        return future

    def map(
        self, *iterables: Iterable[Any], window: Optional[int] = None, return_exceptions: bool = False
    ) -> Iterator[R]:
        """Yields what the built-in map would, with up to `window` calls under way: by default 512, or more if quick.

        Inputs are read as results are taken, and calls pause while 128 MiB of results wait. The first error is
        raised in its turn and cancels the rest, unless `return_exceptions` has errors yielded.
        """
        if not iterables or (window is not None and window < 1):
            raise Invalid(f"map needs an iterable and a window of at least 1, as in {self.name}.map(range(10))")
        session = self._find_session()
        sender = Sender(session, Body("call", **self._body().fields, **call_fields()), self._deadline)
        encode = functools.partial(self._encode, session)
        return Map(sender, encode, self._accept, window, return_exceptions).run(iterables)

    def stream(self, /, *args: Any, **kwargs: Any) -> Stream:
        """Calls a generator, and returns its items as they come."""
        session = self._find_session()
        return Stream(session.link, self.name, self._request(session, self._body(stream=True), args, kwargs))

    def local(self, /, *args: Any, **kwargs: Any) -> R:
        """Runs the code in this process, with the arguments as they are. A class is built the first time."""
        return self._built(*args, **kwargs)

    def options(
        self, *, timeout: Optional[Duration] = None, key: Optional[str] = None, store_as: Optional[str] = None,
        traceparent: Optional[str] = None,
    ) -> Function[R]:
        """Returns the function with these settings for its calls.

        timeout: how long a call may take, in the queue too.
        key: calls with the same one go to the same replica, unless it is overloaded.
        store_as: the key of the cluster's store under which the result is also put.
        traceparent: the W3C trace context that their spans continue.
        """
        changed = copy.copy(self)
        changed._timeout = self._timeout if timeout is None else seconds("timeout", timeout)
        given = {"key": key, "store_as": store_as, "traceparent": traceparent}
        changed._routing = self._routing | {name: str(text) for name, text in given.items() if text is not None}
        return changed

    def __repr__(self) -> str:
        return f"<hotpin.Function {self.name}>"

    def __getattr__(self, name: str) -> Any:
        """Returns a method. A marked class also still has its constants."""
        target = vars(self).get("_target")
        methods = [] if name.startswith("_") else self._methods
        if name in methods:
            return vars(self).setdefault(name, Method(self, name))
        if isinstance(target, type) and not name.startswith("__") and (not methods or hasattr(target, name)):
            return getattr(target, name)
        if methods:
            raise no_method(self.name, name, methods)
        raise AttributeError(f"a hotpin.Function has no attribute {name!r}")

    if not TYPE_CHECKING:  # A marked class can still be a base, or be tested for.
        def __mro_entries__(self, bases):
            return (self._target,)

        def __instancecheck__(self, instance):
            return isinstance(instance, self._target)

    def __copy__(self) -> Function[R]:
        copied = object.__new__(type(self))
        vars(copied).update(each for each in vars(self).items() if not isinstance(each[1], Method))
        return copied

    def __reduce__(self) -> Any:
        module, symbol = getattr(self._target, "__module__", "__main__"), getattr(self._target, "__name__", "")
        if self._importable and module != "__main__" and getattr(sys.modules.get(module), symbol, None) is self:
            return symbol
        arguments = self.name, self._target, self._options.get("init"), self._accept, self._timeout, self._routing
        return revive, arguments, {"_methods": self._methods} if self._target is None and self._methods else None

    @functools.cached_property
    def _methods(self) -> list[str]:
        """The names of its methods. A lookup sets this, since it has no code to read them from."""
        return list(targets.methods_of(self._target))

    @property
    def _deployed(self) -> Function[Any]:
        """What must be deployed for this to be called."""
        return self

    def _code(self) -> tuple[Any, int]:
        """Returns the code that a call runs, if that is here, and how many parameters come before the call's."""
        target: Any = self._target
        return (target.__call__, 1) if isinstance(target, type) else (target, 0)

    @functools.cached_property
    def _built(self) -> Callable[..., R]:
        if self._target is None:
            raise Invalid(f"{self.name} was looked up by name, so its code is not here; call it as {self.name}(...)")
        return targets.build(self.name, self._target, self._options.get("init"))

    def _explain_call(self) -> str:
        name = getattr(self._target, "__name__", self.name)
        if not isinstance(self._target, type):
            return f"use {name}.local(...) to run it here"
        return (
            f"{name} is marked, so {name}(...) calls it in the cluster and builds no instance. "
            f"Use {name}.local(...) to run it here, or mark it under another name: served = hotpin.function({name})"
        )

    def _find_session(self) -> Session:
        if interceptor.get():
            raise Invalid(f"a DAG's steps are plain calls, and run in parallel where they can; write {self.name}(...)")
        return self._session or current_session()

    def _body(self, **fields: int) -> Body:
        return _call_body(self.name, **self._routing, **fields)

    def _job_settings(self) -> dict[str, Optional[str]]:
        """Returns the fields of a hotpin.v1.Submit that `options` has set."""
        named = {"routing_key" if name == "key" else name: text for name, text in self._routing.items()}
        return named | {"timeout": duration("timeout", self._timeout)}

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Returns a call's arguments as they are to be sent."""
        return args, kwargs

    def _request(self, session: Session, body: Body, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request:
        deadline = self._deadline()
        request = Request(body, *self._encode(session, args, kwargs, deadline))
        request.deadline, request.timeout = deadline, self._timeout
        return request

    def _deadline(self) -> Optional[float]:
        return None if self._timeout is None else time.monotonic() + self._timeout

    def _encode(
        self, session: Session, args: Sequence[Any], kwargs: Mapping[str, Any], deadline: Optional[float]
    ) -> tuple[list[Value], object]:
        """Returns a call's values, and what must live as long as the call."""
        args, kwargs = self._bind(args, kwargs)
        values = encode_arguments(self.name, self._accept, session.link.max_payload, args, kwargs, deadline)
        return session.check_size("the call", values), (args, kwargs)

    def _submit_later(self, future: Future[R], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Starts a call once the futures among its arguments are done. Its timeout runs from now."""
        capture = functools.partial(_capture, self.name, self._accept, future._session.link.max_payload)
        args, kwargs = list(map(capture, args)), {keyword: capture(argument) for keyword, argument in kwargs.items()}
        deadline = self._deadline()

        def start() -> None:
            request = self._request(future._session, self._body(keep=True), args, kwargs)
            request.deadline = deadline
            future._start(request, may_lease=False)  # Asking for a lease would hold up the thread's other work.

        future._start_after([each for each in (*args, *kwargs.values()) if isinstance(each, Future)], start)
        if deadline is not None:
            future._expire_unstarted(deadline)

    def _result(self, session: Session, request: Request) -> R:
        request.wait(session.link, FunctionNotFound)
        return decode_result(self.name, request.result)  # type: ignore[no-any-return]


class Method(Function[Any]):
    """A marked method of a deployed class. It starts with the settings that `options` gave the class's Function."""

    def __init__(self, owner: Function[Any], method: str) -> None:
        super().__init__(f"{owner.name}/{method}")
        self._owner, self._method, self._timeout, self._routing = owner, method, owner._timeout, owner._routing

    def __reduce__(self) -> Any:
        return Method, (self._owner, self._method), {"_timeout": self._timeout, "_routing": self._routing}

    @property
    def _deployed(self) -> Function[Any]:
        return self._owner

    def _code(self) -> tuple[Any, int]:
        import inspect

        code = getattr(target := self._owner._target, self._method, None)
        is_unbound = isinstance(target, type) and inspect.getattr_static(target, self._method) is code
        return code, int(is_unbound)

    @functools.cached_property
    def _built(self) -> Callable[..., Any]:
        return getattr(self._owner._built, self._method)  # type: ignore[no-any-return]

    def _find_session(self) -> Session:
        return self._owner._find_session()


@functools.lru_cache(maxsize=1024)  # A link then encodes a body once, and not for each call.
def _call_body(function: str, **fields: object) -> Body:
    return Body("call", function=function, accept=payloads.AS_PICKLE, **fields)


class _Captured:
    """An argument as it was when its call was made, for a call that starts later."""

    def __init__(self, values: list[Value]) -> None:
        self.values = values


def _capture(function: str, accept: int, limit: int, argument: object) -> object:
    if isinstance(argument, (Future, Ref)):
        return argument
    return _Captured(_encode_argument(function, accept, limit, argument, None))


def encode_arguments(
    function: str, accept: int, limit: int, args: Sequence[Any], kwargs: Mapping[str, Any],
    deadline: Optional[float] = None,
) -> list[Value]:
    """Returns the values that carry a call's arguments. It waits for those that are futures, until the deadline."""
    values: list[Value] = []
    for argument in args:
        values += _encode_argument(function, accept, limit, argument, deadline)
    for keyword, argument in kwargs.items():
        values += [(payloads.KEYWORD, keyword.encode()), *_encode_argument(function, accept, limit, argument, deadline)]
    return values


def _encode_argument(
    function: str, accept: int, limit: int, argument: object, deadline: Optional[float]
) -> list[Value]:
    if type(argument) is bytes or (type(argument) in payloads.SCALARS and accept == payloads.AS_PICKLE):
        return payloads.encode(argument, accept)
    if accept == payloads.AS_PICKLE and (data := plain_data.dumps(argument)):
        return [(payloads.PICKLE, data)]
    if isinstance(argument, Future):
        if deadline is not None and concurrent.futures.wait([argument], deadline - time.monotonic()).not_done:
            raise from_report(TIMED_OUT["error"])
        return argument._as_argument(accept)
    if isinstance(argument, Ref):
        return argument._as_argument()
    if isinstance(argument, _Captured):
        return argument.values
    with pickled_refs() as refs:
        try:
            values = payloads.encode(argument, accept, limit=limit)
        except TooLarge:
            raise
        except Exception as cause:
            raise Invalid(f"a {type(argument).__name__} cannot be sent to {function}: {cause}") from cause
        if refs:  # Searching the argument is slow, and needless if no Ref was pickled.
            refuse_nested(function, argument)
    return values


def revive(
    name: str, target: Any, init: object, accept: int, timeout: Optional[float], routing: dict[str, Optional[str]]
) -> Function[Any]:
    """Unpickles a Function. Stored bundles name this function, so it must stay here and keep its arguments."""
    revived: Function[Any] = Function(name, None, {"init": init})
    revived._target, revived._accept, revived._timeout, revived._routing = target, accept, timeout, routing
    return revived


@overload
def function(target: type, /, *, name: Optional[str] = None, **options: Any) -> Function[Any]: ...
@overload
def function(target: Callable[..., R], /, *, name: Optional[str] = None, **options: Any) -> Function[R]: ...
@overload
def function(*, name: Optional[str] = None, **options: Any) -> Callable[[Callable[..., Any]], Function[Any]]: ...


def function(target: Any = None, /, *, name: Optional[str] = None, **options: Any) -> Any:
    """Marks a function or a class for `hotpin deploy` or `Cluster.deploy`, with the options that deploy has."""
    check_names(options)
    if target is None:
        return functools.partial(function, name=name, **options)
    is_inferred = not name and (not isinstance(target, Function) or target._name_is_inferred)
    if isinstance(target, Function):
        target, name, options = target._target, name or target.name, {**target._options, **options}
    if not callable(target):
        raise Invalid(f"{target!r} is not a function or a class; options are keywords, as in function(name='resize')")
    if (name := name or str(getattr(target, "__name__", "<lambda>"))) == "<lambda>":
        raise Invalid(f"{target!r} has no name of its own; give it one, as in function(f, name='resize')")
    marked: Function[Any] = Function(name, target, options)
    marked._name_is_inferred = is_inferred
    return marked
