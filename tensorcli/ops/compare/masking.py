"""`diff --mask`: leaving out positions, such as padding tokens, by making them zero on both sides."""

import math
from typing import NamedTuple

import numpy as np

from tensorcli.core.backend import HOST, Array, Backend
from tensorcli.core.dtypes import DType, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Broadcast, Mapped, sliced
from tensorcli.ops.execute.passes import stream_blocks
from tensorcli.ops.select.reading import ReadSettings
from tensorcli.ops.show.suggestions import can_be_named
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace

# A mask that is added to scores hides a place with about -10000, or less.
_ADDITIVE = -9000


class _Zeroing(NamedTuple):
    mask_dtype: DType

    def __call__(self, backend: Backend, region: Region, block: Array, mask: Array) -> Array:
        xp = backend.xp
        return xp.where(backend.widen(mask, self.mask_dtype) != 0, block, xp.zeros((), block.dtype))


class PositionMask(NamedTuple):
    # None for an array or a pipe, which no other command can name.
    address: str | None
    values: Tensor
    zeros: int

    def fits(self, tensor: Tensor) -> bool:
        return is_number(tensor.dtype) and tensor.shape[: self.values.ndim] == self.values.shape

    def left_out(self, tensor: Tensor) -> int:
        return self.zeros * math.prod(tensor.shape[self.values.ndim :])

    def apply(self, variable: Variable) -> Variable:
        values, mask = variable.values, self.values
        spread = Broadcast(
            sliced(mask, (*whole(mask.shape), *[None] * (values.ndim - mask.ndim))), values.shape
        )
        return variable.holding(Mapped(_Zeroing(mask.dtype), [values, spread], values.dtype))


def open_mask(work: Workspace, address: str) -> PositionMask:
    """The options that describe the two sides do not describe it."""
    variable = work._replace(reading=ReadSettings()).one(address)
    values = variable.values
    if not (is_number(values.dtype) and values.ndim and values.size):
        raise TensorError(f"the mask {variable.label} is no array of numbers", "Give one with 0 for padding.")
    kept = 0
    for _, stored in stream_blocks(work.engine, values):
        block = HOST.widen(stored, values.dtype)
        if block.dtype.kind == "f" and (block <= _ADDITIVE).any():
            raise TensorError(
                f"the mask {variable.label} is one to add to scores, so its zeros are the places to keep",
                "Turn it round with: tensorcli transform MASK -e 'x == 0' -o keep.npy",
            )
        kept += int(np.count_nonzero(block))
    if not kept:
        raise TensorError(
            f"the mask {variable.label} is all zeros, so it leaves nothing to compare",
            "It must be zero where values are left out, and not zero elsewhere.",
        )
    return PositionMask(
        variable.origin.address if can_be_named(variable.origin) else None, values, values.size - kept
    )
