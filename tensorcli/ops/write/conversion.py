"""`--dtype` and quantization: what a result becomes before it is written or shown."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorcli.core.dtypes import (
    FLOAT64,
    INT64,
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
from tensorcli.core.layout import Layout
from tensorcli.core.notes import note
from tensorcli.core.quantization import Quantization
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped
from tensorcli.kernels.convert import Convert, Dequantize, Quantize, QuantizeBy, Rounder
from tensorcli.ops.execute.passes import Content, mapped
from tensorcli.ops.select.scales import is_scalable


def require_castable(source: DType, target: DType) -> None:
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
    # In its place: the scales and the zero points to quantize by, each in the shape of the values.
    scales: Sequence[Tensor] = ()
    # None is to the nearest: away from zero for an integer type, and to even for a float.
    rounding: str | None = None

    @property
    def quantizes(self) -> bool:
        return bool(self.quantization or self.scales)

    def among_many(self, dtype: DType, layout: Layout) -> "Conversion":
        """What applies to one tensor of a group: a float type or an encoding is only for real values."""
        for_reals = self.dtype is not None and (is_float(self.dtype) or self.quantizes)
        applies = is_float(dtype) or bool(layout.quantization) if for_reals else is_number(dtype)
        return self if applies else Conversion()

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

    def _quantized(self, content: Content, rounder: Rounder) -> tuple[Content, Quantization]:
        dtype = rounder.target
        if (encoding := self.quantization.affine) is None:
            assert isinstance(content, Tensor)
            return Mapped(QuantizeBy(content.dtype, rounder), [content, *self.scales], dtype), Quantization()
        self.quantization.check(dtype if is_integer(dtype) else INT64)
        content = mapped(content, Quantize(content.dtype, *encoding, rounder), dtype)
        if is_integer(dtype):
            return content, self.quantization
        note(f"only integers keep their scale in the file; read this {dtype_name(dtype)} with --scale")
        return content, Quantization()

    def changes(self, dtype: DType) -> bool:
        """Whether it does anything to values of this type."""
        return self.dtype is not None and (native(self.dtype) != dtype or self.quantizes)

    def apply(self, content: Content, layout: Layout, *, stored: bool = False) -> tuple[Content, Layout]:
        """Stored values and their layout, converted. With `stored` their own quantization is not applied."""
        rounder = self._rounder() if self.quantizes else None
        if self.dtype is None:
            return content, layout
        dtype = native(self.dtype)
        require_castable(content.dtype, dtype)
        if (old := layout.quantization.affine) and (rounder or not is_integer(dtype)):
            content = content if stored else mapped(content, Dequantize(*old), FLOAT64)
            layout = Layout(layout.geometry)
        if rounder:
            content, quantization = self._quantized(content, rounder)
            return content, Layout(layout.geometry, quantization)
        if content.dtype != dtype:
            content = mapped(content, Convert(content.dtype, dtype, self.saturate), dtype)
        return content, layout
