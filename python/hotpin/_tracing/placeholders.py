"""Runs a DAG's body on placeholders, and refuses it if what it does depends on their values.

Most uses of a placeholder call one of its methods, which refuses. The rest call nothing: `is`, `type`, `callable`, some
patterns of `match`, and `except`. A trace function finds those.
"""

from __future__ import annotations

import gc
import operator
import sys
from types import FrameType
from typing import Any, Callable, Iterator, NoReturn, Optional

from .._errors import Invalid
from . import bytecode

#: The repr of a placeholder. A body may print it, but may not pass it to a step.
TEXT = "<a placeholder of a hotpin DAG>"

#: Code that decides nothing for the body, and runs untraced with all that it calls.
_UNTRACED = ("logging.", "importlib.", "hotpin._pickles.", "hotpin._pickling.", "hotpin._core.payloads.")
_EXAMINERS = callable, operator.is_, operator.is_not

_count_references: Callable[[object], int] = getattr(sys, "getrefcount", lambda _: 0)  # PyPy counts none.


def misuse(what: str) -> Invalid:
    return Invalid(
        f"the DAG {what}, but its body runs once, when it is deployed, so its values can only be passed whole to "
        "other functions; do this inside a step, or use @function, whose body may call others freely"
    )


class _Refused(BaseException):
    """Ends a body that has been refused. It passes through the body's `except Exception`."""


class _Placeholder:
    """An argument of a DAG, or a step's result. Each tracer has a subclass of its own."""

    _tracer: Tracer

    def _refuse(self, *_: object) -> NoReturn:
        type(self)._tracer.refuse("uses the value of an argument or of a step's result")

    def __getattribute__(self, name: str) -> object:
        if name == "__class__" and not type(self)._tracer.is_tracing():
            return type(self)
        _Placeholder._refuse(self)  # This refuses isinstance too, which asks for __class__.

    def __repr__(self) -> str:
        return TEXT

    __bool__ = __iter__ = __len__ = __getitem__ = __setattr__ = __format__ = __str__ = __index__ = __eq__ = _refuse


