"""The built function, and the worker's reports to its executor: ready, failed to load, healthy or unhealthy."""

from __future__ import annotations

import os

from .._core import payloads
from .._core.targets import build
from . import calls, methods, replies, wire
from .load import gpu_framework

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

HEALTH_INTERVAL = 2


class Replica:
    """The function, built and ready to be called, and its hooks."""

    def __init__(self, target: object, settings: dict[str, Any]) -> None:
        try:
            self.function = build(settings["symbol"], target, settings.get("init"))
        except BaseException as error:
            report_load_failure(error)
        self.concurrency: int = settings["concurrency"]
        sizes = methods.batch_sizes(settings)
        #: What each method's number stands for, and whether that takes batches.
        self.methods = [getattr(self.function, name) if name else self.function for name in sizes]
        self.batching = [size > 0 for size in sizes.values()]
        # Hooks are looked for on the class, since an instance's __getattr__ might claim to have anything.
        self.check_health, self.shutdown = (self._hook(name) for name in ("check_health", "shutdown"))

    def _hook(self, name: str) -> Callable[[], Any] | None:
        return getattr(self.function, name) if hasattr(type(self.function), name) else None

    def report_ready(self, takes_series: bool = False) -> None:
        calls.listen()
        flags = (wire.CHECKS_HEALTH if self.check_health else 0) | (wire.SHUTS_DOWN if self.shutdown else 0)
        flags |= wire.TAKES_SERIES if takes_series else 0
        flags |= 0 if callable(self.function) else wire.HAS_ONLY_METHODS
        framework = next(filter(None, map(gpu_framework, self.methods)), None)
        values = [(payloads.JSON, payloads.to_json({"framework": framework}))] if framework else []
        wire.send(wire.frame(wire.READY, values=values, flags=flags))


def report_load_failure(error: BaseException) -> NoReturn:
    wire.send(wire.frame(wire.RAISED, values=replies.describe(error)))
    os._exit(1)


def report_health(outcome: object) -> bool:
    """Passes on what a health check returned or raised, and returns whether it passed."""
    is_false = str(outcome) == "False"  # NumPy has a False of its own.
    fault = RuntimeError("check_health returned False") if is_false else outcome
    wire.send(wire.frame(wire.HEALTH, values=replies.describe(fault) if isinstance(fault, BaseException) else ()))
    return not isinstance(fault, BaseException)
