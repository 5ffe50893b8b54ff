"""Where the data lies in a kernel's buffer: padding, valid region and channels."""

from typing import Literal, NamedTuple

from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, shape_of, whole

RegionName = Literal["valid", "no-padding", "full", "padding"]
Padding = tuple[int, int, int, int]
# The stop of a valid range that was given as `2:`, until `fitted` knows the length.
TO_THE_END = -1


class Geometry(NamedTuple):
    """A buffer's padding, valid region and channels; None if unset. Call `fitted` before other methods."""

    # Top, right, bottom, left.
    padding: Padding | None = None
    # (start, stop) for the last axes before the channels, counted from the first unpadded element.
    valid: tuple[tuple[int, int], ...] | None = None
    channels: int | None = None

    def __bool__(self) -> bool:
        return self.count(None) < len(self)

    @property
    def crops(self) -> bool:
        return self.padding is not None or self.valid is not None

    def uncropped(self) -> "Geometry":
        return self._replace(padding=None, valid=None)

    def spatial_rank(self, shape: Shape) -> int:
        return len(shape) - (self.channels is not None)

    def margins(self, shape: Shape) -> list[tuple[int, int]]:
        """The padding before and after, on each axis."""
        margins = [(0, 0)] * len(shape)
        if self.padding is not None:
            top, right, bottom, left = self.padding
            rank = self.spatial_rank(shape)
            margins[rank - 1] = (left, right)
            if rank > 1:
                margins[rank - 2] = (top, bottom)
        return margins

    def box(self, region: RegionName, shape: Shape) -> Region:
        """Where a named region lies in the buffer. For the padding this is the whole buffer."""
        if region in ("full", "padding") or not self.crops:
            return whole(shape)
        box = [
            range(low, length - high) for (low, high), length in zip(self.margins(shape), shape, strict=True)
        ]
        if region == "valid":
            for axis, (start, stop) in enumerate(self.valid or ()):
                box[axis] = box[axis][start:stop]
        return tuple(box)

    def fitted(self, shape: Shape) -> "Geometry":
        """Check this against a shape, and fill in a valid range for every axis."""
        geometry = self._fit_channels(shape)._fit_padding(shape)
        return geometry if geometry.valid is None else geometry._fit_valid(shape, geometry.valid)

    def _fit_channels(self, shape: Shape) -> "Geometry":
        if self.channels == 1 and (len(shape) < 2 or shape[-1] != 1):
            # One channel needs no axis of its own.
            return self._replace(channels=None)
        if self.channels is None or shape[-1:] == (self.channels,):
            return self
        raise TensorError(
            f"{self.channels} channels do not match the last axis of the shape {shape}",
            "--channels is the length of the last axis.",
        )

    def _fit_padding(self, shape: Shape) -> "Geometry":
        if self.padding is None or not any(self.padding):
            return self._replace(padding=None)
        top, right, bottom, left = self.padding
        text, rank = ",".join(map(str, self.padding)), self.spatial_rank(shape)
        if rank == 0:
            raise TensorError(f"the padding {text} needs an axis, and the shape is {shape}")
        geometry = self
        if rank == 1 and (top or bottom):
            if len(set(self.padding)) > 1:
                raise TensorError(
                    f"the padding {text} has a top or bottom, but the shape {shape} has left and right only",
                    f"Use 0,{right},0,{left}.",
                )
            geometry = self._replace(padding=(0, right, 0, left))
        for axis, (low, high) in enumerate(geometry.margins(shape)):
            if low + high > shape[axis]:
                raise TensorError(
                    f"the padding {text} takes {low} + {high} elements of axis {axis}, "
                    f"but the shape {shape} has only {shape[axis]}",
                    "Padding is top,right,bottom,left and lies inside the stored shape.",
                )
        return geometry

    def _fit_valid(self, shape: Shape, valid: tuple[tuple[int, int], ...]) -> "Geometry":
        inner = shape_of(self._replace(valid=None).box("no-padding", shape))[: self.spatial_rank(shape)]
        spare = len(inner) - len(valid)
        if spare < 0:
            raise TensorError(
                f"the valid region has {len(valid)} ranges, "
                f"but the unpadded shape {inner} has {len(inner)} axes",
                "Give at most one range for each axis before the channels.",
            )
        ranges = [(0, length) for length in inner[:spare]]
        for axis, (start, open_stop) in enumerate(valid, spare):
            stop = inner[axis] if open_stop == TO_THE_END else open_stop
            if not 0 <= start <= stop <= inner[axis]:
                raise TensorError(
                    f"the valid range {start}:{stop} is outside axis {axis} of the unpadded shape {inner}",
                    "Ranges count from the first unpadded element.",
                )
            ranges.append((start, stop))
        return self._replace(valid=tuple(ranges))
