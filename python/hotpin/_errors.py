"""The errors, one class for each code of proto/hotpin/v1/error.proto."""

from __future__ import annotations

import base64
import contextlib
import pickle
from types import MemberDescriptorType
from typing import Any, Optional


class Error(Exception):
    """Any failure that hotpin reports."""

    #: The step that failed, if the call was of a DAG.
    step: Optional[str] = None


class Invalid(Error, ValueError):
    """An argument or an option cannot be used."""


class Unauthorized(Error):
    """The token is missing or wrong."""


class NotFound(Error, LookupError):
    """Nothing has that name or id."""


class FunctionNotFound(NotFound):
    """No function has that name."""


class KeyNotFound(NotFound, KeyError):
    """Nothing is stored under that key."""

    __str__ = Error.__str__  # A KeyError would quote its message.


class TooLarge(Error):
    """A payload is over the cluster's limit, or there is no memory for it."""


class QueueFull(Error):
    """The call was refused without running, so a retry is safe."""


class Crashed(Error):
    """The worker or its executor died during each attempt."""


class NoCapacity(Error):
    """No thread can hold the function."""


class TimedOut(Error):
    """The call ran past the function's timeout, or its own."""


class LoadFailed(Error):
    """The function's code did not load."""


class Unavailable(Error):
    """The cluster, or a member that the request needs, cannot be reached."""


class Cancelled(Error):
    """The call was withdrawn."""


class Conflict(Error):
    """The request contradicts what is stored."""


class Lost(Error):
    """An argument refers to a value that is gone."""


class Reject(Error):
    """A function raises this to refuse a call. Any caller is shown its text, and it is no fault of the function."""


class RemoteError(Error):
    """The function raised an exception. If that can be rebuilt here, this is an instance of its class too."""

    remote_type: str
    remote_message: str
    remote_traceback: str
    #: The exception as it was raised, if it could be rebuilt.
    original: Optional[BaseException] = None
    _report: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return from_report, (self._report,)


class RemoteTraceback(Exception):
    """The cause of a remote error. It makes Python print where the function raised."""


_CLASSES: dict[str, type[Error]] = {
    "INVALID": Invalid, "UNAUTHORIZED": Unauthorized, "NOT_FOUND": NotFound, "TOO_LARGE": TooLarge,
    "QUEUE_FULL": QueueFull, "RAISED": RemoteError, "CRASHED": Crashed, "NO_CAPACITY": NoCapacity,
    "TIMED_OUT": TimedOut, "LOAD_FAILED": LoadFailed, "UNAVAILABLE": Unavailable, "CANCELLED": Cancelled,
    "CONFLICT": Conflict, "LOST": Lost, "REJECTED": Reject,
}

for _class in (Error, RemoteTraceback, FunctionNotFound, KeyNotFound, *_CLASSES.values()):
    _class.__module__ = __name__ if _class is RemoteTraceback else "hotpin"


def from_report(report: dict[str, Any], missing: type[NotFound] = NotFound) -> Error:
    """Returns the exception for the JSON form of a hotpin.v1.Error. NOT_FOUND becomes the class missing."""
    kind = _CLASSES.get(report["code"].removeprefix("ERROR_CODE_"), Error)
    error: Error
    if kind is RemoteError or (kind is Invalid and "exception" in report):  # The arguments did not fit: a TypeError.
        error = _remote(report)
    elif kind is Reject:
        error = _refusal(report)
    else:
        error = (missing if kind is NotFound else kind)(report["message"])
    if "step" in report:
        error.step = report["step"]
    if traceback := report.get("exception", {}).get("traceback"):
        error.__cause__ = RemoteTraceback("\n" + traceback.rstrip())
    return error


def as_plain_remote_error(error: RemoteError) -> Error:
    """Returns the same failure, as an error that is not an instance of the original's class."""
    plain: Any = from_report(error._report | {"exception": error._report["exception"] | {"pickle": ""}})
    plain.original = error.original
    return plain  # type: ignore[no-any-return]


def _refusal(report: dict[str, Any]) -> Reject:
    """Returns the Reject as it was raised, which may be of a subclass, or else one with the same text."""
    with contextlib.suppress(Exception):
        if isinstance(original := pickle.loads(base64.b64decode(report["exception"]["pickle"])), Reject):
            return original
    return Reject(report["message"])


def _remote(report: dict[str, Any]) -> RemoteError:
    exception = report.get("exception", {})
    error = RemoteError(report["message"])
    with contextlib.suppress(Exception):  # Its class may be unknown here, or refuse to be built or subclassed.
        original = pickle.loads(base64.b64decode(exception["pickle"]))
        if isinstance(original, Error):  # The function's own call failed. Ours did not fail in that way.
            original = getattr(original, "original", None)
        if isinstance(original, Exception) and not isinstance(original, (StopIteration, StopAsyncIteration)):
            error.original = original  # This is kept even if the next line cannot subclass the original's class.
            error = _as_instance_of_both(original, report["message"])
        elif isinstance(original, BaseException):  # Raising one of these would end the caller's loop or its process.
            error.original = original
    error._report = report
    error.remote_type, error.remote_message, error.remote_traceback = (
        exception.get(part, "") for part in ("type", "message", "traceback")
    )
    return error


def _as_instance_of_both(original: Exception, message: str) -> RemoteError:
    """Returns a copy of an exception, whose class derives from both the original's class and RemoteError."""
    kind = type(original)
    members = {"__str__": lambda _: message, "__reduce__": RemoteError.__reduce__, "__module__": "hotpin"}
    bases = (RemoteError,) if kind is Exception else (kind, RemoteError)
    both: Any = type(f"RemoteError[{kind.__name__}]", bases, members)
    error: RemoteError = both.__new__(both, *original.args)
    error.args = original.args
    vars(error).update(vars(original), original=original)
    for name in dir(kind):  # Such as an OSError's errno, which is not in its __dict__.
        if isinstance(getattr(kind, name, None), MemberDescriptorType):
            with contextlib.suppress(AttributeError):
                setattr(error, name, getattr(original, name))
    return error
