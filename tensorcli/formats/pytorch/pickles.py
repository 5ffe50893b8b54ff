"""Reading a pickle as plain data: its calls are recorded, and never made.

`pickle.Unpickler` will not do, even with a `find_class` of our own. It allocates as much as any length or
memo number in the file asks for, crashes on hashing a deeply nested key, and loads every NumPy array.
"""

import io
import pickletools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.formats.pytorch.pickle_length import MAX_LINE_BYTES, has_more_objects
from tensorcli.storage.source import ByteSource

# A tensor takes about ten.
MAX_OBJECTS = 4_000_000
DICT = "builtins.dict"
# Few pickles are longer, and only those are measured against the limit.
_USUAL_OPCODES = 1 << 18
_OPCODES_AT_ONCE = 1 << 16
# Longer strings are left in the file, since they may be the data of an array.
_INLINE_BYTES = 4096
_MAX_INTEGER_BYTES = 1024
_BUFFER_BYTES = 1 << 17


def damaged(what: str) -> TensorError:
    return TensorError(f"it is damaged: {what}", "Copy or save it again.")


def beyond_limit(what: str) -> TensorError:
    return TensorError(
        f"its pickle {what}", "If you trust it, load it in Python and save the tensors in a plain dict."
    )


class Global:
    """A class or function that the pickle names, as `module.name`."""

    __slots__ = __match_args__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Instance:
    """What calling `maker` would give, and what the pickle would then put into that."""

    __slots__ = ("args", "entries", "items", "maker", "state")
    __match_args__ = ("maker", "args")

    def __init__(self, maker: str, args: tuple[Any, ...] = ()) -> None:
        self.maker, self.args = maker, args
        self.state: Any = None
        # These become lists once there is something to hold, which for most objects is never.
        self.items: Sequence[Any] = ()
        # Keys and values in turn. Keys are never hashed.
        self.entries: Sequence[Any] = ()

    def pairs(self) -> list[tuple[Any, Any]]:
        return list(zip(self.entries[::2], self.entries[1::2], strict=True))


def is_bare_dict(value: Any) -> bool:
    return type(value) is Instance and value.maker == DICT and value.state is None


class LongString:
    """Text or bytes that were not read. With an `encoding` it is text."""

    def __init__(self, source: ByteSource, offset: int, size: int, encoding: str | None) -> None:
        self.source, self.offset, self.size, self.encoding = source, offset, size, encoding

    def read(self) -> str | bytes:
        return _decoded(self.source.read(self.offset, self.size), self.encoding)


def _decoded(data: bytes, encoding: str | None) -> str | bytes:
    return data if encoding is None else data.decode(encoding, "surrogatepass")


class _Stream(io.BufferedReader):
    def readline(self, size: int | None = -1, /) -> bytes:
        return super().readline(MAX_LINE_BYTES)


