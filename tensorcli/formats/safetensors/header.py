"""The header of a safetensors file: its length in 8 bytes, then JSON that places every tensor."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import DType, named
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.formats.members import is_unicode
from tensorcli.storage.source import ByteSource

MAX_HEADER_BYTES = 100_000_000
METADATA_KEY = "__metadata__"

# Each code's name and bits.
_NUMBERS = {
    "BOOL": ("bool", 8),
    **{f"I{bits}": (f"int{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits) for bits in (8, 16, 32, 64)},
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    "BF16": ("bfloat16", 16),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "C64": ("complex64", 64),
}
_PACKED = {"F4": ("float4_e2m1fn", 4), "F6_E2M3": ("float6_e2m3fn", 6), "F6_E3M2": ("float6_e3m2fn", 6)}
_TYPES = _NUMBERS | _PACKED


def type_name(code: str) -> str:
    """The type's name as `dtype_name` gives it, without the import that a narrow float would need."""
    return _TYPES[code][0] if code in _TYPES else code


@cache
def stored_dtype(code: str) -> DType | None:
    """None for a type that is packed or unknown."""
    if code not in _NUMBERS:
        return None
    dtype = named(type_name(code))
    return dtype.newbyteorder("<") if dtype.byteorder == "=" and not np.little_endian else dtype


def type_code(dtype: DType) -> str | None:
    wanted = dtype.name
    return next((code for code, (name, _) in _NUMBERS.items() if name == wanted), None)


class Entry(NamedTuple):
    code: str
    shape: Shape
    # Counted from the end of the header.
    start: int
    size: int

    @property
    def alignment(self) -> int:
        # Of an unknown type only the size tells.
        return max(1, _TYPES[self.code][1] // 8) if self.code in _TYPES else math.gcd(self.size, 8)


class Header(NamedTuple):
    entries: dict[str, Entry]
    metadata: dict[str, str]
    # Where the data starts.
    size: int


def _damaged(what: str) -> TensorError:
    return TensorError(f"the safetensors header is damaged: {what}", "Copy or write the file again.")


def _truncated(length: int, what: str, needed: int) -> TensorError:
    return TensorError(
        f"it is truncated: it has {length} bytes, and {what} {needed}", "Copy or download it again."
    )


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} comes twice")
    if not is_unicode("".join(found)):
        raise ValueError("a key is not Unicode")
    return found


def json_object(text: bytes) -> dict[str, Any]:
    """A ValueError says what is wrong."""
    try:
        found = json.loads(text.decode("utf-8-sig"), object_pairs_hook=_unique_keys)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from error
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object")
    return found


def _is_counts(value: Any) -> bool:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 1 << 63 for n in value)


def _entry(key: str, fields: Any) -> Entry:
    if not isinstance(fields, dict):
        raise _damaged(f"{key!r} does not describe a tensor")
    code, shape, offsets = fields.get("dtype"), fields.get("shape"), fields.get("data_offsets")
    if not isinstance(code, str) or not code.isascii():
        raise _damaged(f"{key!r} has no dtype")
    if not isinstance(shape, list) or not _is_counts(shape) or len(shape) > 1024:
        raise _damaged(f"the shape of {key!r} is {shape!r:.80}")
    if (
        not isinstance(offsets, list)
        or not _is_counts(offsets)
        or len(offsets) != 2
        or offsets[0] > offsets[1]
    ):
        raise _damaged(f"the data_offsets of {key!r} are {offsets!r:.80}")
    entry = Entry(code, tuple(shape), offsets[0], offsets[1] - offsets[0])
    if math.prod(filter(None, shape)) >= 1 << 63:
        raise _damaged(f"the shape of {key!r}, {shape!r:.80}, is too large for any file")
    if code in _TYPES and (bits := math.prod(shape) * _TYPES[code][1]) != 8 * entry.size:
        raise _damaged(
            f"{key!r} is {type_name(code)} {entry.shape}, which needs {-(-bits // 8)} bytes, "
            f"and its data_offsets {offsets} give it {entry.size}"
        )
    return entry


def _check_tiling(header: Header, length: int) -> None:
    """The tensors must cover the data exactly, as the safetensors library demands too."""
    end, previous = 0, ""
    for key, entry in sorted(header.entries.items(), key=lambda item: (item[1].start, item[1].size)):
        if entry.start < end:
            raise _damaged(f"the data of {key!r} overlaps that of {previous!r}")
        if entry.start > end:
            raise _damaged(f"the data_offsets leave a hole of {entry.start - end} bytes before {key!r}")
        end, previous = end + entry.size, key
    if header.size + end > length:
        raise _truncated(length, "its tensors need", header.size + end)
    if header.size + end < length:
        raise _damaged(f"its tensors end at byte {header.size + end}, and the file has {length} bytes")


def read_header(source: ByteSource) -> Header:
    stream, length = source.stream(), source.size
    size = int.from_bytes(stream.read(8), "little")
    if length >= 8 and size > MAX_HEADER_BYTES:
        raise TensorError(
            f"its safetensors header claims {size} bytes, more than the limit of 100 MB",
            "Check that it is a safetensors file, and a whole one.",
        )
    if 8 + size > length:
        raise _truncated(length, "its header needs", 8 + size if length >= 8 else 8)
    try:
        fields = json_object(stream.read(size))
    except ValueError as error:
        raise _damaged(str(error)) from error
    metadata = fields.pop(METADATA_KEY, None) or {}
    if not isinstance(metadata, dict) or not all(
        isinstance(v, str) and is_unicode(v) for v in metadata.values()
    ):
        raise _damaged(f"{METADATA_KEY} holds something other than strings")
    header = Header({key: _entry(key, value) for key, value in fields.items()}, metadata, 8 + size)
    _check_tiling(header, length)
    return header


def header_bytes(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> bytes:
    fields: dict[str, Any] = {METADATA_KEY: metadata} if metadata else {}
    for key, (code, shape, start, size) in entries.items():
        fields[key] = {"dtype": code, "shape": shape, "data_offsets": [start, start + size]}
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise TensorError(
            f"the safetensors header would have {len(text)} bytes, more than the limit of 100 MB",
            "Write fewer tensors to each file.",
        )
    return len(text).to_bytes(8, "little") + text
