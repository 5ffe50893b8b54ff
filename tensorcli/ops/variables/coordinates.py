"""The values of an axis's coordinate, for searching and for labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.backend import HostArray
from tensorcli.core.dtypes import FLOAT64, INT64, is_float, is_integer, is_narrow_float
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.notes import note
from tensorcli.core.regions import split_range, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.views import Mapped, taken
from tensorcli.kernels.convert import ConvertTimes, SameBits
from tensorcli.ops.variables.times import TimeUnits

_BLOCK = 1 << 16


def rebased(tensors: Sequence[Tensor], units: Sequence[TimeUnits], wanted: TimeUnits) -> list[Tensor]:
    """Times in other units: as int64 if all are whole numbers of those, and else as float64."""
    known = {each: each.conversion_to(wanted) for each in set(units)}
    is_whole = all(part.denominator == 1 and abs(part) < 1 << 62 for pair in known.values() for part in pair)
    dtype = INT64 if is_whole and all(is_integer(tensor.dtype) for tensor in tensors) else FLOAT64
    return [
        Mapped(ConvertTimes(tensor.dtype, dtype, *known[own]), [tensor], dtype)
        for tensor, own in zip(tensors, units, strict=True)
    ]


class Trend(NamedTuple):
    """The direction, range and spacing of a numeric coordinate."""

    # 1 if it never falls, -1 if it never rises, and 0 if it is out of order.
    direction: int
    # The ends of the values that are not missing. None if all are missing.
    least: Any
    greatest: Any
    # The smallest distance between unequal neighbours.
    step: float | None


class Coordinate:
    """A line of real values, read on the host a block at a time. It keeps the last block."""

    is_latitude = False

    def __init__(self, values: Tensor, address: str, times: TimeUnits | None, is_longitude: bool) -> None:
        self._values, self.address, self.is_longitude = values, address, is_longitude
        self.dtype = dtype = values.dtype
        self.is_number = values.ndim == 1 and (is_integer(dtype) or is_float(dtype) or dtype.kind == "M")
        # netCDF stores text as rows of characters.
        self.is_text = dtype.kind in "SUTO" if values.ndim == 1 else values.ndim == 2 and dtype == "S1"
        self.times = (
            TimeUnits.of_datetime64(dtype) if dtype.kind == "M" else times if self.is_number else None
        )
        self._held: tuple[int, HostArray] | None = None

    def in_units(self, times: TimeUnits | None) -> "Coordinate":
        """This coordinate converted to other time units, if it holds times."""
        if times is None or self.times is None or times == self.times:
            return self
        values = Mapped(SameBits(INT64), [self._values], INT64) if self.dtype.kind == "M" else self._values
        with concerning(self.address):
            return Coordinate(rebased([values], [self.times], times)[0], self.address, times, False)

    @property
    def runs_north(self) -> bool:
        return self.is_latitude and self.is_number and len(self) > 1 and bool(self[0] < self[len(self) - 1])

    def reversed(self) -> "Coordinate":
        backwards = taken(self._values, 0, range(len(self))[::-1])
        return Coordinate(backwards, self.address, self.times, self.is_longitude)

    def __len__(self) -> int:
        return self._values.shape[0]

    def _read(self, span: range) -> HostArray:
        with concerning(self.address):
            block: HostArray = self._values.read((span, *whole(self._values.shape[1:])))
        if self.is_text:
            texts = [b"".join(row) for row in block.tolist()] if block.ndim == 2 else block.tolist()
            return np.array(
                [t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in texts], object
            )
        if block.dtype.kind == "M":
            return block.astype(INT64)
        return block.astype(np.float32) if is_narrow_float(block.dtype) else block

    def blocks(self) -> Iterator[tuple[int, HostArray]]:
        """The values in blocks, each with the position of its first value."""
        for span in split_range(len(self), _BLOCK):
            if self._held is None or self._held[0] != span.start:
                self._held = span.start, self._read(span)
            yield self._held

    def whole(self) -> HostArray:
        return np.concatenate([block for _, block in self.blocks()]) if len(self) else np.empty(0)

    def __getitem__(self, position: int) -> Any:
        start = position - position % _BLOCK
        if (held := self._held) is None or held[0] != start:
            held = self._held = start, self._read(range(start, min(start + _BLOCK, len(self))))
        return held[1][position - start]

    def trend(self) -> Trend:
        rises = falls = has_gaps = False
        ends, steps, last = [], [], None
        for _, block in self.blocks():
            values = block[block == block]
            has_gaps = has_gaps or len(values) < len(block)
            if len(values := values if last is None else np.append(last, values)):
                after, before, last = values[1:], values[:-1], values[-1:]
                rises, falls = rises or bool((after > before).any()), falls or bool((after < before).any())
                ends += [values.min(), values.max()]
                distances = np.abs(after.astype(np.float64) - before)
                steps += [distances[distances > 0].min()] if distances.any() else []
        direction = 0 if has_gaps or (rises and falls) else -1 if falls else 1
        return Trend(direction, min(ends, default=None), max(ends, default=None), min(steps, default=None))

    def as_held(self, number: int | float) -> int | float:
        """Round a number to the coordinate's type, so that 0.1 finds the float32 that was meant as 0.1."""
        is_single = is_float(self.dtype) and self.dtype.itemsize < 8
        return float(np.array(number, np.float64).astype(self.dtype)) if is_single else number

    def spelt(self, values: Sequence[Any]) -> list[str]:
        if not self.is_number:
            return list(map(str, values))
        numbers = np.array(values)
        if self.times is not None:
            try:
                return self.times.texts(numbers)
            except TensorError as error:
                note(f"{self.address} is shown as numbers: {error.cause}")
        if not is_float(numbers.dtype):
            return list(map(str, numbers.tolist()))
        # The fewest digits, from 6, that keep different values apart.
        for digits in range(6, 18):
            texts = [f"{number:.{digits}g}" for number in numbers.tolist()]
            if len(set(texts)) >= len(np.unique(numbers)) and not any("e+0" in text for text in texts):
                break
        return texts

    def labels(self, positions: Sequence[int]) -> list[str]:
        return self.spelt([self[position] for position in positions])