_OPCODES = {each.code.encode("latin-1"): each for each in pickletools.opcodes}
# The bytes of the length, and the encoding, of the strings whose length could be anything.
_COUNTED = {
    "BINUNICODE": (4, "utf-8"),
    "BINUNICODE8": (8, "utf-8"),
    "BINSTRING": (4, "latin-1"),
    "BINBYTES": (4, None),
    "BINBYTES8": (8, None),
    "BYTEARRAY8": (8, None),
}
_LITERALS = {
    *("INT", "LONG", "LONG1", "FLOAT"),
    *("STRING", "SHORT_BINSTRING", "UNICODE", "SHORT_BINUNICODE", "SHORT_BINBYTES"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# BININT1, BININT2 and BININT.
_INTEGER_BYTES = {b"K": 1, b"M": 2, b"J": 4}
_FLOAT = struct.Struct(">d").unpack
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


def _global(module: Any, name: Any) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a name is not text")
    if len(module) + len(name) > _INLINE_BYTES:
        raise ValueError("a name is too long")
    return Global(f"{_PYTHON_2_MODULES.get(module, module)}.{name}")


def _extended(held: Sequence[Any], more: list[Any]) -> list[Any]:
    if not isinstance(held, list):
        return more
    held += more
    return held


class _Machine:
    """The stack machine that a pickle is a program for. `pickletools` decodes the rarer arguments."""

    def __init__(self, source: ByteSource, persistent: Callable[[Any], Any], limit: int) -> None:
        self.source, self.persistent, self.limit = source, persistent, limit
        self.stream = _Stream(source.stream().detach(), _BUFFER_BYTES)  # type: ignore[attr-defined]
        self.stack: list[Any] = []
        # The height of the stack at each mark.
        self.marks: list[int] = []
        # Picklers number the objects in order, for which a list takes a tenth of the memory of a dict.
        self.memo: list[Any] = []
        self.unordered_memo: dict[int, Any] = {}

    def run(self) -> Any:
        start, opcodes = self.stream.tell(), 0
        self.memo.clear()
        self.unordered_memo.clear()
        while not self._stops_within(_OPCODES_AT_ONCE):
            interrupts.checkpoint()
            opcodes += _OPCODES_AT_ONCE
            if opcodes == _USUAL_OPCODES and has_more_objects(self.source, start, self.limit):
                raise beyond_limit(f"has more than the limit of {self.limit:,} objects")
        return self.stack.pop()

    def _stops_within(self, count: int) -> bool:
        """The opcodes that make up nearly all of a long pickle are run here, without a call for each."""
        read, stack, memo, unordered = self.stream.read, self.stack, self.memo, self.unordered_memo
        push, number_from = stack.append, int.from_bytes
        for _ in range(count):
            code = read(1)
            if code == b"h" and not unordered:  # BINGET
                push(memo[read(1)[0]])
            elif code == b"r":  # LONG_BINPUT
                self._put(number_from(read(4), "little"))
            elif code == b"\x94" and not unordered:  # MEMOIZE
                memo.append(stack[-1])
            elif code == b"G":  # BINFLOAT
                push(_FLOAT(read(8))[0])
            elif code in _INTEGER_BYTES:
                push(number_from(read(_INTEGER_BYTES[code]), "little", signed=code == b"J"))
            elif code == b"}":  # EMPTY_DICT
                push(Instance(DICT))
            elif code == b"(":  # MARK
                self.marks.append(len(stack))
            elif code == b"u":  # SETITEMS
                self._set_items(self._marked())
            elif code == b"j" and not unordered:  # LONG_BINGET
                push(memo[number_from(read(4), "little")])
            elif code == b".":  # STOP
                return True
            else:
                self._step(_OPCODES[code])
        return False

    def _step(self, opcode: pickletools.OpcodeInfo) -> None:
        name = opcode.name
        if name in _COUNTED:
            self.stack.append(self._string(*_COUNTED[name]))
        elif name == "LONG4":
            self.stack.append(self._long_integer())
        else:
            argument: Any = opcode.arg and opcode.arg.reader(self.stream)
            if name in _LITERALS:
                self.stack.append(argument)
            elif name in _CONSTANTS:
                self.stack.append(_CONSTANTS[name])
            else:
                self._container_step(name, argument)

    def _put(self, number: int) -> None:
        if number == len(self.memo) and not self.unordered_memo:
            self.memo.append(self.stack[-1])
        elif 0 <= number < len(self.memo):
            self.memo[number] = self.stack[-1]
        else:
            self.unordered_memo[number] = self.stack[-1]

    def _string(self, length_bytes: int, encoding: str | None) -> str | bytes | LongString:
        size = int.from_bytes(self.stream.read(length_bytes), "little")
        if size <= _INLINE_BYTES:
            return _decoded(self.stream.read(size), encoding)
        offset = self.stream.tell()
        self.stream.seek(min(offset + size, self.source.size))
        return LongString(self.source, offset, size, encoding)

    def _long_integer(self) -> int:
        size = int.from_bytes(self.stream.read(4), "little")
        if size > _MAX_INTEGER_BYTES:
            raise beyond_limit(f"has an integer of {size} bytes, more than the limit of {_MAX_INTEGER_BYTES}")
        return int.from_bytes(self.stream.read(size), "little", signed=True)

    def _marked(self) -> list[Any]:
        """Pop everything above the last mark."""
        items = self.stack[(mark := self.marks.pop()) :]
        del self.stack[mark:]
        return items

    def _taken(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise ValueError("the stack is too short")
        items = self.stack[-count:]
        del self.stack[-count:]
        return items

    def _call(self, maker: Any, args: Any) -> None:
        if not isinstance(args, tuple):
            raise ValueError("the arguments of a call are no tuple")
        self.stack.append(Instance(maker.name if isinstance(maker, Global) else "object", args))

    def _append(self, items: list[Any]) -> None:
        if isinstance(target := self.stack[-1], Instance):
            target.items = _extended(target.items, items)
        else:
            target.extend(items)

    def _set_items(self, entries: list[Any]) -> None:
        if len(entries) % 2:
            raise ValueError("a key has no value")
        target = self.stack[-1]
        target.entries = _extended(target.entries, entries)

    def _container_step(self, name: str, argument: Any) -> None:
        match name:
            case "TUPLE":
                self.stack.append(tuple(self._marked()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self.stack.append(tuple(self._taken(int(name[-1]))))
            case "DICT":
                entries = self._marked()
                self.stack.append(Instance(DICT))
                self._set_items(entries)
            case "SETITEM":
                self._set_items(self._taken(2))
            case "EMPTY_LIST" | "EMPTY_SET":
                self.stack.append([])
            case "LIST" | "FROZENSET":
                self.stack.append(self._marked())
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._append(self._taken(1) if name == "APPEND" else self._marked())
            case _:
                self._object_step(name, argument)

    def _object_step(self, name: str, argument: Any) -> None:
        match name:
            case "REDUCE" | "NEWOBJ":
                self._call(*self._taken(2))
            case "BINPERSID":
                self.stack.append(self.persistent(self.stack.pop()))
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "GLOBAL":
                self.stack.append(_global(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                self.stack.append(_global(*self._taken(2)))
            case "NEWOBJ_EX":
                maker, args, keywords = self._taken(3)
                self._call(maker, args)
                self.stack[-1].state = keywords
            case "INST":
                self._call(_global(*argument.split(" ", 1)), tuple(self._marked()))
            case "OBJ":
                maker, *args = self._marked()
                self._call(maker, tuple(args))
            case "EXT1" | "EXT2" | "EXT4":
                self.stack.append(Global(f"extension {argument}"))
            case _:
                self._other_step(name, argument)

    def _other_step(self, name: str, argument: Any) -> None:
        match name:
            case "BINPUT" | "PUT":
                self._put(argument)
            case "MEMOIZE":
                self._put(len(self.memo) + len(self.unordered_memo))
            case "BINGET" | "LONG_BINGET" | "GET":
                is_listed = 0 <= argument < len(self.memo)
                self.stack.append(self.memo[argument] if is_listed else self.unordered_memo[argument])
            case "POP" if self.marks[-1:] != [len(self.stack)]:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "DUP":
                self.stack.append(self.stack[-1])
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                raise ValueError(f"torch does not use {name}")


def read_pickles(
    source: ByteSource, count: int, persistent: Callable[[Any], Any], limit: int = MAX_OBJECTS
) -> tuple[list[Any], int]:
    """The first pickles of a source, and where they end. `persistent` gives a value for a persistent id."""
    machine = _Machine(source, persistent, limit)
    try:
        return [machine.run() for _ in range(count)], machine.stream.tell()
    except (ValueError, LookupError, AttributeError, struct.error, DeprecationWarning) as error:
        position = machine.stream.tell()
        if position >= source.size:
            cause = f"it is truncated or damaged: its pickle breaks off after {source.size} bytes"
            raise TensorError(cause, "Copy or save it again.") from error
        raise damaged(f"its pickle makes no sense at byte {position}") from error
