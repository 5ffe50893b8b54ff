"""Recognising the calls that would rebuild a torch tensor."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.dtypes import NUMBER_NAMES, bits_dtype, is_extension_float, named
from tensorcli.core.errors import TensorError
from tensorcli.core.quantization import Quantization
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.tensor import InMemory, Source
from tensorcli.formats.pytorch.arrays import (
    FLOAT4,
    ChannelDequantized,
    Float4Pairs,
    MappedSource,
    strided_array,
    viewed_as,
)
from tensorcli.formats.pytorch.pickles import Global, Instance, damaged
from tensorcli.formats.pytorch.storages import Buffer, is_count

_MAX_RANK = 1024
_QUANTIZED = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}
_FLOAT4_PAIRS = "float4_e2m1fn_x2"
_REBUILD = "torch._utils._rebuild_"


class TensorDescription(NamedTuple):
    """A tensor or an array, before it has a name."""

    shape: Shape | None
    type_name: str
    # Makes its source, and reads nothing. For what cannot be read, the reason.
    source: Callable[[], Source] | TensorError
    stored_bytes: int | None = None
    compression: str | None = None
    remarks: tuple[str, ...] = ()
    quantization: Quantization = Quantization()
    encoding: str | None = None
    # Equal for the tensors that are one view of one storage.
    view: Hashable = None


def counts(value: Any) -> Shape:
    """Read a shape or strides from a pickled value."""
    if isinstance(value, Instance) and value.maker == "torch.Size" and value.args:
        value = value.args[0]
    if not (isinstance(value, tuple | list) and len(value) <= _MAX_RANK and all(map(is_count, value))):
        raise damaged("the shape or the strides of a tensor are not counts")
    return tuple(value)


def shape_from(value: Any) -> Shape:
    shape = counts(value)
    if math.prod(filter(None, shape)) >= 1 << 59:
        raise damaged(f"the shape {shape!s:.80} is too large for any tensor")
    return shape


def _type_name(dtype: Any) -> str:
    if not isinstance(dtype, Global):
        raise damaged("a tensor has no dtype")
    return dtype.name.removeprefix("torch.")


def _source(buffer: Buffer, offset: int, shape: Shape, strides: Shape, name: str, bits: list[str]) -> Source:
    check_rank(len(shape))
    dtype = named(name)
    # NumPy cannot swap the bytes of the types that ml_dtypes adds.
    by_bits = buffer.is_big_endian and is_extension_float(dtype)
    stored = bits_dtype(dtype) if by_bits else dtype
    if buffer.is_big_endian == np.little_endian:
        stored = stored.newbyteorder()
    source = strided_array(buffer.data, offset, shape, stored, strides)
    if by_bits:
        source = MappedSource(source, partial(viewed_as, dtype), dtype)
    if "conj" in bits and dtype.kind == "c":
        source = MappedSource(source, np.conjugate, dtype)
    if "neg" in bits and dtype.kind != "b":
        source = MappedSource(source, np.negative, dtype)
    return source


def _view(
    buffer: Any, first: Any, size: Any, stride: Any, name: str | None, metadata: Any
) -> TensorDescription:
    """A view of a storage, whose own type it has unless `name` gives another."""
    shape, strides = shape_from(size), counts(stride)
    if not isinstance(buffer, Buffer) or not is_count(first) or len(shape) != len(strides):
        raise damaged("a tensor has no storage, or no place in it")
    name = name or _QUANTIZED.get(buffer.element, buffer.element)
    if name == _FLOAT4_PAIRS:
        return _float4(_view(buffer, first, size, stride, "uint8", None))
    if name not in NUMBER_NAMES:
        hint = "In Python, save it as another type; among many, leave it out with --exclude."
        return TensorDescription(shape, name, TensorError(f"tensorcli does not read torch.{name}", hint))
    itemsize = named(name).itemsize
    reach = first + 1 + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
    if 0 not in shape and reach * itemsize > buffer.size:
        raise damaged(
            f"a tensor of shape {shape!s:.80} reaches byte {reach * itemsize} of the storage {buffer.key!r}, "
            f"which has {buffer.size}"
        )
    offset = buffer.first * buffer.itemsize + first * itemsize
    # torch may leave a conjugation or a negation undone, and set a bit that says so.
    flags = metadata.pairs() if isinstance(metadata, Instance) and len(metadata.entries) <= 16 else []
    bits = [key for key, is_set in flags if is_set is True and key in ("conj", "neg")]
    count = math.prod(shape)
    return TensorDescription(
        shape,
        name,
        partial(_source, buffer, offset, shape, strides, name, bits),
        None if buffer.compression else (min(count, reach - first) * itemsize if count else 0),
        buffer.compression,
        ("big-endian",) if buffer.is_big_endian else (),
        view=(id(buffer.data), offset, shape, strides, name, *bits) if count else None,
    )


def _float4(pairs: TensorDescription) -> TensorDescription:
    """Describe a float4 tensor. torch counts its last axis in bytes, each of which holds two values."""
    shape, source = pairs.shape, pairs.source
    assert shape is not None and callable(source)
    return pairs._replace(
        shape=(*shape[:-1], 2 * math.prod(shape[-1:])),
        type_name=FLOAT4,
        source=lambda: Float4Pairs(source()),
        encoding=FLOAT4,
    )


def whole_buffer(buffer: Buffer) -> TensorDescription:
    return _view(buffer, 0, (buffer.count,), (1,), None, None)


def _plain_tensor(value: Any) -> TensorDescription | None:
    """A part of another tensor. It cannot have parts of its own, which bounds the recursion."""
    is_plain = isinstance(value, Instance) and value.maker.startswith(f"{_REBUILD}tensor")
    return described_tensor(value) if is_plain else None


def _channel_numbers(value: Any, count: int) -> Callable[[], Source]:
    """The scales or the zero points of a tensor's channels."""
    if isinstance(value, list) and len(value) == count:
        return partial(_listed_numbers, value)
    found = _plain_tensor(value)
    if found and found.shape == (count,) and callable(found.source) and "complex" not in found.type_name:
        return found.source
    raise damaged("a quantized tensor lacks a scale or a zero point for each channel")


