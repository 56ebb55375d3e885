"""Decodes a call's arguments, and encodes its result or its exception as a reply."""

from __future__ import annotations

import json
import os
import pickle
import sys
from time import perf_counter_ns

from .._core import payloads, room, runs, shared
from . import calls, project, wire
from .calls import Call, running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._core.payloads import Data, Value

MAX_TEXT = 16 * 1024  # The limit on an exception's message, and on its traceback.
MAX_PICKLE = 1024 * 1024  # The limit on a pickled exception.
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Unreadable(Exception):
    """A call's arguments cannot be used, so the function did not run."""


class Oversize(Exception):
    """A call's arguments or its result are over a limit, or have no room."""


class UnsendableResult(TypeError):
    """A function returned something that its caller cannot be given."""


UnsendableResult.__module__ = "builtins"  # It is then reported by its bare name, and cannot be pickled.
_REFUSALS: dict[type, int] = {Unreadable: wire.INVALID, Oversize: wire.OVERSIZE}


def arguments(values: list[Value]) -> tuple[list[Any], dict[str, Any]]:
    try:
        return payloads.decode_arguments(values)
    except Exception as error:
        raise _unreadable(error) from None


def argument(codec: int, data: bytes) -> Any:
    try:
        return pickle.loads(data) if codec == payloads.PICKLE else json.loads(data)
    except Exception as error:
        raise _unreadable(error) from None


def items_of_run(data: Data) -> list[Any]:
    try:
        return runs.decode(data)
    except Exception as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> Exception:
    if room.is_too_large(error):
        return Oversize(f"the arguments have no room, so the function did not run: {error}")
    if isinstance(error, json.JSONDecodeError):
        return Unreadable(f"one is marked as JSON but is not ({error})")
    return Unreadable(f"{type(error).__name__}: {error}")


def encode(call: Call, result: object, borrow: bool = False) -> list[Value]:
    accept, limit = call.flags & wire.ACCEPT, calls.settings["max_payload"]
    try:
        values = payloads.encode(result, accept, borrow, contended=not calls.one_at_a_time, limit=limit)
        if (size := payloads.size(values)) >= shared.MIN_SIZE:  # The executor is as quick to refuse a smaller one.
            room.require_within(limit, "a value", size)
            if shared.enabled:  # What is not yet in shared memory is about to be copied there.
                room.require(sum(len(data) for _, data in values if not isinstance(data, shared.Shared)))
        return values
    except Exception as error:
        if room.is_too_large(error):
            raise Oversize(f"the result cannot be sent: {error}") from None
        raise UnsendableResult(f"the function returned a {type(result).__name__} that " + (
            f"is not JSON ({error}); return bytes, arrays, or None, booleans, finite numbers, strings, lists and dicts"
            if accept == payloads.AS_JSON else f"cannot be pickled ({error}); return its data instead"
        )) from None


def prefers_json(call: Call) -> bool:
    return call.flags & wire.ACCEPT in (payloads.AS_JSON, payloads.AS_JSON_IF_POSSIBLE)


def returned(call: Call, result: object) -> list[Data]:
    try:
        return ended(call, wire.RESULT, encode(call, result))
    except (UnsendableResult, Oversize) as error:
        return raised(call, error)


def raised(call: Call, error: BaseException, is_misfit: bool = False) -> list[Data]:
    """is_misfit is true if the error says that the call's arguments do not fit the function's signature."""
    kind = wire.REJECTED if _is_reject(error) else _REFUSALS.get(type(error), wire.RAISED)
    if is_misfit:
        kind = wire.INVALID
    return ended(call, kind, describe(error, pickled=call.flags & wire.ACCEPT != payloads.AS_JSON))


def _is_reject(error: BaseException) -> bool:
    # A function that raises Reject has imported its module. To import that here would slow every replica's start.
    return isinstance(error, getattr(sys.modules.get("hotpin._errors"), "Reject", ()))


def ended(call: Call, kind: int, values: list[Value]) -> list[Data]:
    del running[call.id]
    return wire.frame(kind, call.id, values, perf_counter_ns() - call.began)


def describe(error: BaseException, pickled: bool = False) -> list[Value]:
    kind = type(error)
    try:
        message = str(error)
    except Exception:
        message = "(its message could not be turned into text)"
    try:
        trace = _format_traceback(error)
    except Exception as cause:  # Such as when the function has left no memory or descriptors.
        trace = f"(Python's traceback module could not be used: {cause!r})"
    description = {
        "type": ("" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.") + kind.__qualname__,
        "message": _clip(message) + ("" if _is_reject(error) else _hint(error)),  # Anyone may read a refusal.
        "traceback": _clip(trace.replace(project.ROOT + os.sep, "")),  # The reader has no use for this node's paths.
    }
    return [(payloads.JSON, payloads.to_json(description)), *(_pickle(error) if pickled else ())]


def _hint(error: BaseException) -> str:
    """Says why a file or a module that the function's project has is missing from the bundle."""
    try:
        from .missing_files import explain

        return f" ({hint})" if (hint := explain(error)) else ""
    except Exception:  # The function's own error matters more.
        return ""


def _pickle(error: BaseException) -> list[Value]:
    try:
        from .._pickles import dumps

        data = dumps(error)
    except Exception:
        return []
    return [(payloads.PICKLE, data)] if len(data) <= MAX_PICKLE else []


def _format_traceback(error: BaseException) -> str:
    """Formats a traceback without hotpin's own frames that lead to the user's code."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_OURS, "<frozen importlib")):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError):
        return ""  # It would only repeat the type and message.
    return "".join(traceback.format_exception(type(error), error, frames))


def _clip(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:MAX_TEXT // 2]}\n[{len(text) - MAX_TEXT} characters left out]\n{text[-MAX_TEXT // 2:]}"
