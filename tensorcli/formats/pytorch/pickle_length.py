"""Telling whether a pickle is too long, before the time and the memory to read it are spent.

Regular expressions step over the opcodes, many times faster than a loop in Python, and build nothing.
"""

import pickletools
import re
from collections import defaultdict
from functools import cache

from tensorcli.core import interrupts
from tensorcli.storage.source import ByteSource

MAX_LINE_BYTES = 1 << 16
# This many opcodes that make no object count as one object.
PLAIN_FOR_AN_OBJECT = 5
_MAKE_OBJECTS = {
    *("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "EMPTY_DICT", "DICT", "EMPTY_LIST", "LIST", "EMPTY_SET"),
    *("FROZENSET", "REDUCE", "NEWOBJ", "NEWOBJ_EX", "INST", "OBJ", "BINPERSID", "GLOBAL", "STACK_GLOBAL"),
    *("EXT1", "EXT2", "EXT4"),
}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
# The opcodes whose argument starts with its own length, and the bytes of that length.
_COUNTED = {
    ord(each.code): _LENGTH_BYTES[each.arg.n]
    for each in pickletools.opcodes
    if each.arg and each.arg.n in _LENGTH_BYTES
}
_WINDOW_BYTES = 1 << 20


def _argument(opcode: pickletools.OpcodeInfo) -> str:
    if opcode.arg is None:
        return ""
    if opcode.arg.n == pickletools.UP_TO_NEWLINE:
        return r"[^\n]*+\n" * (2 if opcode.name in ("GLOBAL", "INST") else 1)
    if opcode.arg.n not in _LENGTH_BYTES:
        return "." * opcode.arg.n
    # A pattern cannot count, so it has a case for each short length. Longer ones are left to Python.
    zeros = r"\0" * (_LENGTH_BYTES[opcode.arg.n] - 1)
    return f"(?:{'|'.join(f'{_byte(size)}{zeros}.{{{size}}}' for size in range(256))})"


def _byte(code: int) -> str:
    return f"\\x{code:02x}"


def _any_opcode(*, makes_object: bool) -> str:
    by_argument: dict[str, str] = defaultdict(str)
    for each in pickletools.opcodes:
        if each.name != "STOP" and (each.name in _MAKE_OBJECTS) == makes_object:
            by_argument[_argument(each)] += _byte(ord(each.code))
    return "|".join(f"[{by_argument[argument]}]{argument}" for argument in sorted(by_argument, key=len))


@cache
def _steps() -> list[tuple[re.Pattern[bytes], int]]:
    """Patterns, and how many objects each stands for: long strides first, and then what is left."""
    maker, plain = _any_opcode(makes_object=True), _any_opcode(makes_object=False)
    # Before Python 3.11.5, a possessive repeat loses its place unless its last case is one that just fails.
    some_plain = f"(?:{plain}|(?!)){{0,{PLAIN_FOR_AN_OBJECT - 1}}}+"
    one = f"(?:{some_plain}(?:{maker}|{plain}))"
    patterns = {f"{one}{{512}}+": 512, f"{one}{{16}}+": 16, f"{some_plain}(?:{maker}|{plain})?": 1}
    return [(re.compile(pattern.encode(), re.DOTALL), count) for pattern, count in patterns.items()]


def has_more_objects(source: ByteSource, start: int, limit: int) -> bool:
    """Whether the pickle at `start` has too many objects. Counting stops at its end, or at any damage."""
    if source.size - start <= limit:
        return False
    objects, data, at = 0, b"", 0
    while objects <= limit:
        if len(data) - at <= 2 * MAX_LINE_BYTES and start + len(data) < source.size:
            interrupts.checkpoint()
            start, at = start + at, 0
            data = source.read(start, _WINDOW_BYTES)
        if at >= len(data):
            return False
        stepped_from = at
        for pattern, count in _steps():
            while objects <= limit and (found := pattern.match(data, at)) and found.end() > at:
                at, objects = found.end(), objects + count
        if at == stepped_from:
            if (width := _COUNTED.get(data[at])) is None:
                return False
            at += 1 + width + int.from_bytes(data[at + 1 : at + 1 + width], "little")
            objects += 1
    return True
