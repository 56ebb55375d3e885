"""One replica of a function: python -u worker.py FILE NAME, in its bundle.

Needs only the standard library of Python 3.9. The executor passes four descriptors,
which executor/worker/protocol.go describes. Standard output
and standard error are the function's own; the protocol never touches them.

Every import here delays each cold start, so what only some workers need is
imported where it is used.
"""

from __future__ import annotations

import faulthandler
import importlib.machinery
import importlib.util
import json
import mmap
import os
import struct
import sys
from time import perf_counter_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

CALLS, REPLIES, BULK, SHELF = range(3, 7)  # File descriptors.
CALL, READY, RESULT, RAISED, INVALID, FETCH, QUIET_CALL, PING = range(1, 9)
JSON, BYTES = 1, 2

HEADER = struct.Struct("<HHIQQ")  # kind, attempt, body size, call, extra
VALUE = struct.Struct("<BI")  # codec, size
SINGLE = struct.Struct("<HHIQQBI")  # A header and its first value's
VALUE_SIZE = VALUE.size
MAX_INLINE = 16 * 1024
MAX_INLINE_VALUE = MAX_INLINE - VALUE_SIZE
MAX_PACKET = HEADER.size + MAX_INLINE
MAX_SHELVED_VALUE = 512 - SINGLE.size
MAX_TEXT = 16 * 1024  # Of an exception's message, and of its traceback.

CO_COROUTINE = 0x80

encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class UnsendableResult(TypeError):
    """A function returned something that is neither JSON nor bytes."""


def to_json(value: object) -> bytes:
    # A lone surrogate comes out as the escape that JSON has for it.
    return encode_json(value).encode("utf-8", "backslashreplace")


def encode_result(result: object) -> tuple[int, bytes]:
    if isinstance(result, (bytes, bytearray, memoryview)):
        return BYTES, bytes(result)
    try:
        return JSON, to_json(result)
    except (TypeError, ValueError) as error:
        raise UnsendableResult(
            f"the function returned a {type(result).__name__} that is not JSON ({error}); "
            "return bytes, or None, booleans, finite numbers, strings, lists and dicts"
        ) from None


def decode_arguments(body: bytes) -> list[object]:
    arguments: list[object] = []
    offset = 0
    while offset < len(body):
        codec, size = VALUE.unpack_from(body, offset)
        offset += VALUE_SIZE + size
        data = body[offset - size:offset]
        arguments.append(json.loads(data) if codec == JSON else data)
    return arguments


def send(kind: int, call: int, run_time: int, codec: int, data: bytes) -> None:
    size = VALUE_SIZE + len(data)
    header = HEADER.pack(kind, 0, min(size, 0xFFFFFFFF), call, run_time)
    if size <= MAX_INLINE:
        os.write(REPLIES, header + VALUE.pack(codec, len(data)) + data)
        return
    os.write(REPLIES, header)
    with open(BULK, "wb", closefd=False) as bulk:
        bulk.write(VALUE.pack(codec, len(data)))
        bulk.write(data)


def fetch(call: int, size: int) -> bytes:
    os.write(REPLIES, HEADER.pack(FETCH, 0, 0, call, 0))
    with open(BULK, "rb", closefd=False) as bulk:
        return bulk.read(size)


def format_traceback(error: BaseException) -> str:
    """Leaves out the frames of this file and of the import system."""
    import traceback

    frames = error.__traceback__
    while frames and (
        frames.tb_frame.f_globals is globals() or frames.tb_frame.f_code.co_filename.startswith("<frozen importlib")
    ):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError):
        return ""  # It would only repeat the type and message.
    return "".join(traceback.format_exception(type(error), error, frames))


def describe(error: BaseException) -> bytes:
    """Returns an exception's type, message and traceback."""
    kind = type(error)
    try:
        message = str(error)
    except Exception:
        message = "(its message could not be turned into text)"
    try:
        trace = format_traceback(error)
    except Exception as cause:  # A sibling named like a standard module, such as token.py, does this.
        trace = f"(Python's traceback module could not be used: {cause!r})"
    return to_json({
        "type": kind.__qualname__ if kind.__module__ in ("builtins", __name__)
        else f"{kind.__module__}.{kind.__qualname__}",
        "message": clip(message),
        # The bundle's place on this node means nothing to the reader.
        "traceback": clip(trace.replace(BUNDLE + os.sep, "")),
    })


