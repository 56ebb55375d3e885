"""A DAG's body is refused if it branches on a placeholder. These tests trace bodies, and need no cluster."""

import contextlib
import dataclasses
import enum
import functools
import logging
import operator
import sys
import types

import pytest

import hotpin
from hotpin._tracing import placeholders

step = hotpin.function(lambda *args, **kwargs: 0, name="step")
MISSING = object()
SETTINGS = {"size": 3}


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Parts:
    items: object = dataclasses.field(default_factory=list)


@pytest.fixture(autouse=True)
def restore_handlers(monkeypatch):
    """Keeps the handler that logging.warning installs from the replicas of later tests."""
    monkeypatch.setattr(logging.getLogger(), "handlers", [])


def steps_of(body):
    return hotpin.dag(body, name="traced")._trace()[0]["steps"]


def compiled(source):
    """Returns a body that has no source file, as at Python's prompt."""
    if "match " in source and sys.version_info < (3, 10):
        pytest.skip("match needs Python 3.10")
    scope = dict(globals(), operator=operator, types=types)
    exec("def body(x, k=MISSING):\n    " + source.replace("\n", "\n    "), scope)
    return scope["body"]


def or_default(value, default):
    return default if value is None else value


def attempt(function, *args):
    try:
        return function(*args)
    except OSError:
        return None


@contextlib.contextmanager
def forgiving():
    try:
        yield
    except ValueError:
        pass


@contextlib.contextmanager
def timed():
    try:
        yield
    finally:
        logging.debug("done")


class Swallowing:
    def __enter__(self):
        pass

    def __exit__(self, *_):
        return True


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        print(f"called with {args}")
        logging.warning("called with %r", args[0])
        try:
            return function(*args)
        except Exception as error:
            logging.error("failed: %s", error)
            raise

    return wrapper


inner = hotpin.dag(lambda x, k=None: step(x, 10 if k is None else k), name="inner")

TESTS_OF_VARIABLES = [
    "if k is None: k = 10\nreturn step(x, k)",
    "return step(x, k is not None)",
    "return step(x) if k is MISSING else step(x, k)",
    "return step(x) if k is Mode.FAST else step(x, k)",
    "return step(x) if Mode.FAST is k else step(x, k)",
    "return step(x, x is k)",
    "return step(x, or_default(k, 10))",
    "return inner(x, k)",
    "while x is not None: x = step(x)",
    "if k is None:\n" + "    x = step(x, 1, 2, 3)\n" * 60 + "return step(x)",
    "match k:\n    case None: return step(x)\nreturn step(k)",
    "match k:\n    case [_, _]: return step(x)\n    case _: return step(k)",
    "match k:\n    case {'a': _}: return step(x)\n    case _: return step(k)",
]


@pytest.mark.parametrize("source", [
    *TESTS_OF_VARIABLES,
    "return step(x) if step(k) is None else step(k)",
    "return step(x, {'k': k}.get('k') is None)",
    "held = types.SimpleNamespace(k=k)\nreturn step(x, held.k is True)",
    "return step(*[each for each in (x, k) if each is not None])",
    "return step(x, operator.is_(k, None))",
    "return step(x, callable(k))",
    "match (x, step(k)):\n    case (_, {'a': _}): return step(x)\nreturn step(k)",
    "match (x, step(k)):\n    case (_, [_]): return step(x)\nreturn step(k)",
])
def test_a_test_of_identity_or_shape_is_refused(source):
    with pytest.raises(hotpin.Invalid, match=r"tests what an argument or a step's result is \(in .*, at line \d"):
        steps_of(compiled(source))


@pytest.mark.parametrize("source", TESTS_OF_VARIABLES)
def test_a_test_of_a_variable_is_refused_without_reference_counts(monkeypatch, source):
    monkeypatch.setattr(placeholders, "_count_references", lambda _: 0)
    with pytest.raises(hotpin.Invalid, match="tests what"):
        steps_of(compiled(source))


