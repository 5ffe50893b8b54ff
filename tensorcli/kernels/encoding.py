"""What stored numbers stand for. An encoding is plain data, and decoding undoes encoding.

Among real values a missing one is a NaN with no sign, and every other NaN has a sign. So the two can be
told apart after any move, sort or change of width, with no mask to carry along.
"""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import FLOAT32, FLOAT64, INT64, DType, bits_dtype, is_float, is_inexact, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.quantization import Quantization
from tensorcli.core.regions import Region
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Kernel, Mapped
from tensorcli.kernels.convert import Convert, Rounder, fit
from tensorcli.kernels.primitives import first_at

Real = int | float


def is_missing(xp: Any, values: Array) -> Array:
    return xp.isnan(values) & ~xp.signbit(values)


def with_missing(xp: Any, values: Array, missing: Array) -> Array:
    """Floats that are missing where the mask says so, and nowhere else."""
    nan = values.dtype.type(np.nan)
    return xp.where(missing, nan, xp.where(xp.isnan(values), -nan, values))


def _refuse(backend: Backend, region: Region, values: Array, bad: Array, why: str, hint: str) -> None:
    if bool(bad.any()):
        index, value = first_at(backend.xp, bad, region, values)
        raise TensorError(why.format(value=backend.download(value)[0], index=list(index)), hint)


class Mask(NamedTuple):
    """Which stored numbers stand for no value: the marks, and all beyond the limits."""

    marks: tuple[Real, ...] = ()
    marks_nan: bool = False
    low: Real | None = None
    high: Real | None = None

    def spares(self, stored: Array) -> bool:
        """Whether a block's minimum and maximum alone prove that it has no missing value and no NaN."""
        most = stored.max().item()
        if most != most or (self.high is not None and most > self.high):
            return False
        if self.low is None and all(mark > most for mark in self.marks):
            return True
        least = stored.min().item()
        return (self.low is None or least >= self.low) and not any(least <= m <= most for m in self.marks)

    def find(self, xp: Any, stored: Array) -> Array:
        masks = [stored == mark for mark in self.marks]
        masks += [xp.isnan(stored)] if self.marks_nan else []
        masks += [] if self.low is None else [stored < self.low]
        masks += [] if self.high is None else [stored > self.high]
        return reduce(operator.or_, masks) if masks else xp.zeros(stored.shape, bool)


class Affine(NamedTuple):
    """real = (stored - zero_point) * scale + offset. Tensors come as a pair, in the values' shape."""

    scale: float | Tensor = 1.0
    zero_point: Real | Tensor = 0
    offset: float = 0.0

    @property
    def operands(self) -> list[Tensor]:
        return [part for part in (self.scale, self.zero_point) if isinstance(part, Tensor)]


class Encoding(NamedTuple):
    """The steps of decoding, in order, and the attributes that state them. `--stored` keeps only those."""

    unsigned: bool = False
    mask: Mask | None = None
    affine: Affine | None = None
    attrs: Mapping[str, Any] = {}
    quantization: Quantization = Quantization()
    # Why the attributes cannot be applied, if they cannot. The stored numbers can still be copied with them.
    fault: str | None = None

    @property
    def steps(self) -> tuple[object, ...]:
        """The decoding steps alone. They are equal for encodings that give equal numbers the same meaning."""
        return self.unsigned, self.mask, self.affine, self.fault

    @property
    def applies(self) -> bool:
        return self.steps != PLAIN.steps

    @property
    def operands(self) -> list[Tensor]:
        return self.affine.operands if self.affine else []

    @property
    def step(self) -> float | None:
        """The distance between neighbouring values, if it is the same everywhere."""
        return (
            None if self.affine is None or isinstance(self.affine.scale, Tensor) else abs(self.affine.scale)
        )

    @property
    def keeps_order(self) -> bool:
        """Whether the stored numbers sort as the real ones do."""
        rises = self.affine is None or (self.step is not None and self.affine.scale == self.step)
        return rises and not (self.unsigned or self.mask or self.fault)

    def real_dtype(self, stored: DType) -> DType:
        if self.affine or (self.mask and is_integer(stored)):
            return FLOAT64
        if self.mask and stored.itemsize == 1:
            # Some 8-bit floats have only one NaN.
            return FLOAT32
        return bits_dtype(stored) if self.unsigned else stored

    def decode(self, stored: Tensor) -> Tensor:
        if self.fault:
            raise TensorError(self.fault, "Fix it in the file, or read the stored numbers with --stored.")
        return Decoded(self, stored) if self.applies else stored

    def encode(self, values: Tensor, rounder: Rounder) -> Tensor:
        kernel = Encode(self, values.dtype, values.has_missing, rounder)
        stored = Mapped(kernel, [values, *self.operands], rounder.target)
        stored.has_missing = False
        return stored


PLAIN = Encoding()


