"""Protocol Buffers' wire format, read in place: a long field is passed over, and only its span is kept."""

import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tensorcli.core import interrupts
from tensorcli.core.errors import TensorError
from tensorcli.storage.source import ByteSource

MAX_FIELDS = 10_000_000
# Of one message: the nodes, initializers and value infos of a graph, or the strings of a tensor.
MAX_ENTRIES = 1_000_000
MAX_HELD_BYTES = 100_000_000

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
LONGEST_VARINT = 10
_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}
# Enough for what lies between the data of two tensors.
_LEAST_READ_BYTES = 1 << 10
_MOST_READ_BYTES = 1 << 20
_WINDOWS = 8
# Few messages have more fields, and only those are counted before they are parsed.
_USUAL_FIELDS = 50_000
_STRIDE = 256
_CONTINUING_BYTES = bytes(range(0x80, 0x100))


class Field(NamedTuple):
    number: int
    kind: int
    # Where its content lies in the file, without the tag and the length.
    start: int
    stop: int
    # A varint's value, as int64.
    value: int = 0

    @property
    def key(self) -> tuple[int, int]:
        """The field's number and wire type. Both must match, or it is some other format's field."""
        return self.number, self.kind


def damaged(what: str) -> TensorError:
    return TensorError(f"it is not a valid ONNX file: {what}", "Copy or export it again.")


def beyond_limit(what: str) -> TensorError:
    return TensorError(what, "If it loads in the onnx package, save its tensors from there as a .npz.")


def _too_many_fields() -> TensorError:
    return beyond_limit(f"it has more than the limit of {MAX_FIELDS:,} fields")


def short_content() -> str:
    """A regex for a length below 128 followed by that many bytes. It has a case for each length."""
    return "(?:" + "|".join(rf"\x{size:02x}.{{{size}}}" for size in range(128)) + ")"