def clip(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:MAX_TEXT // 2]}\n[{len(text) - MAX_TEXT} characters left out]\n{text[-MAX_TEXT // 2:]}"


def load(file: str, name: str) -> Callable[..., object]:
    """Imports file and returns what to call: the function, or an instance of the class."""
    module_name = os.path.splitext(os.path.basename(file))[0]
    if module_name in sys.modules:  # Such as json.py, which must not replace ours.
        module_name += "_"
    loader = importlib.machinery.SourceFileLoader(module_name, os.path.abspath(file))
    spec = importlib.util.spec_from_file_location(module_name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)

    if not hasattr(module, name):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise LookupError(f"{file} has no {name!r}; it defines {', '.join(defined) or 'no function or class'}")
    target = getattr(module, name)
    if isinstance(target, type):
        target = target()
    if not callable(target):
        raise TypeError(f"{name} cannot be called; deploy a function, or a class that has a __call__ method")
    return synchronous(target)


def synchronous(target: Callable[..., Any]) -> Callable[..., object]:
    code = getattr(target, "__code__", None) or getattr(type(target).__call__, "__code__", None)
    if not (code and code.co_flags & CO_COROUTINE):
        return target
    import asyncio

    loop = asyncio.new_event_loop()
    return lambda *arguments: loop.run_until_complete(target(*arguments))


def serve(function: Callable[..., object], shelf: mmap.mmap) -> None:
    """Answers calls until the executor closes the socket.

    It reads one packet at a time, so whatever is still in the socket has not
    begun and can be taken back.
    """
    # This loop is a third of a no-op call's cost, so it looks nothing up twice.
    read, write, now = os.read, os.write, perf_counter_ns
    unpack, pack, start = SINGLE.unpack_from, SINGLE.pack, SINGLE.size
    while packet := read(CALLS, MAX_PACKET):
        started = now()
        kind, _, size, call, slot, codec, length = unpack(packet.ljust(start))
        try:
            if len(packet) - start == length:  # The usual call: one small argument.
                arguments = [json.loads(packet[start:]) if codec == JSON else packet[start:]]
            elif kind == PING:
                write(REPLIES, packet)
                continue
            else:
                arguments = decode_arguments(packet[HEADER.size:] if size <= MAX_INLINE else fetch(call, size))
        except (ValueError, RecursionError) as error:
            send(INVALID, call, 0, JSON, describe(error))
            continue
        try:
            result = function(*arguments)
            codec, data = (BYTES, result) if type(result) is bytes else encode_result(result)
        except BaseException as error:  # Even sys.exit ends only the call.
            send(RAISED, call, now() - started, JSON, describe(error))
            continue
        if (length := len(data)) <= MAX_INLINE_VALUE:
            reply = pack(RESULT, 0, VALUE_SIZE + length, call, now() - started, codec, length) + data
            if kind == QUIET_CALL and length <= MAX_SHELVED_VALUE:
                shelf[slot:slot + start + length] = reply
            else:
                write(REPLIES, reply)
        else:
            send(RESULT, call, now() - started, codec, data)
        del arguments, result, data  # An idle replica should not hold its last payloads.


def disown(shelf: mmap.mmap) -> None:
    """Keeps a forked child from answering calls, should it return into serve."""
    if SOCKETS:
        shelf.close()
        nothing = os.open(os.devnull, os.O_RDWR)
        while SOCKETS:
            os.dup2(nothing, SOCKETS.pop(), inheritable=False)
        os.close(nothing)


BUNDLE = os.getcwd()
SOCKETS = [CALLS, REPLIES, BULK]


def main() -> None:
    _, file, name = sys.argv
    sys.argv = [file]
    sys.path[0:0] = [os.path.dirname(os.path.abspath(file))]
    for socket in SOCKETS:
        os.set_inheritable(socket, False)
    shelf = mmap.mmap(SHELF, 0)
    os.close(SHELF)
    os.register_at_fork(after_in_child=lambda: disown(shelf))
    faulthandler.enable()
    try:
        function = load(file, name)
    except BaseException as error:
        send(RAISED, 0, 0, JSON, describe(error))
        sys.exit(1)
    os.write(REPLIES, HEADER.pack(READY, 0, 0, 0, 0))
    try:
        serve(function, shelf)
    except BaseException:  # Such as one that a signal handler raised between calls.
        if SOCKETS:
            sys.excepthook(*sys.exc_info())
        os._exit(1)  # A plain exit would wait for the function's threads, with calls unanswered.


if __name__ == "__main__":
    main()
