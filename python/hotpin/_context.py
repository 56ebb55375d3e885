"""What a function can know of the call that it is serving."""

from __future__ import annotations

from time import perf_counter_ns

from ._worker import calls


class Context:
    """The call that a function is serving, or with batching the calls."""

    def __init__(self, served: list[calls.Call]) -> None:
        self._calls = served

    @property
    def attempt(self) -> int:
        """How many earlier attempts may have started."""
        return max((call.attempt for call in self._calls), default=0)

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the result any more."""
        return bool(self._calls) and all(call.cancelled for call in self._calls)

    @property
    def time_left(self) -> float | None:
        """The seconds until the caller's timeout, or None if it set none."""
        deadlines = [call.deadline or 0 for call in self._calls]
        return max(0, max(deadlines) - perf_counter_ns()) / 1e9 if deadlines and all(deadlines) else None

    def __repr__(self) -> str:
        return f"<hotpin.Context attempt={self.attempt} cancelled={self.cancelled} time_left={self.time_left}>"


def context() -> Context:
    """Returns the context of the running call. Outside one, it is never cancelled and has no timeout."""
    return Context(calls.served())
