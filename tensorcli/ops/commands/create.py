"""`create`: a new tensor of constants, counts or random values."""

import math
import os
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorcli.core.dtypes import (
    FLOAT32,
    INT64,
    UINT64,
    DType,
    accumulator,
    component,
    dtype_name,
    integer_range,
    is_inexact,
    native,
)
from tensorcli.core.errors import TensorError
from tensorcli.core.floats import float_format
from tensorcli.core.regions import Shape
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import broadcast, reshaped
from tensorcli.kernels import generators
from tensorcli.kernels.totals import Number, scalar_of
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.destination import PlannedTensor, WriteSettings, destination

FILLS = ("zeros", "ones", "arange", "gaussian", "uniform", "integers")
_PARAMETERS = {"uniform": ("low", "high"), "integers": ("low", "high"), "gaussian": ("mean", "std")}


class CreateOptions(NamedTuple):
    shape: Shape
    # One of FILLS, or a number.
    fill: str | Number = "zeros"
    seed: int | None = None
    low: int | float | None = None
    high: int | float | None = None
    mean: float | None = None
    std: float | None = None


def _bounds(options: CreateOptions, default_high: int) -> tuple[int | float, int | float]:
    low, high = options.low or 0, default_high if options.high is None else options.high
    if not -math.inf < low < high < math.inf:
        raise TensorError(
            f"there is no finite range from --low {low} up to --high {high}", "--high is exclusive."
        )
    return low, high


def _floats_inside(low: float, high: float, dtype: DType) -> tuple[float, float]:
    least, greatest = generators.floats_inside(low, high, dtype)
    if not low <= least <= greatest < high or max(-low, high) > float_format(component(dtype)).largest:
        raise TensorError(
            f"the range from {low} up to {high} does not fit {dtype_name(dtype)}", "Use a wider --dtype."
        )
    return least, greatest


def _integers(options: CreateOptions, dtype: DType) -> tuple[DType, generators.Draw]:
    low, high = map(math.ceil, _bounds(options, 2 if dtype.kind == "b" else 100))
    drawn = UINT64 if high > 1 << 63 else INT64
    least, most = integer_range(drawn if is_inexact(dtype) else dtype)
    if not least <= low < high <= most + 1:
        raise TensorError(
            f"the integers from {low} up to {high} are none, or do not fit {dtype_name(dtype)}",
            "Change --low, --high or --dtype.",
        )
    inside = (low, high - 1)
    if is_inexact(dtype):
        first, last = _floats_inside(low, high, dtype)
        inside = (max(low, math.ceil(first)), min(high - 1, math.floor(last)))
    return drawn, partial(generators.integers, low, high, inside, drawn)


def _uniform(options: CreateOptions, dtype: DType) -> tuple[DType, generators.Draw]:
    if not is_inexact(dtype):
        raise TensorError(f"--fill uniform gives floats, not {dtype_name(dtype)}", "Use --fill integers.")
    low, high = map(float, _bounds(options, 1))
    return accumulator(dtype), partial(generators.uniform, low, high, _floats_inside(low, high, dtype))


def _gaussian(options: CreateOptions, dtype: DType) -> tuple[DType, generators.Draw]:
    mean, std = options.mean or 0.0, 1.0 if options.std is None else options.std
    if not (0 <= std < math.inf and math.isfinite(mean)):
        raise TensorError(
            f"--mean {mean} and --std {std} describe no distribution",
            "Give finite ones; --std is not negative.",
        )
    return accumulator(dtype if is_inexact(dtype) else FLOAT32), partial(generators.gaussian, mean, std)


def _values(options: CreateOptions, dtype: DType, saturate: bool) -> Tensor:
    fill, size = options.fill, math.prod(options.shape)
    for name in ("low", "high", "mean", "std"):
        if getattr(options, name) is not None and name not in _PARAMETERS.get(str(fill), ()):
            fills = " or ".join(key for key, names in _PARAMETERS.items() if name in names)
            raise TensorError(f"--{name} does not apply to --fill {fill}", f"It is for --fill {fills}.")
    if size * dtype.itemsize >= 1 << 63:
        raise TensorError(f"the shape {options.shape} is larger than any file or free space")
    if fill == "arange":
        return reshaped(generators.Counting(size), options.shape)
    if not isinstance(fill, str) or fill not in _PARAMETERS:
        number = int(fill == "ones") if isinstance(fill, str) else fill
        value = np.array(number) if saturate else scalar_of(number, dtype, "--fill")
        # An integer beyond 64 bits.
        value = value.astype(float) if value.dtype.hasobject else value
        return broadcast(InMemory(value.reshape(())), options.shape)
    drawn, draw = {"uniform": _uniform, "integers": _integers, "gaussian": _gaussian}[fill](options, dtype)
    seed = int.from_bytes(os.urandom(16)) if options.seed is None else options.seed
    return reshaped(generators.Random(size, drawn, seed, draw), options.shape)


def create(work: Workspace, text: str, options: CreateOptions, writing: WriteSettings) -> list[str]:
    """The layout options describe the new tensor, whose shape is that of the whole buffer."""
    asked = writing.conversion.dtype
    stored = (np.dtype(np.int32) if options.fill == "integers" else FLOAT32) if asked is None else asked
    conversion, dtype = writing.conversion._replace(dtype=stored), native(stored)
    values = _values(options, dtype, conversion.saturate)
    described = work.reading.describe(0)
    content, layout = conversion.cast(values), described.layout.fitted(options.shape, dtype)
    with destination(work, text, writing, []) as target:
        if layout.quantization and not (described.stored or target.sink.holds.layouts):
            raise TensorError(
                f"{target.sink.format} cannot hold a quantization", "Add --stored to write the bare integers."
            )
        name = target.name_for(os.path.splitext(os.path.basename(target.path.rstrip("/")))[0])
        spec = writing.spec(name, content, layout)
        return target.write(
            [PlannedTensor(spec, content, target.address_of(name), described.region == "full")]
        )
