"""Prints a line for each name that a program may rely on, in the source tree that is the working folder.

The lines are worded so that a compatible change only adds some. scripts/check-compatible compares them.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

# These are the only public classes that a program constructs itself.
CONSTRUCTORS = {"Executor.__init__"}


def cli(reference: str) -> Iterator[str]:
    """Lists the commands, flags and settings of docs/reference.md, which a test compares with the code."""
    command = ""
    for line in reference.splitlines():
        if line == "## Function options":
            command = "deploy"
        elif line.startswith("### hotpin "):
            command = line.removeprefix("### hotpin ")
            yield f"cli {command}"
        elif line.startswith("| `-"):
            flags, *cells = (cell.strip(" `") for cell in line.split("|")[1:])
            if not command:
                yield from (f"setting {name}" for name in cells[:2] if name)
            for reader in [command] if command else cells[2].split(", "):
                yield from (f"cli {reader} {flag}" for flag in re.findall(r"(?:^|`)(-[\w-]+)", flags))


def http(api: dict[str, Any]) -> Iterator[str]:
    for path, methods in api["paths"].items():
        shared = methods.pop("parameters", [])
        for method, operation in methods.items():
            route = f"http {method.upper()} {path}"
            parameters = [
                api["components"]["parameters"][p["$ref"].rpartition("/")[2]] if "$ref" in p else p
                for p in shared + operation.get("parameters", [])
            ]
            needed = sorted(p["name"] for p in parameters if p.get("required") and p["in"] != "path")
            yield f"{route} needs {', '.join(needed) or 'no parameter'}"
            yield from (f"{route} takes {p['in']} {p['name']}" for p in parameters if p["in"] != "path")
            yield from (f"{route} answers {status}" for status in operation["responses"] if status != "default")
    for name, schema in api["components"]["schemas"].items():
        yield from members(f"http {name}", schema)


def members(name: str, schema: dict[str, Any]) -> Iterator[str]:
    yield from (f"{name} may be {value}" for value in schema.get("enum", []))
    for key, member in schema.get("items", schema).get("properties", {}).items():
        yield f"{name}.{key}"
        yield from members(f"{name}.{key}", member)


def python(name: str, value: object) -> Iterator[str]:
    yield name
    if inspect.isfunction(value):
        yield from arguments(name, list(inspect.signature(value).parameters.values()))
    elif inspect.isclass(value):
        yield from (f"{name} is {base.__name__}" for base in value.__mro__[1:-1] if not base.__name__.startswith("_"))
        own = [base for base in value.__mro__ if base.__module__.startswith("hotpin")]
        attributes = {key for base in own for key in [*vars(base), *vars(base).get("__annotations__", [])]}
        for key in attributes:
            member = getattr(value, key, None)
            is_protocol = key.endswith("__") and inspect.isfunction(member) and key not in vars(object)
            if is_protocol or not key.startswith("_") or f"{value.__name__}.{key}" in CONSTRUCTORS:
                yield from python(f"{name}.{key}", member)


def arguments(name: str, parameters: list[inspect.Parameter]) -> Iterator[str]:
    parameters = [p for p in parameters if p.name != "self"]
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    for place, p in enumerate(parameters, 1):
        if p.kind == p.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {p.name} as argument {place}"
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            yield f"{name} takes {p.name}="
        elif p.kind != p.POSITIONAL_ONLY:
            yield f"{name} takes {'*' if p.kind == p.VAR_POSITIONAL else '**'}"
    needed = "".join(f" and {p.name}=" for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty)
    for count in range(sum(p.default is p.empty for p in positional), len(positional) + 1):
        yield f"{name} works with {count} positional{needed}"


def main() -> None:
    package = importlib.import_module("hotpin")
    lines = {*cli(Path("docs/reference.md").read_text())}
    (openapi,) = Path("scheduler").rglob("openapi.yaml")
    lines.update(http(yaml.safe_load(openapi.read_text())))
    lines.update(f"metric {name}" for name in re.findall(r"`(hotpin_\w+)", Path("docs/monitoring.md").read_text()))
    frames = re.findall(r"^\| (\d+ \w+) \| (\w+) \|", Path("docs/workers.md").read_text(), re.MULTILINE)
    lines.update(f"worker frame {kind} on {descriptor}" for kind, descriptor in frames)
    for name in package.__all__:
        lines.update(python(f"python {name}", getattr(package, name)))
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main()
