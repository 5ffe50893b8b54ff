"""The arrays of a MATLAB file. Plain numbers are read where they lie; SciPy decodes the rest."""

import io
import math
import zlib
from collections import Counter
from functools import partial
from importlib.util import find_spec

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError, missing_extra
from tensorcli.core.nodes import Container, Storage, TensorNode
from tensorcli.core.regions import Region, Shape, shape_of, to_slices
from tensorcli.core.tensor import Source
from tensorcli.formats.base import FlatContainer, PlainTensorNode, ReadContext, UnreadableTensor
from tensorcli.formats.matlab.directory import (
    HEADER_BYTES,
    Array,
    StoredVariable,
    damaged,
    inflated,
    variables_of_version_4,
    variables_of_version_5,
)
from tensorcli.formats.members import addressable_names
from tensorcli.storage.cache import RunCaches
from tensorcli.storage.file_array import FileArray
from tensorcli.storage.source import ByteSource
from tensorcli.storage.spill import Spill

# Enough for the commands that make several passes. An array that is needed more often goes to --scratch.
_MOST_DECODINGS = 3
_KNOWN_ARRAYS = 1 << 14
_REMEDIES = {
    "sparse matrix": "Save full(x) in MATLAB.",
    "object": "Save its numbers, or struct(x), in MATLAB.",
}


def unreadable(file: Container, name: str, kind: str) -> TensorNode:
    hint = _REMEDIES.get(kind, "Among many, leave it out with --exclude.")
    error = TensorError(f"it is a MATLAB {kind}, which tensorcli does not read", hint)
    return UnreadableTensor(file, name, "matlab", error, kind)


def _column_major(shape: Shape) -> tuple[int, ...]:
    return tuple(reversed(range(len(shape))))


