"""What a stored array means as a kernel's buffer: padding, valid region, channels and quantization."""

import json
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tensorcli.core.dtypes import DType, dtype_name, is_integer
from tensorcli.core.errors import TensorError
from tensorcli.core.regions import Region, Shape, shape_of, whole

LAYOUT_KEY = "tensorcli.layout"
LAYOUT_VERSION = 1

RegionName = Literal["valid", "no-padding", "full", "padding"]
Padding = tuple[int, int, int, int]


class Layout(NamedTuple):
    """Unset parts are None. `fitted` checks a layout against its tensor, and the rest assumes that."""

    # Top, right, bottom, left.
    padding: Padding | None = None
    # (start, stop) for the last axes before the channels, counted from the first unpadded element.
    valid: tuple[tuple[int, int], ...] | None = None
    channels: int | None = None
    fixed_point: int | None = None
    scale: float | None = None
    zero_point: int | None = None

    def __bool__(self) -> bool:
        return self.count(None) < len(self)

    @property
    def crops(self) -> bool:
        return self.padding is not None or self.valid is not None

    @property
    def encoding(self) -> tuple[float, int] | None:
        """(scale, zero point), where real = (stored - zero point) * scale; None if not quantized."""
        if self.fixed_point is not None:
            return 2.0**-self.fixed_point, 0
        if self.scale is None and self.zero_point is None:
            return None
        return 1.0 if self.scale is None else self.scale, self.zero_point or 0

    @property
    def encoding_text(self) -> str:
        parts = self.quantization().parts().items()
        return " and ".join(f"{key.replace('_', ' ')} {part}" for key, part in parts) or "none"

    def uncropped(self) -> "Layout":
        return self._replace(padding=None, valid=None)

    def unquantized(self) -> "Layout":
        return self._replace(fixed_point=None, scale=None, zero_point=None)

    def quantization(self) -> "Layout":
        return Layout(fixed_point=self.fixed_point, scale=self.scale, zero_point=self.zero_point)

    def overridden_by(self, other: "Layout") -> "Layout":
        if not other:
            return self
        base = self
        if other.fixed_point is not None:
            base = self.unquantized()
        elif other.encoding is not None:
            base = self._replace(fixed_point=None)
        return base._replace(**other.parts())

    def parts(self) -> dict[str, Any]:
        return {key: part for key, part in self._asdict().items() if part is not None}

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
        """Where a region lies in the buffer. The padding surrounds its box, which is the whole."""
        if region in ("full", "padding") or not self.crops:
            return whole(shape)
        box = [
            range(low, length - high) for (low, high), length in zip(self.margins(shape), shape, strict=True)
        ]
        if region == "valid":
            for axis, (start, stop) in enumerate(self.valid or ()):
                box[axis] = box[axis][start:stop]
        return tuple(box)

    def fitted(self, shape: Shape, dtype: DType) -> "Layout":
        """This layout with a valid range for every axis, or an error with the numbers that disagree."""
        if not self:
            return self
        self.check_encoding(dtype)
        layout = self._fit_channels(shape)._fit_padding(shape)
        return layout if layout.valid is None else layout._fit_valid(shape, layout.valid)

    def check_encoding(self, dtype: DType) -> None:
        if self.fixed_point is not None and (self.scale, self.zero_point) != (None, None):
            raise TensorError("a fixed point cannot go with a scale or a zero point", "Give one encoding.")
        if self.fixed_point is not None and abs(self.fixed_point) > 512:
            raise TensorError(f"the fixed point {self.fixed_point} is not between -512 and 512")
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise TensorError(f"the scale {self.scale} is not a positive finite number")
        if self.zero_point is not None and abs(self.zero_point) > 1 << 53:
            raise TensorError(f"the zero point {self.zero_point} is beyond 2^53")
        if self.encoding is not None and not is_integer(dtype):
            raise TensorError(
                f"--fixed-point, --scale and --zero-point describe stored integers, not {dtype_name(dtype)}",
                "To quantize floats, use copy with an integer --dtype and --to-scale or --to-fixed-point.",
            )

    def _fit_channels(self, shape: Shape) -> "Layout":
        if self.channels == 1 and (len(shape) < 2 or shape[-1] != 1):
            # One channel needs no axis of its own.
            return self._replace(channels=None)
        if self.channels is None or shape[-1:] == (self.channels,):
            return self
        raise TensorError(
            f"{self.channels} channels do not match the last axis of the shape {shape}",
            "--channels is the length of the last axis.",
        )

    def _fit_padding(self, shape: Shape) -> "Layout":
        if self.padding is None or not any(self.padding):
            return self._replace(padding=None)
        top, right, bottom, left = self.padding
        text, rank = ",".join(map(str, self.padding)), self.spatial_rank(shape)
        if rank == 0:
            raise TensorError(f"the padding {text} needs an axis, and the shape is {shape}")
        layout = self
        if rank == 1 and (top or bottom):
            if len(set(self.padding)) > 1:
                raise TensorError(
                    f"the padding {text} has a top or bottom, but the shape {shape} has left and right only",
                    f"Use 0,{right},0,{left}.",
                )
            layout = self._replace(padding=(0, right, 0, left))
        for axis, (low, high) in enumerate(layout.margins(shape)):
            if low + high > shape[axis]:
                raise TensorError(
                    f"the padding {text} takes {low} + {high} elements of axis {axis}, "
                    f"but the shape {shape} has only {shape[axis]}",
                    "Padding is top,right,bottom,left and lies inside the stored shape.",
                )
        return layout

    def _fit_valid(self, shape: Shape, valid: tuple[tuple[int, int], ...]) -> "Layout":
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


