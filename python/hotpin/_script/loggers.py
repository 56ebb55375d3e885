"""Gives a worker's loggers the levels and the handlers that the script's have."""

from __future__ import annotations

import logging
import os
import sys
from functools import partial
from typing import Any, Callable, Iterator, Optional

from .settings import Setting

MakeHandler = Callable[[], logging.Handler]


def capture(same_machine: bool) -> Iterator[Setting]:
    """On another machine, what the script logs to a file or a service goes to standard error, and so to `hotpin logs`.

    Such a handler's path would mean nothing there, and it may hold a password.
    """
    root = logging.getLogger()
    if root.manager.disable:
        yield partial(logging.disable, root.manager.disable)
    for level, name in list(logging._levelToName.items()):
        if level % 10 or level > logging.CRITICAL:
            yield partial(logging.addLevelName, level, name)
    if logging.getLogRecordFactory() is not logging.LogRecord:
        yield partial(logging.setLogRecordFactory, logging.getLogRecordFactory())
    for logger in [root, *list(root.manager.loggerDict.values())]:
        if not isinstance(logger, logging.Logger):
            continue
        handlers = [handler for handler in logger.handlers if not isinstance(handler, logging.NullHandler)]
        is_changed = logger.level != (logging.WARNING if logger is root else logging.NOTSET)
        if is_changed or logger.disabled or not logger.propagate:
            yield partial(set_level, logger.name, logger.level, logger.propagate, logger.disabled)
        if logger.filters:
            yield partial(set_filters, logger.name, logger.filters)
        if handlers:
            yield partial(set_handlers, logger.name, _describe(handlers, same_machine))


def set_level(name: str, level: int, propagate: bool, disabled: bool) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(level)
    logger.propagate, logger.disabled = propagate, disabled


def set_filters(name: str, filters: list[Any]) -> None:
    logging.getLogger(name).filters = filters


def set_handlers(name: str, handlers: list[MakeHandler]) -> None:
    logging.getLogger(name).handlers = [make() for make in handlers]


def make_handler(kind: type[logging.Handler], fields: dict[str, Any], stream: Optional[str]) -> logging.Handler:
    """The stream is "stdout", "stderr" or the path of a file."""
    handler = object.__new__(kind)
    logging.Handler.__init__(handler)
    vars(handler).update(fields)
    if stream:
        vars(handler)["stream"] = open(stream, "a") if os.path.isabs(stream) else getattr(sys, stream)
    return handler


def _describe(handlers: list[logging.Handler], same_machine: bool) -> list[MakeHandler]:
    if same_machine:
        return [make for handler in handlers if (make := _as_it_is(handler))]
    printing = [_copy(handler, stream) for handler in handlers if (stream := _standard_stream(handler))]
    return printing or [_redirected(handlers[0])]


def _as_it_is(handler: logging.Handler) -> Optional[MakeHandler]:
    if isinstance(handler, logging.FileHandler):  # It opens its file when it first needs to.
        return _copy(handler, None, stream=None, mode="a")
    if not isinstance(handler, logging.StreamHandler):
        return _copy(handler, None)
    if standard := _standard_stream(handler):
        return _copy(handler, standard)
    name = getattr(handler.stream, "name", None)  # A stream with no name is in the script's memory.
    return _copy(handler, os.path.abspath(name)) if isinstance(name, str) else None


def _redirected(handler: logging.Handler) -> MakeHandler:
    """Keeps the class of a script's own stream handler, which may hide secrets or change the format."""
    if isinstance(handler, logging.StreamHandler) and type(handler).__module__ == "__main__":
        return _copy(handler, "stderr")
    fields = {name: getattr(handler, name) for name in ("level", "formatter", "filters")}
    return partial(make_handler, logging.StreamHandler, fields, "stderr")


def _copy(handler: logging.Handler, target: Optional[str], **changes: object) -> MakeHandler:
    fields = {name: value for name, value in vars(handler).items() if name not in ("lock", "stream")}
    return partial(make_handler, type(handler), fields | changes, target)


def _standard_stream(handler: logging.Handler) -> Optional[str]:
    stream = getattr(handler, "stream", handler)
    return next((name for name in ("stdout", "stderr") if stream in (vars(sys)[name], vars(sys)[f"__{name}__"])), None)
