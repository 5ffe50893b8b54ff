"""`--dtype` and quantization: what a result becomes before it is written or shown."""

from typing import NamedTuple

from tensorcli.core.dtypes import (
    DType,
    dtype_name,
    is_complex,
    is_float,
    is_integer,
    is_number,
    native,
    require_number,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import NETCDF_FILLS, fill_as
from tensorcli.core.quantization import Quantization, is_scalable
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped
from tensorcli.kernels.convert import Convert, Rounder
from tensorcli.kernels.encoding import PLAIN, Affine, Encoding
from tensorcli.ops.variables.conventions import marking, restated
from tensorcli.ops.variables.variable import Variable


def _require_castable(source: DType, target: DType) -> None:
    require_number(source, "--dtype")
    if is_complex(source) and not is_complex(target):
        raise TensorError(
            f"{dtype_name(source)} cannot become {dtype_name(target)} without losing a part",
            "Choose the part with transform --expr 'real(x)', 'imag(x)' or 'abs(x)'.",
        )


class Conversion(NamedTuple):
    # With the byte order to store.
    dtype: DType | None = None
    saturate: bool = False
    # The encoding to quantize to, if any.
    quantization: Quantization = Quantization()
    # Scales and zero points that are tensors, used instead of `quantization`.
    scales: Affine | None = None
    # None is to the nearest: away from zero for an integer type, and to even for a float.
    rounding: str | None = None

    @property
    def quantizes(self) -> bool:
        return bool(self.quantization or self.scales)

    def among_many(self, variable: Variable) -> "Conversion":
        """The conversion for one tensor of many. Float types and quantization apply only to real values."""
        for_reals = self.dtype is not None and (is_float(self.dtype) or self.quantizes)
        dtype, encoding = variable.stored.dtype, variable.encoding
        is_real = is_float(dtype) or bool(encoding.affine or encoding.quantization)
        return self if (is_real if for_reals else is_number(dtype)) else Conversion()

    def _rounder(self) -> Rounder:
        if self.dtype is None or not is_scalable(self.dtype):
            raise TensorError(
                "quantizing needs an integer type or an 8-bit float to store",
                "Add one, such as --dtype int8.",
            )
        if is_float(self.dtype) and self.rounding not in (None, "even"):
            raise TensorError(
                f"{dtype_name(self.dtype)} is rounded to the nearest value, and halves to even",
                "Leave --round out.",
            )
        return Rounder(native(self.dtype), self.rounding or "away", self.saturate)

    def cast(self, tensor: Tensor) -> Tensor:
        if self.dtype is None:
            return tensor
        _require_castable(tensor.dtype, dtype := native(self.dtype))
        if (at_once := tensor.cast_at_once(dtype, self.saturate)) is not None:
            return at_once
        return (
            tensor
            if tensor.dtype == dtype
            else Mapped(Convert(tensor.dtype, dtype, self.saturate), [tensor], dtype)
        )

    def _quantized(self, variable: Variable) -> Variable:
        rounder = self._rounder()
        self.quantization.check(rounder.target)
        _require_castable(variable.values.dtype, rounder.target)
        encoding = Encoding(
            affine=self.scales or Affine(*self.quantization.affine or ()), quantization=self.quantization
        )
        # Scales that are tensors are written as tensors of their own, and not as attributes.
        return variable.replace(
            stored=encoding.encode(variable.values, rounder), encoding=PLAIN if self.scales else encoding
        )

    def apply(self, variable: Variable, *, can_mark: bool = False) -> Variable:
        """Convert a variable. `can_mark` says that the destination can record a marker for missing values."""
        if self.quantizes:
            return self._quantized(variable)
        if self.dtype is None:
            return variable
        encoding, stored, dtype = variable.encoding, variable.stored, native(self.dtype)
        if dtype == stored.dtype and not (is_float(dtype) and encoding.affine):
            return variable.replace(stored=self.cast(stored))
        are_codes = (
            encoding.affine and is_integer(stored.dtype) and is_integer(dtype) and not encoding.unsigned
        )
        if are_codes or (encoding is not PLAIN and not encoding.applies):
            encoding = encoding if is_integer(dtype) else encoding._replace(quantization=Quantization())
            return variable.replace(stored=self.cast(stored), encoding=restated(encoding, dtype))
        values = variable.values
        mark = None if encoding.affine or encoding.unsigned else fill_as(encoding.attrs, dtype)
        number = (
            mark.item() if mark is not None else NETCDF_FILLS.get(dtype.name) if is_integer(dtype) else None
        )
        if not (
            can_mark
            and values.has_missing
            and number is not None
            and (is_integer(dtype) or dtype.kind == "f")
        ):
            return variable.holding(self.cast(values))
        encoding = marking(number, dtype)
        return variable.replace(
            stored=encoding.encode(values, Rounder(dtype, "trunc", self.saturate)), encoding=encoding
        )