class Tracer:
    """Makes the placeholders for one run of a body, and watches what the body does with them.

    A trace function cannot see the operands of an instruction. But an instruction that takes a placeholder off the
    stack lowers its reference count, and `type` raises that of its class.
    """

    def __init__(self, step_type: type) -> None:
        self._step_type = step_type  # A call of an instance of this class is a step.
        self._class = type("_Placeholder", (_Placeholder,), {"_tracer": self})
        self._placeholders: list[object] = []
        self._sources: dict[int, dict[str, object]] = {}  # What each placeholder stands for, by its id.
        self._class_references = _count_references(self._class)  # Its instances' references are not counted.
        self._refusal: Optional[Invalid] = None
        self._top: Optional[FrameType] = None  # The frame that has called the body, while that runs.
        self._untraced: Optional[FrameType] = None  # The outermost frame of _UNTRACED code, while there is one.
        self._managers: list[Any] = []  # The context managers that the body is in.
        self._references = 0  # How many references to placeholders there were when the latest test began.
        self._instructions_left = 0  # How many instructions of that test are still to run.

    def placeholder(self, **source: object) -> object:
        self._placeholders.append(placeholder := self._class())
        self._sources[id(placeholder)] = source
        return placeholder

    def source(self, value: object) -> Optional[dict[str, object]]:
        """Returns what a placeholder stands for, or None for any other value."""
        return self._sources.get(id(value))

    def run(self, body: Callable[[], object]) -> object:
        trace, has_profile, collects = sys.gettrace(), sys.getprofile() is not None, gc.isenabled()
        self._top = sys._getframe()
        self._top.f_trace_opcodes = True  # Python 3.12 reports opcodes only if some frame has asked before settrace.
        gc.disable()  # A collection could drop references in the middle of a test.
        sys.settrace(self._on_call)
        if not has_profile:
            sys.setprofile(self._on_profile_event)
        try:
            result = body()
        except BaseException as error:
            if self._refusal:
                raise self._refusal.with_traceback(error.__traceback__) from None
            raise
        finally:
            sys.settrace(trace)
            if not has_profile:
                sys.setprofile(None)
            if collects:
                gc.enable()
            self._top = None
        if self._refusal:
            raise self._refusal
        return result

    def is_tracing(self) -> bool:
        return self._top is not None and self._untraced is None

    def refuse(self, what: str) -> NoReturn:
        if not self.is_tracing():
            raise misuse(what)
        self._record_refusal(what, next(self._frames()))
        raise _Refused

    def check_step(self, name: str) -> None:
        """Refuses a step whose error the body would handle, since no part of the body runs on the cluster."""
        if self._refusal:
            raise _Refused
        if any(map(self._handles_errors, self._frames())) or any(map(self._suppresses_errors, self._managers)):
            self.refuse(f"catches the errors of the step {name}")

    def _handles_errors(self, frame: FrameType) -> bool:
        return any(
            handler.changes_outcome or any(
                self.source(value) or issubclass(type(value), self._step_type)
                for value in _values(frame, handler.variables)
            )
            for handler in bytecode.handlers(frame.f_code, frame.f_lasti)
        )

    def _suppresses_errors(self, manager: Any) -> bool:
        if type(manager).__name__ == "_GeneratorContextManager":
            return self._handles_errors(manager.gen.gi_frame)
        code = getattr(getattr(type(manager), "__exit__", None), "__code__", None)
        return code is not None and bytecode.can_suppress(code)

    def _frames(self) -> Iterator[FrameType]:
        """Yields the frames of the body and its helpers, the innermost first."""
        frame: Optional[FrameType] = sys._getframe()
        while frame and frame is not self._top:
            if not _module(frame).startswith("hotpin."):
                yield frame
            frame = frame.f_back

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        if self._untraced:
            return None
        if _module(frame).startswith(_UNTRACED):
            self._untraced = frame
            return self._on_untraced_event
        if _module(frame).startswith("hotpin.") or _is_dataclass_constructor(frame):
            return None
        if frame.f_code.co_name in ("__enter__", "__exit__") and frame.f_code.co_argcount:
            manager = frame.f_locals[frame.f_code.co_varnames[0]]
            self._managers = [other for other in self._managers if other is not manager]
            if frame.f_code.co_name == "__enter__":
                self._managers.append(manager)
        frame.f_trace = self._on_event  # Python 3.13 needs this before the next line.
        frame.f_trace_opcodes = True
        return self._on_event

    def _on_untraced_event(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            self._untraced = None
        return self._on_untraced_event

    def _on_event(self, frame: FrameType, event: str, detail: Any) -> Any:
        if event == "line" and self._refusal:
            frame.f_trace_opcodes = False  # Otherwise Python 3.9 would lose the exception.
            raise _Refused  # A loop might otherwise never end.
        if event == "exception" and detail[0] is TypeError and "_Placeholder" in str(detail[1]):
            self._record_refusal("uses the value of an argument or of a step's result", frame)
        if event == "opcode":
            self._end_test(frame)
            if _count_references(self._class) - len(self._placeholders) > self._class_references:
                self._record_refusal("asks for the type of an argument or of a step's result", frame)
            if test := bytecode.tests(frame.f_code).get(frame.f_lasti):
                self._begin_test(frame, test)
        return self._on_event

    def _on_profile_event(self, frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and function in _EXAMINERS and frame.f_trace == self._on_event:
            self._begin_test(frame, bytecode.Test(1, []))

    def _begin_test(self, frame: FrameType, test: bytecode.Test) -> None:
        # Python 3.14 and PyPy can put a variable's value on the stack without counting a reference.
        if any(map(self.source, _values(frame, test.variables))):
            self._record_refusal("tests what an argument or a step's result is", frame)
        self._references, self._instructions_left = sum(map(_count_references, self._placeholders)), test.length

    def _end_test(self, frame: FrameType) -> None:
        if self._instructions_left:
            self._instructions_left -= 1
            if sum(map(_count_references, self._placeholders)) < self._references:
                self._record_refusal("tests what an argument or a step's result is", frame)

    def _record_refusal(self, what: str, frame: FrameType) -> None:
        self._refusal = self._refusal or misuse(f"{what} (in {frame.f_code.co_name}, at line {frame.f_lineno})")


def _values(frame: FrameType, variables: list[str]) -> list[object]:
    """Returns the values of variables. It refreshes f_locals too, which would otherwise drop references later."""
    local = frame.f_locals
    return [local[name] if name in local else frame.f_globals.get(name) for name in variables]


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _is_dataclass_constructor(frame: FrameType) -> bool:
    """Such a constructor is not traced, since it compares its arguments only with a marker that no caller has."""
    return any("HAS_DEFAULT_FACTORY" in name for name in frame.f_code.co_freevars)
