"""What .npz, safetensors and Zarr share: members' names and their bytes."""

import math
import os
from collections.abc import Iterable, Iterator

from tensorcli.core import interrupts
from tensorcli.core.address import normal_name
from tensorcli.core.errors import note
from tensorcli.core.sink import TensorSpec
from tensorcli.formats.chunking import wanted_compression
from tensorcli.storage.file_array import DataFile, write_all

_PIECE_BYTES = 1 << 20


def addressable_names(keys: Iterable[str], path: str) -> dict[str, str]:
    """A normal name of its own for each key: "a//b" beside "a/b" must not hide it."""
    names = {key: normal_name(key) for key in keys}
    taken = {name for key, name in names.items() if key == name} | {""}
    for key, normal in names.items():
        if key != normal or not key:
            while names[key] in taken:
                names[key] += "_"
            taken.add(names[key])
            if names[key] != normal:
                note(f"{path}: no address can spell the name {key!r}, so it goes by {names[key]!r}")
    return names


def is_unicode(text: str) -> bool:
    """False for the stand-ins that Python makes of bytes that are not UTF-8."""
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


def read_pieces(file: DataFile, start: int, stop: int) -> Iterator[memoryview]:
    """A range of a file's bytes. Each piece is valid until the next."""
    buffer = memoryview(bytearray(min(_PIECE_BYTES, stop - start)))
    with file.opened() as descriptor:
        for offset in range(start, stop, _PIECE_BYTES):
            interrupts.checkpoint()
            piece = buffer[: stop - offset]
            file.read_exactly(descriptor, piece, offset)
            yield piece


def write_pieces(file: DataFile, offset: int, pieces: Iterable[bytes | memoryview]) -> int:
    """Write from `offset` on, and give the offset after the last piece."""
    with file.opened(os.O_WRONLY) as descriptor:
        for piece in pieces:
            write_all(descriptor, memoryview(piece), offset)
            offset += len(piece)
    return offset


def plain_bytes(spec: TensorSpec) -> int:
    assert spec.shape is not None and spec.dtype is not None
    return math.prod(spec.shape) * spec.dtype.itemsize


def least_room(specs: Iterable[TensorSpec]) -> int:
    """The free space without which there is no use in starting. No codec shrinks data beyond 2^15 times."""
    return sum(plain_bytes(spec) >> (0 if wanted_compression(spec).codec == "none" else 15) for spec in specs)
