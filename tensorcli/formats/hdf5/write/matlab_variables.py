"""Keeping what is written loadable in MATLAB, which takes a variable's type from its attributes."""

import math
from functools import partial
from typing import Any

import numpy as np
from h5py import h5d, h5p, h5s, h5t

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import DType, dtype_name, native
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import Facts
from tensorcli.core.notes import note
from tensorcli.core.regions import Region
from tensorcli.core.sink import ConvertingSlot, Encoder, Slot, TensorSpec
from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.read.nodes import Hdf5Object
from tensorcli.formats.hdf5.write.attributes import remove_attribute, write_value
from tensorcli.formats.hdf5.write.draft import track_attribute_order


def turned(spec: TensorSpec) -> TensorSpec:
    """The tensor as MATLAB stores it: with its axes reversed, and text as character codes."""
    shape, dtype, attrs, origin = spec.shape, spec.dtype, spec.attrs, spec.origin
    if shape is None or dtype is None or (isinstance(origin, Hdf5Object) and origin.file.is_matlab):
        return spec
    if dtype.kind == "U":
        shape, dtype = (*(shape or (1,)), dtype.itemsize // 4), np.dtype("u2")
        attrs = {**attrs, matlab.CLASS: b"char", matlab.DECODE: np.int32(2)}
        spec = spec._replace(attrs=attrs, changed_attrs=frozenset(attrs), chunks=None)
    axes = (*spec.axes, *[None] * len(shape))[: len(shape)][::-1]
    facts = Facts(shape[::-1], dtype, spec.facts.layout)
    return spec._replace(facts=facts, chunks=spec.chunks and spec.chunks[::-1], axes=axes, verbatim=False)


def _turn(encoder: Encoder, stored: DType, region: Region, block: HostArray) -> Any:
    if block.dtype.kind == "U":
        letters = np.ascontiguousarray(block).view("u4").reshape(*block.shape or (1,), -1)
        if letters.max() > 0xFFFF:
            raise TensorError("it has a letter that does not fit in one of MATLAB's 16-bit characters")
        region, block = (*(region or (range(1),)), range(letters.shape[-1])), letters
    return encoder(region[::-1], block.T.astype(native(stored), copy=False))


def turning(slot: Slot, rank: int, stored: DType) -> Slot:
    grain = slot.grain.pick(range(len(slot.grain.order))[::-1][:rank])
    return ConvertingSlot(slot, grain, partial(_turn, slot.encoder, stored))


def complex_type(dtype: DType) -> Id:
    """MATLAB's complex type. h5py would call the parts r and i."""
    part = f"f{dtype.itemsize // 2}"
    return h5t.py_create(np.dtype([("real", part), ("imag", part)]))


def is_empty_variable(spec: TensorSpec) -> bool:
    assert spec.shape is not None and spec.dtype is not None
    return not math.prod(spec.shape) and matlab.class_of(spec.dtype) is not None


def create_empty(group: Id, last: bytes, spec: TensorSpec, links: Id) -> Id:
    """MATLAB stores an empty array as its shape."""
    lengths = np.array((spec.shape or ())[::-1], "u8")
    creation = track_attribute_order(h5p.create(h5p.DATASET_CREATE))
    dataset = h5d.create(group, last, h5t.STD_U64LE, h5s.create_simple(lengths.shape), creation, links)
    dataset.write(h5s.ALL, h5s.ALL, lengths)
    return dataset


def describe_group(group: Id, name: str) -> None:
    # MATLAB's own groups, such as #refs#, are no variables.
    if not name.startswith("#"):
        write_value(group, matlab.CLASS, b"struct")


def _keeps_class(spec: TensorSpec) -> bool:
    """Whether the MATLAB class from its origin still holds, such as `char`, or none for a sparse part."""
    origin = spec.origin
    if (
        origin is None
        or origin.dtype is None
        or spec.dtype is None
        or native(origin.dtype) != native(spec.dtype)
    ):
        return False
    is_matlabs_own = isinstance(origin, Hdf5Object) and origin.file.is_matlab and spec.verbatim
    return is_matlabs_own or matlab.CLASS in spec.attrs


def describe_tensor(dataset: Id, spec: TensorSpec, *, as_is: bool, in_matlab_file: bool) -> None:
    """Make the attributes true of the dataset, whatever it carried from its origin."""
    if not (in_matlab_file or matlab.CLASS in spec.attrs) or spec.shape is None or spec.dtype is None:
        return
    if not as_is:
        remove_attribute(dataset, matlab.EMPTY)
        if in_matlab_file and is_empty_variable(spec):
            write_value(dataset, matlab.EMPTY, np.uint8(1))
    if _keeps_class(spec) or matlab.CLASS in spec.changed_attrs:
        return
    remove_attribute(dataset, matlab.DECODE)
    remove_attribute(dataset, matlab.CLASS)
    if (name := matlab.class_of(spec.dtype)) is not None:
        write_value(dataset, matlab.CLASS, name.encode())
    elif in_matlab_file:
        note(f"MATLAB has no class for {dtype_name(spec.dtype)}, so it cannot load such tensors; see --dtype")
    if name == "logical":
        write_value(dataset, matlab.DECODE, np.int32(1))