@cache
def _strides() -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Patterns that step over short fields far faster than Python does: delimited ones, and any."""

    def tag(kind: int) -> str:
        short, long = (
            "".join(f"\\x{code + kind:02x}" for code in range(*ends, 8)) for ends in ((8, 128), (128, 256))
        )
        return rf"(?:[{short}]|[{long}][\1-\x7f])"

    entry = tag(DELIMITED) + short_content()
    number = rf"{tag(VARINT)}[\x80-\xff]{{0,9}}[\0-\x7f]|{tag(FIXED32)}.{{4}}|{tag(FIXED64)}.{{8}}"
    entries, fields = (f"(?>{one}){{{_STRIDE}}}".encode() for one in (entry, f"{number}|{entry}"))
    return re.compile(entries, re.DOTALL), re.compile(fields, re.DOTALL)


class ProtobufReader:
    """One file while it is parsed. Messages are given as the field that holds them."""

    def __init__(self, file: ByteSource) -> None:
        self.file = file
        self.root = Field(0, DELIMITED, 0, file.size)
        # The latest reads, with their offsets. A message's last fields are often read before its first.
        self._windows: deque[tuple[int, bytes]] = deque(maxlen=_WINDOWS)
        self._start, self._data = 0, b""
        self._fields = self._held = 0

    def _show(self, start: int, stop: int) -> None:
        """Read, if need be, so that the current window has these bytes."""
        ahead = _LEAST_READ_BYTES
        for offset, data in self._windows:
            if offset <= start and stop <= offset + len(data):
                self._start, self._data = offset, data
                return
            if offset <= start <= offset + len(data) + _LEAST_READ_BYTES:
                # Reading goes on where it left off, so this is a long run of small fields.
                ahead = max(ahead, min(2 * len(data), _MOST_READ_BYTES))
        interrupts.checkpoint()
        self._start, self._data = start, self.file.read(start, max(stop - start, ahead))
        self._windows.append((self._start, self._data))

    def _overrun(self, message: Field, needed: int) -> TensorError:
        if message is self.root:
            return self.file.truncated(self.file.size, needed)
        return damaged(f"a field reaches byte {needed}, but what holds it ends at {message.stop}")

    def _varint(self, at: int, message: Field) -> tuple[int, int]:
        """Read a varint. Returns its value, and where it ends."""
        stop = min(at + LONGEST_VARINT, message.stop)
        if at < self._start or stop > self._start + len(self._data):
            self._show(at, stop)
        value = shift = 0
        for byte in self._data[at - self._start : stop - self._start]:
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value, at + shift // 7
        if stop < message.stop:
            raise damaged(f"the number at byte {at} does not end")
        raise self._overrun(message, stop + 1)

    def _count_field(self) -> None:
        self._fields += 1
        if self._fields > MAX_FIELDS:
            raise _too_many_fields()

    def _field_at(self, at: int, message: Field) -> Field:
        data, offset = self._data, at - self._start
        if (
            0 <= offset < len(data) - LONGEST_VARINT
            and 8 <= (tag := data[offset]) < 0x80
            and tag & 7 == DELIMITED
        ):
            # Most fields have one byte for their tag, and one for their length.
            length = data[offset + 1]
            if length < 0x80 and at + 2 + length <= message.stop:
                return Field(tag >> 3, DELIMITED, at + 2, at + 2 + length)
        tag, start = self._varint(at, message)
        number, kind, value = tag >> 3, tag & 7, 0
        if not number or kind not in (DELIMITED, VARINT, FIXED32, FIXED64):
            raise damaged(f"byte {at} starts no Protocol Buffers field")
        if kind == DELIMITED:
            length, start = self._varint(start, message)
            stop = start + length
        elif kind == VARINT:
            value, stop = self._varint(start, message)
        else:
            stop = start + _FIXED_BYTES[kind]
        if stop > message.stop:
            raise self._overrun(message, stop)
        return Field(number, kind, start, stop, _signed(value) if value >> 63 else value)

    def _refuse_if_too_long(self, message: Field) -> None:
        """Count the fields of a long message first, since parsing up to the limit would take seconds."""
        at, fields, entries = message.start, self._fields - _USUAL_FIELDS, 0
        of_entries, of_any = _strides()
        while at < message.stop:
            self._show(at, at + 1)
            window = self._data, at - self._start, message.stop - self._start
            if found := of_entries.match(*window) or of_any.match(*window):
                at, fields = self._start + found.end(), fields + _STRIDE
                entries += _STRIDE if found.re is of_entries else 0
            for _ in range(0 if found else _STRIDE):
                if at < message.stop:
                    field = self._field_at(at, message)
                    at, fields, entries = field.stop, fields + 1, entries + (field.kind == DELIMITED)
            if fields > MAX_FIELDS:
                raise _too_many_fields()
            if entries > MAX_ENTRIES:
                raise beyond_limit(f"a graph or tensor has more than the limit of {MAX_ENTRIES:,} entries")

    def fields(self, message: Field) -> Iterator[Field]:
        at, count = message.start, 0
        while at < message.stop:
            self._count_field()
            if (count := count + 1) == _USUAL_FIELDS:
                self._refuse_if_too_long(message)
            field = self._field_at(at, message)
            at = field.stop
            yield field

    def is_seen_to_be(self, pattern: re.Pattern[bytes], message: Field) -> bool:
        """Whether its bytes are at hand, and match. It reads nothing."""
        start, stop = message.start - self._start, message.stop - self._start
        return start >= 0 and stop <= len(self._data) and bool(pattern.fullmatch(self._data, start, stop))

    @property
    def is_long(self) -> bool:
        """Whether so much has been parsed that it pays to compile a pattern."""
        return self._fields > _USUAL_FIELDS

    def integers(self, field: Field) -> Iterator[int]:
        """The int64 values of a repeated field, which writers may store packed or one to a field."""
        at, room = field.start, MAX_FIELDS - self._fields
        for piece in self.file.pieces(at, field.stop) if field.stop - at > room else ():
            # Each value has one byte without the high bit.
            if (room := room - len(bytes(piece).translate(None, _CONTINUING_BYTES))) < 0:
                raise _too_many_fields()
        while at < field.stop:
            self._count_field()
            value, at = self._varint(at, field)
            yield _signed(value)

    def content(self, field: Field) -> bytes:
        self._held += field.stop - field.start
        if self._held > MAX_HELD_BYTES:
            raise beyond_limit(
                f"its names, notes and unpacked values pass the limit of {MAX_HELD_BYTES:,} bytes"
            )
        if field.start == field.stop:
            return b""
        if field.start < self._start or field.stop > self._start + len(self._data):
            self._show(field.start, field.stop)
        return self._data[field.start - self._start : field.stop - self._start]

    def text(self, field: Field) -> str:
        return self.content(field).decode("utf-8", "surrogateescape")

    def pair(self, message: Field) -> tuple[str, str]:
        """A key and its value."""
        texts = {each.number: self.text(each) for each in self.fields(message) if each.kind == DELIMITED}
        return texts.get(1, ""), texts.get(2, "")


def _signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
