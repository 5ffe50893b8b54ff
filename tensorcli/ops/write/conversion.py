"""`--dtype` and quantization: what a result becomes before it is written or shown."""

from typing import NamedTuple

from tensorcli.core.dtypes import (
    FLOAT64,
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
from tensorcli.core.quantization import Quantization
from tensorcli.kernels.convert import Convert, Dequantize, Quantize
from tensorcli.ops.execute.passes import Content, mapped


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

    def among_many(self, dtype: DType, layout: Layout) -> "Conversion":
        """What applies to one tensor of a group: a float type or an encoding is only for real values."""
        for_reals = self.dtype is not None and (is_float(self.dtype) or bool(self.quantization))
        applies = is_float(dtype) or bool(layout.quantization) if for_reals else is_number(dtype)
        return self if applies else Conversion()

    def changes(self, dtype: DType) -> bool:
        """Whether it does anything to values of this type."""
        return self.dtype is not None and (native(self.dtype) != dtype or bool(self.quantization))

    def apply(self, content: Content, layout: Layout, *, stored: bool = False) -> tuple[Content, Layout]:
        """Stored values and their layout, converted. With `stored` their own quantization is not applied."""
        if self.quantization and (self.dtype is None or not is_integer(self.dtype)):
            raise TensorError("quantizing needs an integer type to store", "Add one, such as --dtype int8.")
        if self.dtype is None:
            return content, layout
        dtype = native(self.dtype)
        require_castable(content.dtype, dtype)
        self.quantization.check(dtype)
        encoding = self.quantization.affine
        if (old := layout.quantization.affine) and (encoding is not None or not is_integer(dtype)):
            content = content if stored else mapped(content, Dequantize(*old), FLOAT64)
            layout = Layout(layout.geometry)
        if encoding is not None:
            kernel = Quantize(content.dtype, dtype, *encoding, self.saturate)
            return mapped(content, kernel, dtype), Layout(layout.geometry, self.quantization)
        if content.dtype != dtype:
            content = mapped(content, Convert(content.dtype, dtype, self.saturate), dtype)
        return content, layout
