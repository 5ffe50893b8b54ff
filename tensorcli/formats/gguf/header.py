"""The header of one GGUF file: its metadata, and where its tensors lie."""

import math
import struct
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import native
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import MAX_AXES, Shape
from tensorcli.formats.gguf.types import PLAIN_TYPES, block_type
from tensorcli.formats.members import is_possible_shape
from tensorcli.storage.source import ByteSource, has_more

MAX_HEADER_BYTES = 100_000_000
MAX_TENSORS = 250_000
MAX_KEYS = 100_000
MAX_STRINGS = 5_000_000
MAX_LISTS = 100_000
MAX_NESTING = 16

_DEFAULT_ALIGNMENT = 32
_FIRST_READ_BYTES = 16 << 10
# The types of metadata. A number's is its letter in `struct`, which NumPy reads the same way.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _LIST = 8, 9


class Entry(NamedTuple):
    name: str
    # In NumPy's order. The file has the innermost axis first.
    shape: Shape
    code: int
    # From the start of the file.
    offset: int
    # None if the type is unknown.
    size: int | None


def damaged(what: str) -> TensorError:
    return TensorError(f"it is not a valid GGUF file: {what}", "Copy or download it again.")


def _within(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise damaged(f"it claims {count:,} {what}, and the limit is {limit:,}")
    return count


class _Parser:
    """A position in the header. The header does not state its length, so it is fetched as it is needed."""

    def __init__(self, file: ByteSource, order: str, data: bytearray, at: int) -> None:
        self.file, self.order, self.data, self.at = file, order, data, at
        self._strings = self._lists = 0

    def _fetch_to(self, stop: int) -> None:
        if stop <= (have := len(self.data)):
            return
        if stop > self.file.size:
            raise TensorError(
                f"{self.file.label} is truncated or damaged: it has {self.file.size} bytes, "
                f"and its header reaches {stop}",
                "Copy or download it again.",
            )
        _within(stop, MAX_HEADER_BYTES, "bytes of header")
        # Reading ahead by a share of what has been read makes few reads, and goes little beyond the header.
        ahead = max(_FIRST_READ_BYTES, min(have // 2, 1 << 20))
        self.data += self.file.read(have, min(stop + ahead, MAX_HEADER_BYTES) - have)

    def _advance(self, count: int) -> int:
        start, self.at = self.at, self.at + count
        self._fetch_to(self.at)
        return start

    def integers(self, letters: str) -> tuple[int, ...]:
        form = self.order + letters
        return struct.unpack_from(form, self.data, self._advance(struct.calcsize(form)))

    def text(self) -> str:
        start = self._advance(*self.integers("Q"))
        return self.data[start : self.at].decode("utf-8", "surrogateescape")

    def _numbers(self, kind: int, count: int) -> Any:
        if kind not in _NUMBERS:
            raise damaged(f"its metadata has the unknown type {kind} before byte {self.at}")
        stored = np.dtype(self.order + _NUMBERS[kind])
        start = self._advance(count * stored.itemsize)
        return np.frombuffer(self.data, stored, count, start).astype(native(stored))

    def _pass_strings(self, count: int) -> None:
        """Skip a list of strings. A listing spends most of its time here, on the vocabulary."""
        length_at, data, at = struct.Struct(self.order + "Q").unpack_from, self.data, self.at
        last = len(data) - 8
        for left in range(count, 0, -1):
            if at > last:
                self._fetch_to(at + 8 * left)
                last = len(data) - 8
            at += 8 + length_at(data, at)[0]
        self._advance(at - self.at)

    def value(self, kind: int, *, decodes_lists: bool, depth: int = 1) -> Any:
        if kind == _STRING:
            return self.text()
        if kind != _LIST:
            return self._numbers(kind, 1)[0]
        _within(depth, MAX_NESTING, "levels of lists")
        inner, count = self.integers("IQ")
        if inner == _LIST:
            self._lists = _within(self._lists + count, MAX_LISTS, "lists inside lists")
            return [self.value(inner, decodes_lists=decodes_lists, depth=depth + 1) for _ in range(count)]
        if inner != _STRING:
            return self._numbers(inner, count)
        self._strings = _within(self._strings + count, MAX_STRINGS, "strings")
        if decodes_lists:
            return [self.text() for _ in range(count)]
        self._pass_strings(count)
        return None


def _byte_order(head: bytes) -> str:
    if not b"GGUF".startswith(head[:4]):
        if head[:4] in (b"lmgg", b"fmgg", b"tjgg"):
            raise TensorError(
                "it is in GGML's format, which came before GGUF",
                "Convert it with llama.cpp's convert_llama_ggml_to_gguf.py.",
            )
        raise damaged("it does not start with GGUF")
    # Nothing states the order, but the version is a small number.
    return ">" if head[4:6] == b"\0\0" else "<"


def _stored_size(name: str, shape: Shape, code: int) -> int | None:
    if not is_possible_shape(shape):
        raise damaged(f"{name!r} has the impossible shape {shape}")
    if code in PLAIN_TYPES:
        return math.prod(shape) * PLAIN_TYPES[code][1]
    if (blocks := block_type(code)) is None:
        return None
    if (row := shape[-1] if shape else 1) % blocks.values:
        raise damaged(f"{name!r} has rows of {row}, and {blocks.name} needs a multiple of {blocks.values}")
    return math.prod(shape) // blocks.values * blocks.size


def _entry(parser: _Parser) -> Entry:
    name = parser.text()
    rank = _within(parser.integers("I")[0], MAX_AXES, f"axes for {name!r}")
    *lengths, code, offset = parser.integers(f"{rank}QIQ")
    shape = tuple(reversed(lengths))
    return Entry(name, shape, code, offset, _stored_size(name, shape, code))


class Header:
    def __init__(self, file: ByteSource) -> None:
        self.file = file
        self._data = bytearray(file.read(0, _FIRST_READ_BYTES))
        self.order = _byte_order(bytes(self._data[:8]))
        parser = _Parser(file, self.order, self._data, 4)
        if (version := parser.integers("I")[0]) not in (2, 3):
            raise TensorError(
                f"it is GGUF version {version}, and tensorcli reads versions 2 and 3",
                "Convert the model again, with a current llama.cpp." if version == 1 else "",
            )
        tensors, keys = parser.integers("QQ")
        _within(tensors, MAX_TENSORS, "tensors")
        # The type and position of each value. Few commands want the vocabulary, so values are decoded lazily.
        self._places: dict[str, tuple[int, int]] = {}
        for _ in range(_within(keys, MAX_KEYS, "metadata keys")):
            key, (kind,) = parser.text(), parser.integers("I")
            if key in self._places:
                raise damaged(f"it has the key {key!r} twice")
            self._places[key] = (kind, parser.at)
            parser.value(kind, decodes_lists=False)
        entries = [_entry(parser) for _ in range(tensors)]
        self.entries = self._placed(entries, parser.at)

    def _value(self, key: str) -> Any:
        kind, at = self._places[key]
        return _Parser(self.file, self.order, self._data, at).value(kind, decodes_lists=True)

    def metadata(self) -> dict[str, Any]:
        return {key: self._value(key) for key in self._places}

    def integer(self, key: str) -> int | None:
        if key not in self._places:
            return None
        if not isinstance(value := self._value(key), np.integer):
            raise damaged(f"its {key} is not an integer")
        return int(value)

    def _placed(self, entries: list[Entry], end_of_header: int) -> list[Entry]:
        """The entries with offsets from the start of the file, checked against it and each other."""
        stated = self.integer("general.alignment")
        alignment = _DEFAULT_ALIGNMENT if stated is None else stated
        if alignment <= 0 or alignment & (alignment - 1):
            raise damaged(f"its general.alignment, {alignment}, is not a power of two")
        start = end_of_header + -end_of_header % alignment
        for entry in entries:
            if entry.offset % alignment:
                raise damaged(f"the offset of {entry.name!r} is not a multiple of its alignment, {alignment}")
        extents = sorted((entry.offset, entry.size or 1, entry.name) for entry in entries if entry.size != 0)
        for (offset, size, name), (next_offset, _, next_name) in pairwise(extents):
            if offset + size > next_offset:
                raise damaged(f"the data of {name!r} and {next_name!r} overlap")
        end = start + (extents[-1][0] + extents[-1][1] if extents else 0)
        if extents and end > self.file.size:
            raise self.file.truncated(self.file.size, end)
        end += -end % alignment
        if all(entry.size is not None for entry in entries) and has_more(self.file, end):
            raise TensorError(
                f"it has {self.file.size - end} bytes after its last tensor, as files joined by cat have",
                "Name the first part of a split model, with the others beside it; or download it again.",
            )
        return [entry._replace(offset=start + entry.offset) for entry in entries]
