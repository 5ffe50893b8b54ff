"""How stored integers stand for real values."""

import math
from typing import NamedTuple

from tensorcli.core.dtypes import DType, dtype_name, is_float, is_integer
from tensorcli.core.errors import TensorError


def is_scalable(dtype: DType) -> bool:
    return is_integer(dtype) or (is_float(dtype) and dtype.itemsize == 1)


class Quantization(NamedTuple):
    """A scale and a zero point, or else a fixed-point format. Unset parts are None."""

    fixed_point: int | None = None
    scale: float | None = None
    zero_point: int | None = None

    def __bool__(self) -> bool:
        return self.count(None) < len(self)

    def __str__(self) -> str:
        parts = ((key, part) for key, part in self._asdict().items() if part is not None)
        return " and ".join(f"{key.replace('_', ' ')} {part}" for key, part in parts) or "none"

    @property
    def affine(self) -> tuple[float, int] | None:
        """(scale, zero point), where real = (stored - zero point) * scale; None if not quantized."""
        if not self:
            return None
        self._check_numbers()
        if self.fixed_point is not None:
            return 2.0**-self.fixed_point, 0
        return 1.0 if self.scale is None else self.scale, self.zero_point or 0

    def _check_numbers(self) -> None:
        if self.fixed_point is not None and (self.scale, self.zero_point) != (None, None):
            raise TensorError("a fixed point cannot go with a scale or a zero point", "Give one encoding.")
        if self.fixed_point is not None and abs(self.fixed_point) > 512:
            raise TensorError(f"the fixed point {self.fixed_point} is not between -512 and 512")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise TensorError(f"the scale {self.scale} is not a positive finite number")
        if self.zero_point is not None and abs(self.zero_point) > 1 << 53:
            raise TensorError(f"the zero point {self.zero_point} is beyond 2^53")

    def check(self, dtype: DType) -> None:
        self._check_numbers()
        if self and not is_scalable(dtype):
            raise TensorError(
                f"--fixed-point, --scale and --zero-point describe stored integers, not {dtype_name(dtype)}",
                "To quantize floats, use copy with an integer --dtype and --to-scale or --to-fixed-point.",
            )