class _InPlace(Source):
    def __init__(self, file: ByteSource, array: Array, dtype: DType) -> None:
        order = _column_major(array.shape)
        super().__init__(array.shape, dtype, Grain.of(len(order), order=order))
        self._parts = [FileArray(file, offset, array.shape, stored, order) for offset, stored in array.parts]
        self.path = file.path

    def expect(self, region: Region) -> None:
        for part in self._parts:
            part.expect(region)

    def load(self, region: Region) -> HostArray:
        if not self._parts:
            return np.empty(shape_of(region), self.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            values = self._parts[0].load(region).astype(self.dtype, copy=False)
            if len(self._parts) > 1:
                values.imag = self._parts[1].load(region)
        return values


def as_strings(shape: Shape) -> tuple[Shape, DType]:
    """As SciPy gives text: the last axis runs along each string."""
    if shape[-1] >= 1 << 28:
        raise damaged(f"it has text with lines of {shape[-1]:,} letters")
    return (shape[:-1] if shape[-1] else (*shape[:-2], 0)), np.dtype(f"U{max(1, shape[-1])}")


class _Uses:
    """What a run has done with one decoded array."""

    decodings = 0
    spilled: FileArray | None = None


class _Decoded(Source):
    """An array that SciPy decodes whole, from a file that is made of it alone."""

    def __init__(
        self, file: ByteSource, header: bytes, variable: StoredVariable, array: Array, caches: RunCaches
    ) -> None:
        assert array.dtype is not None
        self._is_text = array.dtype.kind == "U"
        shape, dtype = as_strings(array.shape) if self._is_text else (array.shape, array.dtype)
        super().__init__(shape, dtype, Grain.of(len(shape), order=_column_major(shape)))
        self._file, self._header, self._array, self._caches = file, header, array, caches
        self._variable, self.path = variable._replace(arrays=[]), file.path
        self._is_member = len(array.path) > 1 and variable.inflated_bytes is not None
        # Its bytes, SciPy's array of them, and that in the type of its class.
        self.decode_bytes = (
            2 * len(array.span) + self.nbytes + ((variable.inflated_bytes or 0) if self._is_member else 0)
        )

    def _inflate(self) -> bytearray:
        content, size = bytearray(), self._variable.inflated_bytes or 0
        for piece in inflated(self._file, self._variable.span):
            content += piece
            if len(content) > size + 8:
                raise damaged("a variable is longer than it says")
        return content

    def _alone(self) -> bytes:
        span, size = self._variable.span, self._variable.inflated_bytes
        if size is None:
            return self._header + self._file.read(self._array.span.start, len(self._array.span))
        if not self._is_member:
            return self._header + self._file.read(span.start, len(span))
        content = self._caches.kept("inflated MATLAB", self._file.identity, span, self._inflate, size)
        return self._header + memoryview(content)[self._array.span.start : self._array.span.stop]

    def _decode(self) -> HostArray:
        from scipy.io.matlab import MatReadError, loadmat

        # SciPy would otherwise keep only the low byte of each letter.
        options = {"uint16_codec": f"utf-16-{'le' if self._header.endswith(b'IM') else 'be'}"}
        stream = io.BytesIO(self._alone())
        try:
            with np.errstate(all="ignore"):
                found = loadmat(stream, chars_as_strings=False, **(options if self._header else {}))
                values = [each for each in found.values() if isinstance(each, np.ndarray)][-1]
                if not self._is_text:
                    return values.astype(self.dtype, copy=False).reshape(self.shape)
                return np.ascontiguousarray(values, "U1").view(self.dtype).reshape(self.shape)
        except (MatReadError, ValueError, TypeError, OSError, IndexError, zlib.error) as error:
            raise damaged(error).about(self._file.label) from error

    def _decode_counting(self, uses: _Uses) -> HostArray:
        """Decode, and count how often. Many inputs that are read in step evict each other at every block."""
        values = self._decode()
        uses.decodings += 1
        if uses.decodings > _MOST_DECODINGS:
            spill, data = Spill.of(self._caches), values.ravel("F").view(np.uint8).data
            start = spill.add(self._file.label, self.nbytes, [data])
            uses.spilled = FileArray(spill, start, self.shape, self.dtype, _column_major(self.shape))
        return values

    def load(self, region: Region) -> HostArray:
        owner, key = self._file.identity, (self._variable.span, self._array.span)
        uses: _Uses = self._caches.of("MATLAB uses").get(owner, key, _Uses, 1, _KNOWN_ARRAYS)
        if uses.spilled is not None:
            return uses.spilled.load(region)
        decode = partial(self._decode_counting, uses)
        values = self._caches.kept("MATLAB arrays", owner, key, decode, self.nbytes)
        # A view would keep the whole array in memory after the cache has let it go.
        return np.array(values[to_slices(region)])


class _DecodedTensor(PlainTensorNode):
    def open(self) -> Source:
        if find_spec("scipy") is None:
            raise missing_extra("compressed data or text in a MATLAB file", "scipy")
        return super().open()


class MatlabFile(FlatContainer):
    def __init__(self, source: ByteSource, caches: RunCaches) -> None:
        super().__init__(source.label)
        self._source, self._caches = source, caches
        self._header = source.read(0, HEADER_BYTES)
        # Version 4 has no header, and starts with a small number.
        if b"\0" in self._header[:4]:
            self._header, variables = b"", variables_of_version_4(source)
        elif len(self._header) < HEADER_BYTES:
            raise source.truncated(source.size, HEADER_BYTES)
        elif self._header[124:] in (b"\0\1IM", b"\1\0MI"):
            variables = variables_of_version_5(source, "<" if self._header.endswith(b"IM") else ">")
        else:
            raise damaged("its header has no version and byte order")
        found: dict[str, tuple[StoredVariable, Array]] = {}
        uses: Counter[str] = Counter()
        for variable in variables:
            for array in variable.arrays:
                # MATLAB itself writes structs in which two fields have one name.
                uses[key := "/".join(array.path)] += 1
                found[key if uses[key] == 1 else f"{key} ({uses[key]})"] = variable, array
        names = addressable_names(found, source.label)
        nodes = {name: self._node(name, *found[key]) for key, name in names.items()}
        self.list_tensors(nodes, in_creation_order=True)

    def _node(self, name: str, variable: StoredVariable, array: Array) -> TensorNode:
        if array.dtype is None:
            return unreadable(self, name, array.kind)
        is_compressed, is_text = variable.inflated_bytes is not None, array.dtype.kind == "U"
        stored_bytes = (
            len(variable.span) if len(array.path) == 1 else None if is_compressed else len(array.span)
        )
        storage = Storage("matlab", None, "gzip" if is_compressed else None, stored_bytes)
        if not math.prod(array.shape):
            shape, dtype = as_strings(array.shape) if is_text else (array.shape, array.dtype)
            empty = _InPlace(self._source, array._replace(shape=shape, parts=()), dtype)
            return PlainTensorNode(self, name, empty, dtype, storage)
        if is_compressed or is_text:
            decoded = _Decoded(self._source, self._header, variable, array, self._caches)
            return _DecodedTensor(self, name, decoded, decoded.dtype, storage)
        return PlainTensorNode(self, name, _InPlace(self._source, array, array.dtype), array.dtype, storage)


def open_container(source: ByteSource, context: ReadContext) -> Container:
    return MatlabFile(source, context.caches)
