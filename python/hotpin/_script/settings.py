"""The settings of Python and of common libraries that a script may have changed for its whole process."""

from __future__ import annotations

import sys
import warnings
from functools import partial
from typing import Any, Callable, Iterator

#: Makes one setting in a worker. It is pickled, so stored bundles name the public functions of this module.
Setting = Callable[[], object]


def capture() -> Iterator[Setting]:
    """Yields the settings that mean the same on any machine. A library's are left out unless they were changed."""
    yield partial(sys.setrecursionlimit, sys.getrecursionlimit())
    if hasattr(sys, "get_int_max_str_digits"):
        yield partial(getattr(sys, "set_int_max_str_digits"), sys.get_int_max_str_digits())
    yield partial(filter_warnings, [
        (action, message, (category.__module__, category.__name__), module, line)
        for action, message, category, module, line in warnings.filters
    ])
    for name, changes in _LIBRARIES.items():
        if name in sys.modules:
            try:
                yield from changes(sys.modules[name])
            except (AttributeError, KeyError):  # It is the user's own module of that name, or an unknown version.
                continue


def seeded_generators() -> Iterator[Setting]:
    """Yields the state of NumPy's global generator if the script seeded it, as a pool's workers then all have it."""
    numpy: Any = sys.modules.get("numpy.random")
    if numpy and getattr(numpy.random.__self__._bit_generator, "_seed_seq", True) is None:
        yield partial(call, "numpy.random", "set_state", numpy.get_state())


def filter_warnings(filters: list[tuple[Any, ...]]) -> None:
    """Installs the script's filters, but skips those for the warnings of libraries that are not imported."""
    ours = list(warnings.filters)
    theirs = [
        (action, message, category, *rest) for action, message, (module, name), *rest in filters
        if (category := getattr(sys.modules.get(module), name, None))
    ]
    warnings.resetwarnings()
    warnings.filters[:] = theirs + [each for each in ours if each not in theirs]  # type: ignore[index]


def call(module: str, function: str, *args: object, **kwargs: object) -> None:
    getattr(__import__(module, fromlist=[function]), function)(*args, **kwargs)


def set_decimal_context(context: Any) -> None:
    import decimal

    decimal.setcontext(context)
    for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "traps"):
        setattr(decimal.DefaultContext, name, getattr(context, name))  # Each new thread starts from this one.


def set_authkey(key: bytes) -> None:
    __import__("multiprocessing").current_process().authkey = key


def set_plot_style(parameters: dict[str, object]) -> None:
    __import__("matplotlib").rcParams.update(parameters)


def _csv(csv: Any) -> Iterator[Setting]:
    if (limit := csv.field_size_limit()) != 128 * 1024:
        yield partial(call, "csv", "field_size_limit", limit)
    for name in set(csv.list_dialects()) - {"excel", "excel-tab", "unix"}:
        dialect = csv.get_dialect(name)
        parameters = {each: getattr(dialect, each) for each in dir(dialect) if not each.startswith("_")}
        yield partial(call, "csv", "register_dialect", name, **parameters)


def _decimal(decimal: Any) -> Iterator[Setting]:
    context = decimal.getcontext().copy()
    context.clear_flags()
    if (context.prec, context.rounding, sum(context.traps.values())) != (28, decimal.ROUND_HALF_EVEN, 3):
        yield partial(set_decimal_context, context)


def _matplotlib(matplotlib: Any) -> Iterator[Setting]:
    now, first = dict(dict.items(matplotlib.rcParams)), dict(dict.items(matplotlib.rcParamsOrig))
    if changed := {name: value for name, value in now.items() if name != "backend" and value != first.get(name)}:
        yield partial(set_plot_style, changed)


def _multiprocessing(multiprocessing: Any) -> Iterator[Setting]:
    if (method := multiprocessing.get_start_method(allow_none=True)) not in (None, "fork"):
        yield partial(call, "multiprocessing", "set_start_method", method, force=True)


def _numpy(numpy: Any) -> Iterator[Setting]:
    if (errors := numpy.geterr()) != {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}:
        yield partial(call, "numpy", "seterr", **errors)
    printing, usual = numpy.get_printoptions(), {"precision": 8, "threshold": 1000, "linewidth": 75, "suppress": False}
    if changed := {name: printing[name] for name in usual if printing[name] != usual[name]}:
        yield partial(call, "numpy", "set_printoptions", **changed)


def _pandas(config: Any) -> Iterator[Setting]:
    """Reads the options' own table, since pandas warns when it is asked for one that is deprecated."""
    for name, option in getattr(config, "_registered_options", {}).items():
        value = config._global_config
        for part in name.split("."):
            value = value[part]
        if value != option.defval:
            yield partial(call, "pandas", "set_option", name, value)


def _sklearn(config: Any) -> Iterator[Setting]:
    if (now := config.get_config()) != config._global_config:
        yield partial(call, "sklearn", "set_config", **now)


def _socket(socket: Any) -> Iterator[Setting]:
    if (timeout := socket.getdefaulttimeout()) is not None:
        yield partial(call, "socket", "setdefaulttimeout", timeout)


_LIBRARIES: dict[str, Callable[[Any], Iterator[Setting]]] = {
    "csv": _csv, "decimal": _decimal, "matplotlib": _matplotlib, "multiprocessing": _multiprocessing, "numpy": _numpy,
    "pandas._config.config": _pandas, "sklearn._config": _sklearn, "socket": _socket,
}