@pytest.mark.parametrize("source, reason", [
    ("return step(x, isinstance(k, int))", "uses the value"),
    ("return step(x, isinstance(step(k), Parts))", "uses the value"),
    ("return step(x, hasattr(k, '__len__'))", "uses the value"),
    ("return step(x, k % 2)", "uses the value"),
    ("match k:\n    case int(): return step(x)\nreturn step(k)", "uses the value"),
    ("try: big = k > 0\nexcept: big = False\nreturn step(x, big)", "uses the value"),
    ("try: k = ''.join([k])\nexcept TypeError: k = ''\nreturn step(x, k)", "uses the value"),
    ("return step(x, type(k) is int)", "asks for the type"),
    ("return step(x, type(k).__name__)", "asks for the type"),
    ("return step(x, int in list(map(type, [x, k])))", "asks for the type"),
    ("return step(f'{x!r}')", "makes text"),
    ("return step({str([x])})", "makes text"),
    ("try: return step(x)\nexcept ValueError: return step(k)", "catches the errors of the step step"),
    ("try: x = step(x)\nexcept: pass\nreturn step(x)", "catches"),
    ("try: return step(x)\nexcept KeyError as error: raise ValueError from error", "catches"),
    ("try: return step(x)\nexcept Exception:\n    step('undo')\n    raise", "catches"),
    ("try:\n    with timed(): return step(x)\nexcept OSError: return step(k)", "catches"),
    ("while True:\n    try: return step(x)\n    except: pass", "catches"),
    ("return attempt(step, x)", "catches"),
    ("return attempt(inner, x)", "catches"),
    ("with contextlib.suppress(OSError): x = step(x)\nreturn step(x)", "catches"),
    ("with forgiving(): x = step(x)\nreturn step(x)", "catches"),
    ("with Swallowing(): x = step(x)\nreturn step(x)", "catches"),
])
def test_other_branches_are_refused(source, reason):
    with pytest.raises(hotpin.Invalid, match=f"{reason}.*passed whole"):
        steps_of(compiled(source))


@pytest.mark.parametrize("source", [
    "return step(x, or_default(SETTINGS.get('size'), 1))",
    "return step(x, 3 if SETTINGS is not None else k)",
    "return step(x, 3 if type(SETTINGS) is dict and isinstance(SETTINGS, dict) and callable(step) else k)",
    "try: size = SETTINGS['other']\nexcept KeyError: size = 3\nreturn step(x, size)",
    "try: int('3')\nexcept ValueError: pass\nreturn step(x, 3)",
    "try: int('')\nexcept ValueError: return step(x, 3)",
    "try: int('3')\nexcept ValueError: pass\nelse: return step(x, 3)",
    "try: return step(x, 3)\nfinally: print([x])",
    "with timed(), contextlib.ExitStack(), open(sys.executable, 'rb'): return step(x, 3)",
    "with contextlib.suppress(KeyError), forgiving(): size = 3\nreturn step(x, size)",
    "return logged(step)(x, 3)",
    "return step(Parts(x).items, 3)",
    "import colorsys\nreturn step(*{name: value for name, value in zip('ab', [x, 3])}.values())",
    "return functools.reduce(step, [x, 3])",
    "match (x, 3):\n    case (first, second): return step(first, second)",
    "match SETTINGS:\n    case [_]: return step(k)\n    case {'size': size}: return step(x, size)",
])
def test_a_body_that_does_not_branch_on_placeholders_is_traced(source):
    hooks = sys.gettrace(), sys.getprofile()
    assert [each["inputs"] for each in steps_of(compiled(source))] == [[{"argument": 1}, {"json": "3"}]]
    assert (sys.gettrace(), sys.getprofile()) == hooks


def test_an_inner_dag_may_test_a_default_that_it_was_not_given():
    assert steps_of(lambda x: inner(x))[0]["inputs"] == [{"argument": 1}, {"json": "10"}]
