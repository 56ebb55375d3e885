"""Several calls as one call of a function, which takes a list for each parameter and returns a list."""

from __future__ import annotations

from . import replies
from .calls import Call, Interrupted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._core.payloads import Data, Value


class Batch:
    """Calls that have the same number of positional arguments, and the same keywords."""

    def __init__(self, positions: int, keywords: frozenset[str]) -> None:
        self.calls: list[Call] = []
        self.args: list[list[Any]] = [[] for _ in range(positions)]
        self.kwargs: dict[str, list[Any]] = {keyword: [] for keyword in keywords}

    def returned(self, results: Any) -> list[Data]:
        """Returns the replies. A result that is an exception fails its own call alone."""
        try:
            by_key = hasattr(results, "keys") and getattr(results, "ndim", 0) != 1  # A dict or a DataFrame.
            if by_key or isinstance(results, (str, bytes, set)) or not hasattr(results, "__len__"):
                raise TypeError(
                    "with a batch_size, a function must return a list, "
                    f"and this one returned a {type(results).__name__}"
                )
            if len(results := list(results)) != len(self.calls):
                raise ValueError(
                    f"the function returned {len(results)} results for a batch of {len(self.calls)}; "
                    "return one for each"
                )
        except Exception as error:
            return self.raised(error)
        parts: list[Data] = []
        for call, result in zip(self.calls, results):
            parts += replies.raised(call, result) if isinstance(result, Exception) else replies.returned(call, result)
        return parts

    def raised(self, error: BaseException, is_misfit: bool = False) -> list[Data]:
        return [part for call in self.calls for part in replies.raised(call, error, is_misfit)]


def group(calls: list[Call], values: list[list[Value] | None]) -> tuple[list[Batch], list[Data]]:
    """Returns the batches, and the replies to the calls that can be in none. A cancelled call may lack values."""
    batches: dict[tuple[int, frozenset[str]], Batch] = {}
    refusals: list[Data] = []
    for call, its_values in zip(calls, values):
        try:
            if call.cancelled or its_values is None:
                raise Interrupted
            if not its_values:
                raise replies.Unreadable("it has a batch_size, so each call needs an argument")
            args, kwargs = replies.arguments(its_values)
        except (Interrupted, replies.Unreadable, replies.Oversize) as error:
            refusals += replies.raised(call, error)
            continue
        shape = len(args), frozenset(kwargs)
        batch = batches.get(shape) or batches.setdefault(shape, Batch(*shape))
        batch.calls.append(call)
        for column, value in zip(batch.args, args):
            column.append(value)
        for keyword, value in kwargs.items():
            batch.kwargs[keyword].append(value)
    return list(batches.values()), refusals