class Decode(NamedTuple):
    encoding: Encoding
    source: DType

    def _scaled(self, stored: Array, affine: Affine, operands: tuple[Array, ...]) -> Array:
        scale, zero_point = operands or affine[:2]
        values = stored.astype(FLOAT64)
        if operands or zero_point:
            values -= zero_point
        values *= scale
        if affine.offset:
            values += affine.offset
        return values

    def __call__(self, backend: Backend, region: Region, block: Array, *operands: Array) -> Array:
        (unsigned, mask, affine, *_), xp = self.encoding, backend.xp
        real, stored = self.encoding.real_dtype(self.source), backend.widen(block, self.source)
        stored = stored.astype(bits_dtype(self.source)) if unsigned else stored
        missing = None if mask is None or (xp is np and mask.spares(stored)) else mask.find(xp, stored)
        if affine:
            values = self._scaled(stored, affine, operands)
        elif missing is None and real == self.source:
            return block
        else:
            values = stored if is_float(self.source) else stored.astype(real)
        if mask and missing is not None:
            if is_integer(self.source) and self.source.itemsize == 8 and not affine:
                why = "the integer {value} at index {index} is beyond 2^53, so it has no exact float"
                hint = "Missing values need floats; read the stored integers with --stored."
                _refuse(
                    backend, region, stored, (values.astype(stored.dtype) != stored) & ~missing, why, hint
                )
            if is_float(self.source) and not mask.marks_nan:
                values = with_missing(xp, values, missing)
            else:
                values = xp.where(missing, values.dtype.type(np.nan), values)
        return backend.narrow(values, real)


class Decoded(Mapped):
    def __init__(self, encoding: Encoding, stored: Tensor) -> None:
        bases = [stored, *encoding.operands]
        super().__init__(Decode(encoding, stored.dtype), bases, encoding.real_dtype(stored.dtype))
        self.has_missing = encoding.mask is not None

    def is_unwritten(self, region: Region) -> bool:
        return len(self.bases) == 1 and self.base.is_unwritten(region)


class Encode(NamedTuple):
    encoding: Encoding
    source: DType
    has_missing: bool
    rounder: Rounder

    def _codes(self, backend: Backend, region: Region, values: Array, operands: tuple[Array, ...]) -> Array:
        xp, affine, rounder = backend.xp, self.encoding.affine, self.rounder
        if self.encoding.unsigned:
            rounder = rounder._replace(target=bits_dtype(rounder.target))
        if affine is None:
            return fit(backend, region, values, rounder.target, rounder.saturate_nan)
        (scale, zero_point), real = operands or affine[:2], values.astype(FLOAT64) - affine.offset
        if operands:
            # A channel of zeros has the scale 0, which holds no other value.
            unusable = ~xp.isfinite(scale) | ((scale == 0) & (real != 0))
            why = "the value at index {index} has the scale {value}"
            _refuse(backend, region, scale, unusable, why, "Check the scales.")
            scale = xp.where(scale == 0, 1.0, scale)
        return rounder.store(backend, region, real / scale, zero_point)

    def __call__(self, backend: Backend, region: Region, block: Array, *operands: Array) -> Array:
        xp, mask, target = backend.xp, self.encoding.mask, self.rounder.target
        values, gaps = backend.widen(block, self.source), None
        mark = np.nan if mask is None or not mask.marks else mask.marks[0]
        if mask and self.has_missing and (mask.marks or mask.marks_nan):
            gaps = is_missing(xp, values)
            harmless = self.encoding.affine.offset if self.encoding.affine else 0
            values = xp.where(gaps, values.dtype.type(harmless), values)
        codes = self._codes(backend, region, values, operands)
        if mask:
            wide = backend.widen(codes, target) if is_float(target) else codes
            lost = mask._replace(marks_nan=False).find(xp, wide)
            why = "the value {value} at index {index} would be stored as a missing one"
            _refuse(backend, region, values, lost if gaps is None else lost & ~gaps, why, "Add --decode.")
            if gaps is not None:
                marked = xp.where(gaps, wide.dtype.type(mark), wide)
                codes = backend.narrow(marked, target) if is_float(target) else marked
        return codes.astype(target) if self.encoding.unsigned else codes


class KeepsMissing(NamedTuple):
    """Wraps a kernel, so that its result is missing wherever one of its inputs is."""

    kernel: Kernel
    # For each input, its type if it may have missing values.
    sources: tuple[DType | None, ...]
    target: DType
    # Whether a NaN that it makes of numbers is meant as a missing value too.
    makes_gaps: bool = False

    def __call__(self, backend: Backend, region: Region, *blocks: Array) -> Array:
        xp, values = backend.xp, backend.widen(self.kernel(backend, region, *blocks), self.target)
        pairs = zip(blocks, self.sources, strict=True)
        inputs = [backend.widen(block, dtype) for block, dtype in pairs if dtype is not None]
        missing = reduce(operator.or_, (is_missing(xp, each) for each in inputs))
        if self.makes_gaps:
            missing = missing | ~reduce(operator.or_, map(xp.isnan, inputs))
        return backend.narrow(with_missing(xp, values, missing & xp.isnan(values)), self.target)


def in_one_type(tensors: list[Tensor]) -> list[Tensor]:
    """Real values, ready to be joined: in a type that holds them all, and with one way to be missing."""
    if len(dtypes := {tensor.dtype for tensor in tensors}) > 1:
        if any(map(is_inexact, dtypes)):
            dtype = np.result_type(
                FLOAT64, *(each for each in dtypes if each.kind in "fc" and each.itemsize > 2)
            )
        else:
            # NumPy would take a float for signed and unsigned 64-bit integers, and lose digits.
            dtype = widest if (widest := np.result_type(*dtypes)).kind != "f" else INT64
        tensors = [Mapped(Convert(tensor.dtype, dtype), [tensor], dtype) for tensor in tensors]
    if not any(tensor.has_missing for tensor in tensors):
        return tensors
    return [each if each.has_missing else Encoding(mask=Mask()).decode(each) for each in tensors]
