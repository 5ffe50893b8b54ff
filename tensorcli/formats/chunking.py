"""The chunks and codec of a new tensor: as asked for, as its origin had them, or by default."""

import math
from collections.abc import Sequence

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.core.sink import Compression, TensorSpec

_CHUNK_BYTES = 1 << 20


def default_chunks(shape: Shape, itemsize: int) -> Shape:
    """Chunks of about 1 MiB, in whole rows where those fit, and cut evenly."""
    chunks, room = [], max(1, _CHUNK_BYTES // max(1, itemsize))
    for length in reversed([max(1, length) for length in shape]):
        chunks.append(-(-length // -(-length // room)))
        room = max(1, room // chunks[-1])
    return tuple(reversed(chunks))


def asked_chunks(asked: Shape, shape: Shape, *, is_alone: bool) -> Shape:
    """The chunks that the user asked for. Among tensors of different ranks, they apply to the last axes."""
    if is_alone and len(asked) != len(shape):
        raise TensorError(
            f"--chunks has {len(asked)} lengths, and the shape {shape} has {len(shape)}",
            "Give one length for each axis; -1 is a whole axis.",
        )
    aligned = ((1,) * len(shape) + asked)[len(asked) :]
    sizes = zip(aligned, shape, strict=True)
    return tuple(max(1, length if size == -1 else min(size, length)) for size, length in sizes)


def carried_chunks(old: Shape | None, axes: Sequence[int | None], shape: Shape) -> Shape | None:
    """The origin's chunks, adapted to a new shape. `axes` gives the old axis of each new one."""
    if old is None or all(axis is None for axis in axes):
        return None
    # An axis that is new, or reversed, has no length of chunk to go by.
    spare = math.prod(size for axis, size in enumerate(old) if axis not in axes)
    chunks = []
    for axis, length in zip(reversed(axes), reversed(shape), strict=True):
        chunks.append(max(1, min(spare, length)) if axis is None else old[axis])
        spare //= chunks[-1] if axis is None else 1
    return tuple(reversed(chunks))


def carried_compression(spec: TensorSpec) -> Compression:
    """The origin's compression. Its codec may be one that this format lacks."""
    carried = spec.origin.storage().compression if spec.origin else None
    codec, _, level = (carried or "none").partition(":")
    return Compression(codec, int(level) if level.isdecimal() else None)


def wanted_compression(spec: TensorSpec) -> Compression:
    return spec.compression or carried_compression(spec)
