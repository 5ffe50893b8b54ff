"""Scales and zero points that are tensors of their own: where they are, and which values each one covers."""

import math
from typing import NamedTuple

import numpy as np

from tensorcli.core.axes import Axis
from tensorcli.core.backend import HostArray
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape, normal_axis

# In an address, this stands for the name of the tensor that is being scaled.
NAME_FIELD = "{name}"


class Scaling(NamedTuple):
    """The options for scales. The scale and the zero point are each a number, an address or a template."""

    scale: float | str | None = None
    zero_point: int | str | None = None
    # An axis name is turned into a number for each tensor, before the scales are applied.
    axis: Axis | None = None
    # -1 is a whole axis.
    block: Shape | None = None

    @property
    def has_tensors(self) -> bool:
        return isinstance(self.scale, str) or isinstance(self.zero_point, str)

    @property
    def templates(self) -> list[str]:
        return [part for part in (self.scale, self.zero_point) if is_template(part) and isinstance(part, str)]


def is_template(part: object) -> bool:
    return isinstance(part, str) and NAME_FIELD in part


def powers_of_two() -> HostArray:
    """Decode the scales of the MX formats, in which each byte is an exponent and 255 is NaN."""
    return np.array([*(2.0 ** (byte - 127) for byte in range(255)), np.nan], np.float32)


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _advice(shape: Shape, given: Shape) -> str:
    lengths = _squeezed(given)
    if len(lengths) == 1 and lengths[0] in shape:
        return f"To lay them along one axis, add --scale-axis {shape.index(lengths[0])}."
    if len(given) == len(shape) and all(0 < count <= n for count, n in zip(given, shape, strict=True)):
        # If the last block is short, the shapes do not give the block size. It is nearly always a power of
        # two.
        pairs = list(zip(shape, given, strict=True))
        even = [-(-n // count) for n, count in pairs]
        powers = [
            1 << (size - 1).bit_length() if size < n else n for size, n in zip(even, shape, strict=True)
        ]
        fitting = [sizes for sizes in (powers, even) if block_counts(shape, tuple(sizes)) == given]
        if texts := dict.fromkeys(",".join(map(str, sizes)) for sizes in fitting):
            return f"If each covers a block, add its shape, such as --scale-block {' or '.join(texts)}."
    return "Say which values each covers, with --scale-axis or --scale-block."


def _stated_block(scaling: Scaling, shape: Shape) -> Shape:
    if scaling.block is None:
        axis = normal_axis(int(scaling.axis or 0), len(shape))
        return tuple(1 if at == axis else max(1, length) for at, length in enumerate(shape))
    if len(scaling.block) > len(shape):
        raise TensorError(
            f"--scale-block has {len(scaling.block)} axes, and the shape {shape} has {len(shape)}",
            "Give one length for each of the last axes.",
        )
    block = (1,) * (len(shape) - len(scaling.block)) + scaling.block
    return tuple(max(1, length) if size == -1 else size for size, length in zip(block, shape, strict=True))


def covered_block(scaling: Scaling, shape: Shape, given: Shape, address: str) -> Shape:
    """The shape of the block that each scale covers. The tensor has `shape`, and the scales have `given`."""
    whole_axes = tuple(max(1, length) for length in shape)
    if math.prod(given) == 1:
        return whole_axes
    if scaling.axis is None and scaling.block is None:
        padded = (1,) * (len(shape) - len(given)) + given
        if len(padded) > len(shape) or any(
            count not in (1, n) for count, n in zip(padded, shape, strict=True)
        ):
            raise TensorError(
                f"{address} has the shape {given}, which does not broadcast to {shape}", _advice(shape, given)
            )
        if len(given) == 1 and given[0] in shape[:-1]:
            raise TensorError(
                f"the {given[0]} scales of {address} fit more than one axis of {shape}",
                f"Say which with --scale-axis {shape.index(given[0])} or --scale-axis {len(shape) - 1}.",
            )
        return tuple(n if count == 1 else 1 for count, n in zip(padded, whole_axes, strict=True))
    block = _stated_block(scaling, shape)
    needed = block_counts(shape, block)
    if _squeezed(given) not in (_squeezed(needed), (math.prod(needed),)):
        how = f"axis {scaling.axis}" if scaling.block is None else f"blocks of {block}"
        raise TensorError(
            f"{address} has the shape {given}, and {shape} needs {_squeezed(needed) or (1,)} for {how}",
            _advice(shape, given),
        )
    return block


def block_counts(shape: Shape, block: Shape) -> Shape:
    return tuple(-(-length // size) for length, size in zip(shape, block, strict=True))
