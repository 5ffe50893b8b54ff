"""Stored tensors read another way: as another type of the same size, or as one field of records."""

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType, dtype_name, is_extension_float, native
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, check_rank, to_slices
from tensorcli.core.tensor import Source


class Recast(Source):
    def __init__(self, base: Source, shape: Shape, dtype: DType) -> None:
        added = len(shape) - base.ndim
        order, chunks, phase = base.grain
        grain = Grain(
            (*order, *range(base.ndim, len(shape))), chunks + shape[base.ndim :], phase + (0,) * added
        )
        super().__init__(shape, dtype, grain._replace(chunks=tuple(max(1, size) for size in grain.chunks)))
        self.base = base
        self.path = base.path
        self.decode_bytes = max(base.decode_bytes, base.dtype.itemsize)
        self.element_bytes = max(
            base.element_bytes // max(1, int(np.prod(shape[base.ndim :]))), dtype.itemsize
        )


class Reinterpreted(Recast):
    """The bits of each value as `dtype`. A byte order other than the stored one swaps them first."""

    def __init__(self, base: Source, stored: DType, dtype: DType) -> None:
        if base.dtype.hasobject or base.dtype.itemsize != dtype.itemsize:
            size = "no fixed size" if base.dtype.hasobject else f"{base.dtype.itemsize} bytes"
            raise TensorError(
                f"--view {dtype_name(dtype)} has {dtype.itemsize} bytes, "
                f"and the stored {dtype_name(stored)} {size}",
                "View a type of the same size, or convert with --dtype.",
            )
        super().__init__(base, base.shape, native(dtype))
        self.stored = stored
        self.viewed = dtype if stored.isnative else dtype.newbyteorder(stored.byteorder)

    def load(self, region: Region) -> HostArray:
        return (
            self.base.load(region)
            .astype(self.stored, copy=False)
            .view(self.viewed)
            .astype(self.dtype, copy=False)
        )


class Field(Recast):
    """One field of records. A field that is an array adds its axes."""

    def __init__(self, base: Source, name: str) -> None:
        field = base.dtype[name]
        check_rank(base.ndim + field.ndim)
        super().__init__(base, base.shape + field.shape, field.base)
        self.name = name

    def load(self, region: Region) -> HostArray:
        rank = self.base.ndim
        values = self.base.load(region[:rank])[self.name]
        return np.array(values[(slice(None),) * rank + to_slices(region[rank:])] if region else values)


def pick_field(source: Source, path: str) -> Source:
    """The field `path`, where a dot or a slash leads into a nested record."""
    names = source.dtype.names or ()
    if path in names:
        return Field(source, path)
    if is_extension_float(source.dtype) and source.dtype.itemsize == 1 and path == dtype_name(source.dtype):
        # Where the float is stored as a record, this is its one field.
        return Reinterpreted(source, source.dtype, np.dtype(np.uint8))
    for name in names:
        if path.startswith((f"{name}.", f"{name}/")):
            return pick_field(Field(source, name), path[len(name) + 1 :])
    hint = f"Its fields are: {', '.join(names)}." if names else "Leave out --field."
    raise TensorError(f"{dtype_name(source.dtype)} has no field '{path}'", hint)
