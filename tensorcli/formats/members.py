"""What the formats of many tensors share: the names and sizes of their members."""

import math
from collections.abc import Iterable

from tensorcli.core.address import normal_name
from tensorcli.core.errors import TensorError
from tensorcli.core.notes import note
from tensorcli.core.sink import TensorSpec
from tensorcli.formats.chunking import wanted_compression


def addressable_names(keys: Iterable[str], path: str) -> dict[str, str]:
    """A distinct, normalized name for each key, so that "a//b" does not hide "a/b"."""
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


def unread_rest(size: int, number: int, cause: str) -> TensorError:
    """The error for the bytes after the `number` good parts of a file that was saved to several times."""
    return TensorError(
        f"the last {size} bytes of its file cannot be read: {cause}",
        f"Name what comes before them, as in FILE:0, or add --exclude {number}.",
    )


def is_unicode(text: str) -> bool:
    """False if the text has the surrogates that Python makes of bytes which are not UTF-8."""
    return text.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in text)


def plain_bytes(spec: TensorSpec) -> int:
    assert spec.shape is not None and spec.dtype is not None
    return math.prod(spec.shape) * spec.dtype.itemsize


def least_room(specs: Iterable[TensorSpec]) -> int:
    """The least free space worth starting with. No codec shrinks data more than 2^15 times."""
    return sum(plain_bytes(spec) >> (0 if wanted_compression(spec).codec == "none" else 15) for spec in specs)


def is_possible_shape(shape: tuple[int, ...]) -> bool:
    """Whether NumPy can describe it. The size of a file does not bound the axes of an empty tensor."""
    return all(length >= 0 for length in shape) and math.prod(filter(None, shape)) < 1 << 59
