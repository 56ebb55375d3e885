"""Finds the identity tests and the except clauses in a function's code, which may have no source."""

from __future__ import annotations

import dis
import functools
from types import CodeType
from typing import Iterator, NamedTuple

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_ALWAYS_JUMP = {"JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_BEGIN_TRY = {"SETUP_FINALLY", "SETUP_EXCEPT"}  # From Python 3.11 on, a table stands in their place.
_BEGIN_BLOCK = {*_BEGIN_TRY, "SETUP_WITH", "SETUP_ASYNC_WITH"}
_LOAD_VARIABLE = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")


class Test(NamedTuple):
    """An instruction that examines a value without calling any of the value's methods."""

    #: How many instructions run, from this one on, until the value has left the stack if it failed the test.
    length: int
    #: The variables whose values it examines.
    variables: list[str]


class Handler(NamedTuple):
    """An except clause or a finally block."""

    #: It is true if the handler can end in some other way than by raising the same exception again.
    changes_outcome: bool
    #: The variables that it reads if it is an except clause.
    variables: list[str]


@functools.lru_cache(maxsize=1024)
def tests(code: CodeType) -> dict[int, Test]:
    """Returns each `is`, and each pattern for a sequence or a mapping, by its offset."""
    instructions = list(dis.get_instructions(code))
    found: dict[int, Test] = {}
    for index, instruction in reversed(list(enumerate(instructions))):
        name = instruction.opname
        if name == "IS_OP" or (name.startswith("POP_JUMP") and name.endswith("_NONE")):
            found[instruction.offset] = Test(1, _operands(instructions[:index], 2 if name == "IS_OP" else 1))
        elif name in ("MATCH_SEQUENCE", "MATCH_MAPPING"):
            found[instruction.offset] = Test(3, _operands(instructions[:index], 1))
        elif name == "EXTENDED_ARG" and instructions[index + 1].offset in found:  # A trace may show only the prefix.
            found[instruction.offset] = found[instructions[index + 1].offset]
    return found


def handlers(code: CodeType, offset: int) -> Iterator[Handler]:
    """Yields the handlers that an exception raised at an offset would reach, leaving out those of `with`."""
    instructions = list(dis.get_instructions(code))
    for start in _handler_offsets(code, instructions, offset):
        body = [each for each in _reachable(instructions, start) if each.opname != "PUSH_EXC_INFO"]
        if body[0].opname == "WITH_EXCEPT_START":
            continue
        is_except = body[0].opname == "POP_TOP" or any(each.opname.endswith("EXC_MATCH") for each in body)
        yield Handler(
            any(each.opname == "POP_EXCEPT" or (is_except and each.opname == "RAISE_VARARGS" and each.arg)
                for each in body) and body[0].opname != "COPY",  # The cleanup after a handler begins with COPY.
            [name for each in body for name in _variables(each)] if is_except else [],
        )


def can_suppress(exit_method: CodeType) -> bool:
    """Reports whether an __exit__ returns True, or tests the class of the exception as contextlib.suppress does."""
    instructions = list(dis.get_instructions(exit_method))
    return "issubclass" in exit_method.co_names or any(
        this.argval is True and "CONST" in this.opname and (this.opname == "RETURN_CONST" or then == "RETURN_VALUE")
        for this, then in zip(instructions, [each.opname for each in instructions[1:]] + [""])
    )


def _operands(before: list[dis.Instruction], count: int) -> list[str]:
    """Returns the variables that were loaded straight into the top one or two places of the stack."""
    names: list[str] = []
    for instruction in reversed(before):
        if count <= 0 or instruction.opcode in _JUMPS:
            break
        names += _variables(instruction)[-count:]
        if instruction.opname in ("LOAD_ATTR", "COPY", "DUP_TOP", "EXTENDED_ARG"):
            continue  # A placeholder refuses LOAD_ATTR itself, and the others leave the same value on top.
        if not instruction.opname.startswith("LOAD_"):
            break
        count -= dis.stack_effect(instruction.opcode, instruction.arg)
    return names


def _variables(instruction: dis.Instruction) -> list[str]:
    if not instruction.opname.startswith(_LOAD_VARIABLE):
        return []
    return list(instruction.argval) if isinstance(instruction.argval, tuple) else [instruction.argval]


def _handler_offsets(code: CodeType, instructions: list[dis.Instruction], offset: int) -> Iterator[int]:
    for this, following in zip(instructions, instructions[1:]):
        if this.opname in _BEGIN_TRY:
            if any(each.offset == offset for each in _reachable(instructions, following.offset)):
                yield this.argval
    table = getattr(dis.Bytecode(code), "exception_entries", ())
    while entry := next((entry for entry in table if entry.start <= offset < entry.end), None):
        yield (offset := entry.target)


def _reachable(instructions: list[dis.Instruction], start: int) -> list[dis.Instruction]:
    """Returns what can run from an offset on without leaving its block, beginning with the instruction there."""
    indexes = {instruction.offset: index for index, instruction in enumerate(instructions)}
    found: dict[int, dis.Instruction] = {}
    pending = [(indexes[start], 0)]  # Each index has the number of blocks entered on the way to it.
    while pending:
        index, depth = pending.pop()
        if index in found or depth < 0:
            continue
        instruction = found[index] = instructions[index]
        if instruction.opcode in _JUMPS:
            pending.append((indexes[instruction.argval], depth))
        if instruction.opname not in _ALWAYS_JUMP | _ENDS:
            entered = (instruction.opname in _BEGIN_BLOCK) - (instruction.opname == "POP_BLOCK")
            pending.append((index + 1, depth + entered))
    return list(found.values())