def _listed_numbers(numbers: list[Any]) -> Source:
    if not all(type(each) is float or (type(each) is int and is_count(abs(each))) for each in numbers):
        raise damaged("the scales or zero points of a quantized tensor are not numbers")
    return InMemory(np.array(numbers, np.float64))


def _quantized(integers: TensorDescription, element: str, parameters: Any) -> TensorDescription:
    source, shape = integers.source, integers.shape
    if isinstance(source, TensorError):
        return integers
    assert shape is not None
    match parameters:
        case (Global("torch.per_tensor_affine"), float(scale), int(zero_point)):
            return integers._replace(quantization=Quantization(None, scale, zero_point), view=None)
        case (Global(), scales, zero_points, int(axis)) if 0 <= axis < len(shape):
            parts = source, _channel_numbers(scales, shape[axis]), _channel_numbers(zero_points, shape[axis])
            return integers._replace(
                type_name="float32",
                source=lambda: ChannelDequantized(parts[0](), parts[1](), parts[2](), axis),
                encoding=f"{element} per channel",
                view=None,
            )
    raise damaged("a quantized tensor has no scale and zero point")


def _sparse(data: Any) -> TensorDescription:
    match data:
        # Coordinates, perhaps with a flag at the end; or compressed rows or columns.
        case (_, values, size) | (_, values, size, bool() | None) | (_, _, values, size):
            found = _plain_tensor(values)
        case _:
            raise damaged("a sparse tensor has no values")
    error = TensorError(
        "it is a sparse tensor, which tensorcli does not read", "In Python, save its to_dense()."
    )
    return TensorDescription(
        counts(size), found.type_name if found else "unknown", error, remarks=("sparse",)
    )


def described_tensor(call: Instance) -> TensorDescription | None:
    """None if it is not one of torch's calls that make a tensor."""
    if not call.maker.startswith(_REBUILD):
        return None
    match call.maker.removeprefix(_REBUILD), call.args:
        case "tensor_v2", (buffer, first, size, stride, *rest):
            return _view(buffer, first, size, stride, None, rest[2] if len(rest) > 2 else None)
        case "tensor_v3", (buffer, first, size, stride, _, _, dtype, *rest):
            return _view(buffer, first, size, stride, _type_name(dtype), rest[0] if rest else None)
        case "tensor", (buffer, first, size, stride):
            return _view(buffer, first, size, stride, None, None)
        case "qtensor", (buffer, first, size, stride, parameters, *_):
            return _quantized(_view(buffer, first, size, stride, None, None), buffer.element, parameters)
        case "sparse_tensor" | "sparse_csr_tensor", (_, data):
            return _sparse(data)
        case "meta_tensor_no_storage", (dtype, size, *_):
            error = TensorError(
                "it was saved from the meta device, so it has no values", "Save the real tensor."
            )
            return TensorDescription(shape_from(size), _type_name(dtype), error)
        case "wrapper_subclass", (Global(subclass), dtype, size, *_):
            error = TensorError(
                f"it is a {subclass}, whose values only its own code knows", "Save a plain tensor."
            )
            return TensorDescription(shape_from(size), _type_name(dtype), error)
        case "nested_tensor", _:
            error = TensorError(
                "it is a nested tensor, which has no one shape", "In Python, save its unbind()."
            )
            return TensorDescription(None, "unknown", error)
        case "tensor" | "tensor_v2" | "tensor_v3" | "qtensor", _:
            raise damaged("a tensor lacks its storage, offset, shape or strides")
    error = TensorError(f"it is made by {call.maker}, which tensorcli does not know", "Save a plain tensor.")
    return TensorDescription(None, "unknown", error)
