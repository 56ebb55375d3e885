"""Deploy and call functions on a hotpin cluster.

    with hotpin.local() as cluster:
        @cluster.function(min_replicas=2)
        def square(x: int) -> int:
            return x * x

        square(3)                   # 9, from a replica
        list(square.map(range(4)))  # [0, 1, 4, 9]

Everything but `connect`, `local`, deploying and managing jobs works inside a function too, with nothing installed.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._cluster import Cluster as Cluster, connect as connect, current as current, local as local
    from ._context import Context as Context, context as context
    from ._dag import dag as dag
    from ._errors import (
        Cancelled as Cancelled, Conflict as Conflict, Crashed as Crashed, Error as Error,
        FunctionNotFound as FunctionNotFound, Invalid as Invalid, KeyNotFound as KeyNotFound, LoadFailed as LoadFailed,
        Lost as Lost, NoCapacity as NoCapacity, NotFound as NotFound, QueueFull as QueueFull, Reject as Reject,
        RemoteError as RemoteError, TimedOut as TimedOut, TooLarge as TooLarge, Unauthorized as Unauthorized,
        Unavailable as Unavailable,
    )
    from ._executor import Executor as Executor
    from ._function import Function as Function, function as function
    from ._future import Future as Future
    from ._jobs import Job as Job, JobCounts as JobCounts, JobDetail as JobDetail, JobsChanged as JobsChanged
    from ._method import method as method
    from ._store import Ref as Ref, Store as Store
    from ._stream import Stream as Stream
else:
    # Each worker imports this package, so each module is imported only when one of its names is first used.
    _MODULES = {name: module for module, names in {
        "_cluster": "Cluster connect current local",
        "_context": "Context context",
        "_dag": "dag",
        "_errors": "Cancelled Conflict Crashed Error FunctionNotFound Invalid KeyNotFound LoadFailed Lost NoCapacity "
                   "NotFound QueueFull Reject RemoteError TimedOut TooLarge Unauthorized Unavailable",
        "_executor": "Executor",
        "_function": "Function function",
        "_future": "Future",
        "_jobs": "Job JobCounts JobDetail JobsChanged",
        "_method": "method",
        "_store": "Ref Store",
        "_stream": "Stream",
    }.items() for name in names.split()}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        from importlib import import_module

        from ._core import shadowing

        if name not in _MODULES:
            raise AttributeError(f"module 'hotpin' has no attribute {name!r}")
        shadowing.protect()  # A file beside the script, such as email.py, may be named like a module that we need.
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__
