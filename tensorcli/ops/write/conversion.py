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
    quantization: Layout = Layout()
    # Whether `--stored` sets an input's own encoding aside.
    stored: bool = False

    def among_many(self, dtype: DType, layout: Layout) -> "Conversion":
        """What applies to one tensor of a group: a float type or an encoding is only for real values."""
        for_reals = self.dtype is not None and (is_float(self.dtype) or bool(self.quantization))
        applies = is_float(dtype) or layout.encoding is not None if for_reals else is_number(dtype)
        return self if applies else Conversion(stored=self.stored)

    def apply(self, content: Content, layout: Layout) -> tuple[Content, Layout]:
        """Stored values and their layout, converted."""
        if self.quantization and (self.dtype is None or not is_integer(self.dtype)):
            raise TensorError("quantizing needs an integer type to store", "Add one, such as --dtype int8.")
        if self.dtype is None:
            return content, layout
        dtype = native(self.dtype)
        require_castable(content.dtype, dtype)
        self.quantization.check_encoding(dtype)
        encoding = self.quantization.encoding
        if layout.encoding is not None and (encoding is not None or not is_integer(dtype)):
            content = content if self.stored else mapped(content, Dequantize(*layout.encoding), FLOAT64)
            layout = layout.unquantized()
        if encoding is not None:
            kernel = Quantize(content.dtype, dtype, *encoding, self.saturate)
            return mapped(content, kernel, dtype), layout.overridden_by(self.quantization)
        if content.dtype != dtype:
            content = mapped(content, Convert(content.dtype, dtype, self.saturate), dtype)
        return content, layout
