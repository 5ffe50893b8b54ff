"""A tensor's layout, and the versioned form in which files store it."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorcli.core.dtypes import DType
from tensorcli.core.errors import TensorError
from tensorcli.core.geometry import Geometry
from tensorcli.core.quantization import Quantization
from tensorcli.core.regions import Shape

LAYOUT_KEY = "tensorcli.layout"
LAYOUT_VERSION = 1


class Layout(NamedTuple):
    """What tensorcli stores with a tensor, as one JSON object: its geometry and its quantization."""

    geometry: Geometry = Geometry()
    quantization: Quantization = Quantization()

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any]) -> "Layout":
        return cls(
            Geometry._make(map(parts.get, Geometry._fields)),
            Quantization._make(map(parts.get, Quantization._fields)),
        )

    def __bool__(self) -> bool:
        return self != NO_LAYOUT

    def parts(self) -> dict[str, Any]:
        """What is set, by its key in the stored form."""
        parts = self.geometry._asdict() | self.quantization._asdict()
        return {key: part for key, part in parts.items() if part is not None}

    def overridden_by(self, other: "Layout") -> "Layout":
        if not other:
            return self
        parts = self.parts()
        # A fixed point replaces a scale and a zero point, and either of those replaces a fixed point.
        if other.quantization.fixed_point is not None:
            parts.update(scale=None, zero_point=None)
        elif other.quantization:
            parts.update(fixed_point=None)
        return Layout.from_parts(parts | other.parts())

    def fitted(self, shape: Shape, dtype: DType) -> "Layout":
        """Check this against its tensor, and fill in a valid range for every axis."""
        if not self:
            return self
        self.quantization.check(dtype)
        return Layout(self.geometry.fitted(shape), self.quantization)


NO_LAYOUT = Layout()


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
    return TensorError(f"the stored {LAYOUT_KEY} is damaged: {what}", "Fix or remove it in the file.")


def versioned_object(stored: Any) -> dict[str, Any]:
    """Parse a stored layout, given as JSON text or as an object, and return its keys without the version."""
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
    readers: dict[str, Callable[[Any], Any]] = {
        "padding": tuple,
        "valid": lambda pairs: tuple(map(tuple, pairs)),
        "scale": float,
    }
    return Layout.from_parts({key: readers.get(key, int)(part) for key, part in parts.items()})


def layout_object(layout: Layout) -> dict[str, Any]:
    """The stored form, ready for `json.dumps`."""
    return {"version": LAYOUT_VERSION, **layout.parts()}
