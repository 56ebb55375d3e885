"""The requests about jobs, and what they return. proto/hotpin/v1/jobs.proto describes them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import warnings
from datetime import datetime, timezone
from typing import (
    TYPE_CHECKING, Any, Collection, Iterable, Iterator, Literal, Mapping, Optional, Sequence, Union, get_args,
)

from ._core import payloads
from ._core.options import Duration, duration
from ._core.request import Body
from ._errors import Error, FunctionNotFound, Invalid, NotFound, TooLarge
from ._function import Function, encode_arguments
from ._future import Future, decode_result
from ._session.current import current_session
from ._session.session import Session
from ._store import Ref

if TYPE_CHECKING:
    from ._core.payloads import Value

State = Literal["waiting", "running", "succeeded", "failed", "cancelled"]

_PAGE_SIZE = 1000  # The most jobs that the cluster lists at once.
_MAX_RETRY_IDS = 256  # The most jobs that one request may retry.


@dataclasses.dataclass(frozen=True, repr=False)
class Job:
    """A job as it was when it was listed."""

    id: str
    function: str
    #: The method of the function that it calls, if any.
    method: Optional[str]
    state: State
    #: How many times it may have started, including a run that is under way.
    attempts: int
    #: Why it failed or was cancelled. A listing has only the first line.
    error: Optional[str]
    #: The error's code, such as "raised".
    code: Optional[str]
    submitted: Optional[datetime]
    #: When a waiting job may run.
    due: Optional[datetime]
    ended: Optional[datetime]
    #: When a job that has ended will be forgotten.
    expires: Optional[datetime]
    #: Whether its arguments are still stored, so that it can be shown with them and retried.
    arguments_kept: bool

    def __repr__(self) -> str:
        tries = f" after {self.attempts} attempts" if self.attempts > 1 and self.ended else ""
        error = f": {self.error!r}" if self.error else ""
        target = f"{self.function}/{self.method}" if self.method else self.function
        return f"<hotpin.{type(self).__name__} {self.id} of {target}, {self.state}{tries}{error}>"


@dataclasses.dataclass(frozen=True, repr=False)
class JobDetail(Job):
    """A job with its whole error, its traceback and its arguments.

    The arguments are decoded when they are first read, so one that cannot be rebuilt here hides nothing else. If any
    is large, they are also downloaded only then.
    """

    #: Where the function raised, if it did.
    traceback: Optional[str]
    _encoded: Union[list[Value], _LargeArguments] = dataclasses.field(compare=False)

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments. One that was a `Ref` is a `Ref`."""
        return tuple(self._arguments[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments."""
        return self._arguments[1]

    @functools.cached_property
    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        if not self.arguments_kept:
            raise NotFound(f"the arguments of the job {self.id} are no longer stored; check arguments_kept first")
        encoded = self._encoded.fetch() if isinstance(self._encoded, _LargeArguments) else self._encoded
        try:
            return payloads.decode_arguments(encoded, _decode_argument)
        except TooLarge:
            raise
        except Exception as cause:
            raise Error(
                f"an argument of the job {self.id} cannot be rebuilt here ({type(cause).__name__}: {cause}); "
                "make its class importable by this program"
            ) from cause


class _LargeArguments:
    """Stands for the arguments of a job, which are still in the cluster."""

    def __init__(self, id: str, session: Optional[Session] = None) -> None:
        self._id, self._session = id, session

    def __reduce__(self) -> tuple[Any, ...]:
        return _LargeArguments, (self._id,)

    def fetch(self) -> list[Value]:
        request = (self._session or current_session()).ask(Body("get_job", id=self._id))
        if not (request.response or {})["job"].get("arguments_kept"):
            raise NotFound(f"the job {self._id} has ended since it was read, and its arguments are no longer stored")
        return request.result


@dataclasses.dataclass(frozen=True)
class JobCounts:
    """How many jobs are in each state. Those that are not due yet count as waiting."""

    waiting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0


@dataclasses.dataclass(frozen=True)
class JobsChanged:
    """What a retry or a purge did."""

    #: How many jobs were retried, or cancelled.
    changed: int = 0
    #: How many failed jobs were not retried, because their arguments are no longer stored.
    skipped: int = 0
    #: How many jobs were not cancelled, because they were running. Each may finish its present attempt.
    running: int = 0


def find(session: Session, function: str, state: Optional[State], since: Optional[Duration]) -> Iterator[Job]:
    """Returns the jobs of a function, or of all functions if its name is empty. It fetches them as they are read."""
    if state is not None and state not in get_args(State):
        raise Invalid(f"state must be one of {', '.join(get_args(State))}, and is {state!r}")
    query = {"function": function, "state": state, "since": duration("since", since), "limit": _PAGE_SIZE}
    pages = session.pages("jobs", "list_jobs", query, FunctionNotFound)
    return (Job(**_fields(job)) for page in pages for job in page.get("jobs", ()))


def get(session: Session, id: str) -> JobDetail:
    request = session.ask(Body("get_job", id=id, brief=True))
    job = (request.response or {})["job"]
    encoded: Union[list[Value], _LargeArguments] = _LargeArguments(id, session)
    if not job.get("arguments_cut"):  # dataclasses.asdict copies each field, and a memoryview cannot be copied.
        encoded = [(codec, bytearray(payloads.memory_of(data))) for codec, data in request.result]
    return JobDetail(**_fields(job), traceback=job.get("traceback"), _encoded=encoded)


def decode_outcome(session: Session, id: str, values: list[Value]) -> Any:
    """Decodes a job's result. For a pickle that cannot be rebuilt here, it returns any JSON that the job has."""
    try:
        return decode_result("the job", values)
    except TooLarge:
        raise
    except Error as error:
        plain = session.ask(Body("get_result", id=id)).result
        if plain[0][0] != payloads.JSON:
            raise
        result = decode_result("the job", plain)
        warnings.warn(f"this is the JSON of a job's result, with lists in place of its arrays: {error}", stacklevel=3)
        return result


def count(session: Session, function: str) -> dict[str, JobCounts]:
    """Returns the counts of a function, or of all functions if its name is empty."""
    answer = session.ask_for("job_counts", Body("count_jobs", function=function), missing=FunctionNotFound)
    rows = answer.get("functions", ())
    return {row["function"]: JobCounts(*(row.get(state, 0) for state in get_args(State))) for row in rows}


def retry_failed(session: Session, function: str) -> JobsChanged:
    return _total(list(session.pages("jobs_changed", "retry_jobs", {"function": function}, FunctionNotFound)))


def retry(session: Session, ids: Iterable[str]) -> JobsChanged:
    ids = list(dict.fromkeys(ids))
    groups = (ids[start:start + _MAX_RETRY_IDS] for start in range(0, len(ids), _MAX_RETRY_IDS))
    return _total([session.ask_for("jobs_changed", Body("retry_jobs", ids=group)) for group in groups])


def purge(session: Session, function: str) -> JobsChanged:
    return _total([session.ask_for("jobs_changed", Body("purge_jobs", function=function), missing=FunctionNotFound)])


def merge_keywords(keywords: Mapping[str, Any], kwargs: Optional[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the function's keyword arguments: those that were written out, and those in kwargs=."""
    if kwargs is None:
        return dict(keywords)
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise Invalid(f"kwargs must be a dict of the function's keyword arguments, and is {kwargs!r}")
    if twice := sorted(keywords.keys() & kwargs.keys()):
        raise Invalid(f"the argument {twice[0]} is given both as a keyword and in kwargs; give it once")
    return {**keywords, **kwargs}


def check_settings(
    function: Function[Any], settings: Collection[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Complains if a setting of the job is named like a parameter of the function that is given no argument.

    If the job could only fail without that argument, this is an error. If the parameter has a default, or a decorator
    may supply it, the caller may well have meant the job's setting, so this is a warning.
    """
    code, implicit = function._code()
    for parameter in _unfilled_parameters(code, implicit + len(args), kwargs) if settings else ():
        if (name := parameter.name) not in settings:
            continue
        message = (
            f"enqueue takes {name}= for itself, and does not pass it to {function.name}, which also has a parameter "
            f"{name}; give {function.name} its own with kwargs={{{name!r}: ...}}"
        )
        if parameter.default is parameter.empty and not hasattr(code, "__wrapped__"):
            raise Invalid(message)
        warnings.warn(message, stacklevel=3)


def _unfilled_parameters(code: Any, positional: int, named: Collection[str]) -> list[inspect.Parameter]:
    """Returns the parameters that a keyword could still fill. It finds none if the function's code is not here."""
    try:
        parameters = inspect.signature(code).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        p for place, p in enumerate(parameters)
        if p.name not in named
        and (p.kind == p.KEYWORD_ONLY or (p.kind == p.POSITIONAL_OR_KEYWORD and place >= positional))
    ]


def encode_job(function: Function[Any], args: Sequence[Any], kwargs: Mapping[str, Any], limit: int) -> list[Value]:
    """Returns values that outlast this process. They are JSON where that changes nothing, so any tool can show them."""
    args, kwargs = function._bind(args, kwargs)
    accept = payloads.AS_JSON if function._accept == payloads.AS_JSON else payloads.AS_EITHER
    args, kwargs = [_make_durable(each) for each in args], {name: _make_durable(each) for name, each in kwargs.items()}
    return encode_arguments(function.name, accept, limit, args, kwargs)


def _make_durable(argument: object) -> object:
    if isinstance(argument, Future):
        argument = argument.result()
    if isinstance(argument, Ref):
        argument._disown()
    return argument


def id_of(job: Union[str, Job]) -> str:
    if not isinstance(job, (str, Job)):
        raise Invalid(f"a job is named by the id that enqueue returned, or by a Job, and not by a {type(job).__name__}")
    return job if isinstance(job, str) else job.id


def _fields(job: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a `Job`, from the JSON form of a hotpin.v1.Job."""
    return {
        **{name: job.get(name, "") for name in ("id", "function", "state")},
        **{name: job.get(name) for name in ("method", "error", "code")},
        **{name: _time(job[name]) if name in job else None for name in ("submitted", "due", "ended", "expires")},
        "attempts": job.get("attempts", 0),
        "arguments_kept": job.get("arguments_kept", False),
    }


def _decode_argument(values: list[Value]) -> Any:
    codec, data = values[-1]
    return Ref._from_argument(data) if codec == payloads.REFERENCE else payloads.decode(values)


def _time(text: str) -> datetime:
    """Reads a protobuf timestamp. Before Python 3.11, fromisoformat takes neither its Z nor its nanoseconds."""
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(whole).replace(microsecond=int(fraction[:6].ljust(6, "0")), tzinfo=timezone.utc)


def _total(answers: list[dict[str, Any]]) -> JobsChanged:
    names = (field.name for field in dataclasses.fields(JobsChanged))
    return JobsChanged(**{name: sum(answer.get(name, 0) for answer in answers) for name in names})
