"""How a tensor will be stored: what carries over from its origin, and what the user changes."""

import math
from typing import NamedTuple

from h5py import h5d

from tensorcli.core.dtypes import DType, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Shape
from tensorcli.core.sink import Compression, TensorSpec
from tensorcli.formats.chunking import asked_chunks, carried_chunks, carried_compression, default_chunks
from tensorcli.formats.hdf5.read.nodes import Hdf5Tensor
from tensorcli.formats.hdf5.types import filters
from tensorcli.formats.hdf5.types.filters import Filter, Pipeline

_MAX_CHUNK_BYTES = (1 << 32) - 1
# The library's own copy cannot be interrupted, and uses one thread.
_MAX_OBJECT_COPY_BYTES = 32 << 20

_CODECS = {"gzip": filters.GZIP, "lzf": filters.LZF, "zstd": filters.ZSTD, "lz4": filters.LZ4}
_DEFAULT_LEVELS = {"gzip": 4, "zstd": 3}
_GZIP = Filter(filters.GZIP, (_DEFAULT_LEVELS["gzip"],))
# Which of the stored parameters were asked for. Each filter works out the others for its dataset.
_REQUESTED = {
    filters.SHUFFLE: slice(0),
    filters.NBIT: slice(0),
    filters.LZF: slice(0),
    filters.SZIP: slice(2),
    filters.SCALEOFFSET: slice(2),
    filters.BLOSC2: slice(7),
    filters.BITSHUFFLE: slice(3, None),
}
# These suit only some types and chunks, so they carry over only with both.
_PARTICULAR = (filters.SZIP, filters.NBIT, filters.SCALEOFFSET)


class StoragePlan(NamedTuple):
    # The bytes that it is known to need.
    size: int
    # The origin is copied by the library, as it is stored; then the rest is unused.
    as_is: bool = False
    keeps_type: bool = False
    # Of a kept array datatype. `chunks` ends in them.
    element_axes: Shape = ()
    chunks: Shape | None = None
    pipeline: Pipeline = ()
    # Something for the user to know.
    remark: str = ""


def hdf5_origin(spec: TensorSpec) -> Hdf5Tensor | None:
    return spec.origin if isinstance(spec.origin, Hdf5Tensor) else None


def origin_axes(spec: TensorSpec) -> tuple[int | None, ...]:
    """For each axis, the matching axis of the origin."""
    if spec.verbatim and spec.origin is not None:
        return tuple(range(len(spec.origin.shape or ())))
    return spec.axes or (None,) * len(spec.shape or ())


def is_partly_written(origin: Hdf5Tensor) -> bool:
    if origin.lies_outside or origin.offset is not None:
        return False
    return bool(origin.item().get_space_status() != h5d.SPACE_STATUS_ALLOCATED)


def _has_same_dtype(spec: TensorSpec, origin: Hdf5Tensor) -> bool:
    return spec.dtype is not None and origin.dtype is not None and spec.dtype == origin.dtype


def _takes_as_is(spec: TensorSpec, origin: Hdf5Tensor) -> bool:
    if spec.shape is None:
        return True
    if not spec.verbatim or not _has_same_dtype(spec, origin) or spec.chunks or spec.compression:
        return False
    if origin.lies_outside or origin.element.has_references or origin.shape != origin.stored_shape:
        return False
    # The library's copy of a variable-length fill value still points into the old file.
    if origin.element.dtype.hasobject and origin.has_fill_value:
        return False
    if not all(step.is_lossless for step in origin.pipeline):
        return True
    # The library's copy would give the dataset a datatype of its own.
    return not origin.has_committed_type and (
        origin.stored_bytes <= _MAX_OBJECT_COPY_BYTES or origin.element.dtype.hasobject
    )


def _compressor(compression: Compression) -> Pipeline:
    if compression.codec == "none":
        return ()
    default = _DEFAULT_LEVELS.get(compression.codec)
    level = default if compression.level is None else compression.level
    return (Filter(_CODECS[compression.codec], () if default is None or level is None else (level % 2**32,)),)


