"""Gives a worker's loggers the levels and the handlers that the script's have."""

from __future__ import annotations

import logging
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


def make_handler(make: MakeHandler, level: int, formatter: Any, filters: list[Any]) -> logging.Handler:
    handler = make()
    handler.level, handler.formatter, handler.filters = level, formatter, filters
    return handler


def make_stream_handler(stream: str) -> logging.Handler:
    return logging.StreamHandler(getattr(sys, stream))


def copy_handler(kind: type[logging.Handler], fields: dict[str, Any]) -> logging.Handler:
    handler = object.__new__(kind)
    logging.Handler.__init__(handler)
    vars(handler).update(fields)
    return handler


def _describe(handlers: list[logging.Handler], same_machine: bool) -> list[MakeHandler]:
    found = [(handler, make) for handler in handlers if (make := _maker(handler, same_machine))]
    if not found and not same_machine:
        found = [(handlers[0], partial(make_stream_handler, "stderr"))]
    return [partial(make_handler, make, each.level, each.formatter, each.filters) for each, make in found]


def _maker(handler: logging.Handler, same_machine: bool) -> Optional[MakeHandler]:
    for name in ("stdout", "stderr"):
        if getattr(handler, "stream", handler) in (getattr(sys, name), getattr(sys, f"__{name}__")):
            return partial(make_stream_handler, name)
    if not same_machine:
        return None
    if isinstance(handler, logging.FileHandler):
        return partial(logging.FileHandler, handler.baseFilename, encoding=handler.encoding, delay=True)
    if isinstance(handler, logging.StreamHandler):  # Its stream is in the script's memory.
        return None
    fields = {name: value for name, value in vars(handler).items() if name != "lock"}
    return partial(copy_handler, type(handler), fields)
