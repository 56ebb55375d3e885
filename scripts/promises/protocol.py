"""Prints a line for each promised field of proto/, in the source tree that is the working folder.

The client protocol is promised by name and number. What is stored, and what the Go client sends without
documenting it, is promised by number only, so it may be renamed. What only members say to each other is free.
The lines are worded so that a compatible change only adds some. scripts/check-compatible compares them.
"""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# These fields of Message and GenericResponse serve the Go client's direct path, its backups and its restores.
# A field that has been renamed since the release is listed under both its names.
GO_CLIENT = {"follow", "direct_report", "routes", "want", "credit_request", "credit", "export", "import", "exported"}

# Each stored message is listed with every name that it has had since the release, the oldest first.
STORED = [
    ["BackupPart"],
    ["DurableCall"],
    ["Entry"],
    ["Experience", "LearnedProfile"],
    ["Function"],
    ["Lease"],
    ["Purge"],
    ["Registry"],
]


def shape(field: Any) -> str:
    """Describes how a field is encoded. The type and the label are the numbers of descriptor.proto."""
    return f"has type {field.type} and label {field.label}"


def by_name(field: Any, seen: set[str]) -> Iterator[str]:
    """Lists a field and all that it contains, with their names and the files that declare them."""
    kind = field.message_type or field.enum_type
    yield f"client {field.full_name} = {field.number} {shape(field)}"
    if kind is None:
        return
    yield f"client {field.full_name} is {kind.full_name} of {kind.file.name}"
    if field.enum_type:
        yield from (f"client {kind.full_name}.{value.name} = {value.number}" for value in kind.values)
    elif kind.full_name not in seen:
        seen.add(kind.full_name)
        for inner in kind.fields:
            yield from by_name(inner, seen)


def by_number(path: str, field: Any, outer: tuple[Any, ...] = ()) -> Iterator[str]:
    """Lists a field and all that it contains, by their numbers. Outer is the messages that enclose the field."""
    path = f"{path}.{field.number}"
    yield f"{path} {shape(field)}"
    if field.enum_type:
        yield from (f"{path} may be {value.number}" for value in field.enum_type.values)
    elif field.message_type and field.message_type not in outer:
        for inner in field.message_type.fields:
            yield from by_number(path, inner, (*outer, field.message_type))


def main() -> None:
    files = [importlib.import_module(f"hotpin.v1.{file.stem}_pb2") for file in Path("proto/hotpin/v1").iterdir()]
    messages = {name: kind for file in files for name, kind in file.DESCRIPTOR.message_types_by_name.items()}
    documented = set(re.findall(r"`(\w+)`", Path("docs/protocol.md").read_text()))
    envelopes = [messages[name] for name in ("Envelope", "Message", "GenericResponse")]
    seen = {kind.full_name for kind in envelopes}
    lines: set[str] = set()
    for kind in envelopes:
        for field in kind.fields:
            if field.name in GO_CLIENT:
                lines.update(by_number(f"go client {kind.name}", field))
            elif field.name in documented or not field.containing_oneof:
                lines.update(by_name(field, seen))
    for names in STORED:
        for field in (field for name in names if name in messages for field in messages[name].fields):
            lines.update(by_number(f"stored {names[0]}", field))
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main()