def _origin_pipeline(spec: TensorSpec) -> Pipeline:
    if origin := hdf5_origin(spec):
        return origin.pipeline
    carried = carried_compression(spec)
    if spec.origin is None or carried.codec == "none":
        return ()
    shuffle = (Filter(filters.SHUFFLE),) if "shuffle" in spec.origin.storage().remarks else ()
    # Any other codec would need a plug-in, which plain h5py and netCDF4 lack.
    return shuffle + (_compressor(carried) if carried.codec == "gzip" else (_GZIP,))


def _with_compressor(pipeline: Pipeline, compressor: Pipeline) -> Pipeline:
    codes = {step.code for step in pipeline}
    shuffle = (Filter(filters.SHUFFLE),) if filters.SHUFFLE in codes and compressor else ()
    checksum = (Filter(filters.FLETCHER32),) if filters.FLETCHER32 in codes else ()
    return shuffle + compressor + checksum


def _pipeline(spec: TensorSpec, dtype: DType, *, is_alike: bool) -> tuple[Pipeline, str]:
    pipeline, remark = _origin_pipeline(spec), ""
    unfit = [
        step
        for step in pipeline
        if not step.is_lossless
        or (step.code in _PARTICULAR and not is_alike)
        or (dtype.hasobject and step.compresses and step.code not in _CODECS.values())
    ]
    if spec.compression is not None:
        pipeline = _with_compressor(pipeline, _compressor(spec.compression))
    elif unfit:
        pipeline = _with_compressor(pipeline, (_GZIP,))
        why = "does not suit the new type or chunks" if unfit[0].is_lossless else "could change the values"
        remark = f"{unfit[0].name} {why}, so gzip takes its place"
    # The chunks of variable-length data hold only pointers, which the library lets no other filter have.
    steps = (step for step in pipeline if step.compresses or not dtype.hasobject)
    return tuple(
        Filter(step.code, step.values[_REQUESTED.get(step.code, slice(None))]) for step in steps
    ), remark


def _carried_chunks(spec: TensorSpec, shape: Shape) -> Shape | None:
    if origin := hdf5_origin(spec):
        return carried_chunks(origin.chunks, origin_axes(spec), shape)
    return None if spec.origin is None else carried_chunks(spec.origin.storage().chunks, spec.axes, shape)


def plan_storage(spec: TensorSpec, *, is_alone: bool) -> StoragePlan:
    origin = hdf5_origin(spec)
    if origin is not None and _takes_as_is(spec, origin):
        is_ignored = (spec.chunks or spec.compression) and not origin.is_null
        remark = "what cannot be read keeps its chunks and compression" if is_ignored else ""
        return StoragePlan(origin.stored_bytes, as_is=True, remark=remark)
    shape, dtype = spec.shape, spec.dtype
    assert shape is not None and dtype is not None
    element_axes: Shape
    keeps_type, element_axes = False, ()
    if origin is not None and _has_same_dtype(spec, origin) and not origin.is_matlab_empty:
        # A stored type that is narrower than its NumPy form, such as a 12-bit integer, might not hold
        # the values that other inputs bring.
        keeps_type = spec.facts.labels == origin.labels and (
            spec.verbatim or origin.element.plain or not is_number(dtype)
        )
        element_axes = origin.element.axes if spec.verbatim else ()
    rank, size = len(shape) - len(element_axes), math.prod(shape) * dtype.itemsize
    carried = _carried_chunks(spec, shape)
    chunks = asked_chunks(spec.chunks, shape, is_alone=is_alone) if spec.chunks else carried
    if not rank:
        return StoragePlan(size, False, keeps_type, element_axes)
    is_alike = (
        origin is not None
        and keeps_type
        and element_axes == origin.element.axes
        and chunks == origin.chunks
        and (spec.verbatim or all(map(int.__le__, chunks or (), shape)))
    )
    pipeline, remark = _pipeline(spec, dtype, is_alike=is_alike)
    if chunks is None and (pipeline or spec.facts.unlimited_axes):
        chunks = default_chunks(shape[:rank], math.prod(element_axes) * dtype.itemsize)
    if chunks is not None:
        chunks = chunks[:rank] + element_axes
        if math.prod(chunks) * dtype.itemsize > _MAX_CHUNK_BYTES:
            raise TensorError(f"chunks of {chunks} reach HDF5's limit of 4 GiB", "Give smaller --chunks.")
        if pipeline or (origin is not None and is_partly_written(origin)):
            size = 0
    return StoragePlan(size, False, keeps_type, element_axes, chunks, pipeline, remark)
