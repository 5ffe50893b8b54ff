"""A pickle as plain data: its calls are written down, and never made.

`pickle.Unpickler` will not do, even with a `find_class` of our own. It allocates as much as any length or
memo number in the file asks for, crashes on hashing a deeply nested key, and loads every NumPy array.
"""

import io
import pickletools
from collections.abc import Callable
from typing import Any

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import ByteSource

# A tensor takes about 30.
MAX_OPCODES = 20_000_000
MAX_OBJECTS = 4_000_000
# Longer strings are left in the file, since they may be the data of an array.
_INLINE_BYTES = 4096
_MAX_LINE_BYTES = 1 << 16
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
        self.items: list[Any] = []
        # Keys and values in turn. Keys are never hashed.
        self.entries: list[Any] = []

    def pairs(self) -> list[tuple[Any, Any]]:
        return list(zip(self.entries[::2], self.entries[1::2], strict=True))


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
        return super().readline(_MAX_LINE_BYTES)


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
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("STRING", "SHORT_BINSTRING", "UNICODE", "SHORT_BINUNICODE", "SHORT_BINBYTES"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


def _global(module: Any, name: Any) -> Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise ValueError("a name is not text")
    if len(module) + len(name) > _INLINE_BYTES:
        raise ValueError("a name is too long")
    return Global(f"{_PYTHON_2_MODULES.get(module, module)}.{name}")


class _Machine:
    """The stack machine that a pickle is a program for. `pickletools` decodes the opcodes' arguments."""

    def __init__(self, source: ByteSource, persistent: Callable[[Any], Any]) -> None:
        self.source, self.persistent = source, persistent
        self.stream = _Stream(source.stream().detach(), _BUFFER_BYTES)  # type: ignore[attr-defined]
        self.stack: list[Any] = []
        # The stacks that marks have set aside.
        self.outer_stacks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.objects = 0

    def run(self) -> Any:
        stream, memo = self.stream, self.memo
        memo.clear()
        for count in range(MAX_OPCODES):
            if not count & 0xFFFF:
                interrupts.checkpoint()
            opcode = _OPCODES.get(stream.read(1))
            if opcode is None:
                raise ValueError("no such opcode")
            name = opcode.name
            if name in _COUNTED:
                self.stack.append(self._string(*_COUNTED[name]))
            elif name == "LONG4":
                self.stack.append(self._long_integer())
            else:
                argument = opcode.arg and opcode.arg.reader(stream)
                if name in _LITERALS:
                    self.stack.append(argument)
                elif name in ("BINPUT", "LONG_BINPUT", "PUT"):
                    memo[argument] = self.stack[-1]  # type: ignore[index]
                elif name in ("BINGET", "LONG_BINGET", "GET"):
                    self.stack.append(memo[argument])  # type: ignore[index]
                elif name in _CONSTANTS:
                    self.stack.append(_CONSTANTS[name])
                elif name == "STOP":
                    return self.stack.pop()
                else:
                    self._container_step(name, argument)
        raise beyond_limit(f"has more than the limit of {MAX_OPCODES:,} opcodes")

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
        """Takes what lies above the last mark."""
        items, self.stack = self.stack, self.outer_stacks.pop()
        return items

    def _taken(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise ValueError("the stack is too short")
        items = self.stack[-count:]
        del self.stack[-count:]
        return items

    def _count_object(self) -> None:
        self.objects += 1
        if self.objects > MAX_OBJECTS:
            raise beyond_limit(f"has more than the limit of {MAX_OBJECTS:,} objects")

    def _push(self, value: Any) -> None:
        self._count_object()
        self.stack.append(value)

    def _call(self, maker: Any, args: Any) -> None:
        if not isinstance(args, tuple):
            raise ValueError("the arguments of a call are no tuple")
        self._push(Instance(maker.name if isinstance(maker, Global) else "object", args))

    def _append(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target.items if isinstance(target, Instance) else target).extend(items)

    def _set_items(self, entries: list[Any]) -> None:
        if len(entries) % 2:
            raise ValueError("a key has no value")
        self.stack[-1].entries.extend(entries)

    def _container_step(self, name: str, argument: Any) -> None:
        match name:
            case "MARK":
                self._count_object()
                self.outer_stacks.append(self.stack)
                self.stack = []
            case "TUPLE":
                items = self._marked()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple(self._taken(int(name[-1]))))
            case "EMPTY_DICT" | "DICT":
                entries = self._marked() if name == "DICT" else []
                self._push(Instance("builtins.dict"))
                self._set_items(entries)
            case "SETITEM" | "SETITEMS":
                self._set_items(self._taken(2) if name == "SETITEM" else self._marked())
            case "EMPTY_LIST" | "EMPTY_SET":
                self._push([])
            case "LIST" | "FROZENSET":
                self._push(self._marked())
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._append(self._taken(1) if name == "APPEND" else self._marked())
            case _:
                self._object_step(name, argument)

    def _object_step(self, name: str, argument: Any) -> None:
        match name:
            case "REDUCE" | "NEWOBJ":
                self._call(*self._taken(2))
            case "BINPERSID":
                self._push(self.persistent(self.stack.pop()))
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "GLOBAL":
                self._push(_global(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                self._push(_global(*self._taken(2)))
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
                self._push(Global(f"extension {argument}"))
            case _:
                self._other_step(name)

    def _other_step(self, name: str) -> None:
        match name:
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._marked()
            case "DUP":
                self.stack.append(self.stack[-1])
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case _:
                raise ValueError(f"torch does not use {name}")


def read_pickles(source: ByteSource, count: int, persistent: Callable[[Any], Any]) -> tuple[list[Any], int]:
    """The first pickles of a source, and where they end. `persistent` gives a value for a persistent id."""
    machine = _Machine(source, persistent)
    try:
        return [machine.run() for _ in range(count)], machine.stream.tell()
    except (ValueError, LookupError, AttributeError, DeprecationWarning) as error:
        position = machine.stream.tell()
        if position >= source.size:
            cause = f"it is truncated or damaged: its pickle breaks off after {source.size} bytes"
            raise TensorError(cause, "Copy or save it again.") from error
        raise damaged(f"its pickle makes no sense at byte {position}") from error
