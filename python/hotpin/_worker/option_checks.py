"""Makes sure that a function which was deployed from a file does not lose its decorator's options unnoticed."""

from __future__ import annotations

import functools
import sys
from types import MethodType

from . import project

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Mapping


def is_marked(value: object) -> bool:
    return type(value).__module__ == "hotpin._function"


def fingerprints(options: Mapping[str, object]) -> dict[str, str]:
    """Returns a checksum of each option, which is the same wherever the bundle is. The values may be secrets."""
    from binascii import crc32

    root = ascii(project.ROOT)[1:-1]
    texts = {name: ascii(value).replace(root, "") for name, value in options.items() if value is not None}
    return {name: f"{crc32(text.encode()):x}" for name, text in texts.items()}


def check_marked(function: str, declared: Mapping[str, object]) -> None:
    """Compares a decorator's options here with those that were read where it was deployed.

    A difference may be deliberate, as when an option is taken from the deployer's environment. So it is refused only if
    the file was not read in full there, or if code that expects batches would get single calls.
    """
    if not declared or not (check := project.checks.get(function)):
        return
    here, read = fingerprints(declared), check.get("read", {})
    differing = {name for name in (*here, *read) if here.get(name) != read.get(name)}
    if not (missed := sorted(differing.difference(check.get("given", ())))):
        return
    names = ", ".join(missed)
    if cause := check.get("cause"):
        raise ValueError(
            f"its decorator's {names} could not be read where it was deployed, since {cause}; "
            f"deploy it from where its file runs, or give {_flags(missed)}"
        )
    remedy = f"pass the variables that it depends on with --env, or give {_flags(missed)}"
    if "batch_size" in missed and declared.get("batch_size") and "batch_size" not in read:
        raise ValueError(f"its decorator has a batch_size here, and had none where it was deployed; {remedy}")
    print(
        f"The decorator's {names} would be different on this node. What was read at the deploy applies; "
        f"if you meant otherwise, {remedy}", file=sys.stderr,
    )


def check_unmarked(function: str, symbol: str, target: Any) -> None:
    """Refuses code that is made from a marked function or class, and so may need options that it does not have."""
    if not (check := project.checks.get(function)):
        return
    while isinstance(target, functools.partial):
        target = target.func
    if is_marked(target) and target._target is not None:
        raise TypeError(
            f"{symbol} would call whatever is deployed as {target.name}, and not the code in this file; "
            f"make it from {getattr(target, '__name__', target.name)}.local, and mark it with hotpin.function"
        )
    for origin in _origins(target):
        needed = {name for name, value in origin._options.items() if value is not None}
        if not isinstance(target, type):  # It has been built already, or `local` builds it.
            needed.discard("init")
        if missed := sorted(needed.difference(check.get("given", ()))):
            raise TypeError(
                f"{symbol} is made from {origin.name}, whose options do not pass to it ({', '.join(missed)}); "
                f"mark {symbol} with hotpin.function and the options that it needs, or give {_flags(missed)}"
            )


def _origins(target: Any) -> list[Any]:
    """Returns the marked function that a target is a method of, or the marked classes that it inherits from."""
    if isinstance(target, MethodType):
        return [target.__self__] if is_marked(target.__self__) else []
    classes = (target if isinstance(target, type) else type(target)).__mro__
    return [base for each in classes for base in vars(each).get("__orig_bases__", ()) if is_marked(base)]


def _flags(options: Iterable[str]) -> str:
    return " ".join("--" + name.replace("_", "-") for name in options)