# The stop of a valid range that was given as `2:`, until `fitted` knows the length.
TO_THE_END = -1


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_counts(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length and all(map(_is_count, value))


_STORED_PARTS: dict[str, Callable[[Any], bool]] = {
    "padding": lambda part: _is_counts(part, 4),
    "valid": lambda part: isinstance(part, list) and all(_is_counts(pair, 2) for pair in part),
    "channels": lambda part: _is_count(part) and part > 0,
    "fixed_point": lambda part: type(part) is int,
    "scale": lambda part: type(part) in (int, float) and abs(part) < 1e308,
    "zero_point": lambda part: type(part) is int,
}


def damaged_layout(what: str) -> TensorError:
    return TensorError(f"the stored {LAYOUT_KEY} is damaged: {what}", "Mend or remove it in the file.")


def versioned_object(stored: Any) -> dict[str, Any]:
    """The keys, less the version, of a stored layout's JSON text or parsed object."""
    if isinstance(stored, str | bytes):
        try:
            stored = json.loads(stored)
        except (ValueError, RecursionError) as error:
            raise damaged_layout(f"it is not JSON ({error})") from error
    if not isinstance(stored, dict) or type(stored.get("version")) is not int:
        raise damaged_layout("it is not a JSON object with an integer version")
    if stored["version"] != LAYOUT_VERSION:
        raise TensorError(
            f"the stored {LAYOUT_KEY} has version {stored['version']}, "
            f"and this tensorcli reads version {LAYOUT_VERSION}",
            "Upgrade tensorcli.",
        )
    return {key: part for key, part in stored.items() if key != "version"}


def load_layout(stored: Any) -> Layout:
    parts = {key: part for key, part in versioned_object(stored).items() if part is not None}
    for key, part in parts.items():
        if key not in _STORED_PARTS or not _STORED_PARTS[key](part):
            raise damaged_layout(f"{key} = {str(part)[:60]} is not a part of version {LAYOUT_VERSION}")
    layout = Layout(**parts)
    return layout._replace(
        padding=parts.get("padding") and (*parts["padding"],),
        valid=None if layout.valid is None else tuple((start, stop) for start, stop in layout.valid),
        scale=None if layout.scale is None else float(layout.scale),
    )


def layout_object(layout: Layout) -> dict[str, Any]:
    """The stored form, ready for `json.dumps`."""
    return {"version": LAYOUT_VERSION, **layout.parts()}
