"""The cursor: its index in a tensor, and which two axes are drawn as rows and columns."""

import itertools
import math

from tensorcli.core.indexing import Selection
from tensorcli.core.regions import Index, Region, Shape, c_strides, unravel


class Cursor:
    def __init__(self, shape: Shape, has_channels: bool = False) -> None:
        self.shape = shape
        self.at: Index = (0,) * len(shape)
        # Until the user moves it, a search starts at the tensor's first value, and not after the cursor.
        self.is_chosen = False
        long = [axis for axis, length in enumerate(shape) if length > 1]
        pairs = list(itertools.combinations(long, 2))[::-1]
        if has_channels:
            # Rows and columns come first, and the channels are then stepped through.
            pairs.sort(key=lambda pair: len(shape) - 1 in pair)
        self.planes: list[tuple[int, ...]] = [*pairs] or [tuple(long or range(len(shape))[-1:])]
        # The axes of the rows and the columns; a vector has only the latter, and a scalar neither.
        self.plane = self.planes[0]

    def go(self, index: Index) -> None:
        self.at = tuple(max(0, min(at, length - 1)) for at, length in zip(index, self.shape, strict=True))
        self.is_chosen = True

    def move(self, axis: int, by: int) -> None:
        self.go((*self.at[:axis], self.at[axis] + by, *self.at[axis + 1 :]))

    def turn(self) -> None:
        """Draw the next pair of axes as rows and columns."""
        self.plane = self.planes[(self.planes.index(self.plane) + 1) % len(self.planes)]

    @property
    def others(self) -> list[int]:
        """The axes that are not drawn. Stepping along them changes the slice."""
        return [axis for axis, length in enumerate(self.shape) if length > 1 and axis not in self.plane]

    @property
    def _stack(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.others)

    @property
    def slices(self) -> int:
        return math.prod(self._stack)

    @property
    def slice_number(self) -> int:
        return sum(
            self.at[axis] * step for axis, step in zip(self.others, c_strides(self._stack), strict=True)
        )

    def step(self, by: int, *, outer: bool = False) -> None:
        """Move to the next or previous slice. With `outer`, the last undrawn axis stays where it is."""
        number = self.slice_number + by * (self._stack[-1] if outer and len(self._stack) > 1 else 1)
        if 0 <= number < self.slices:
            moved = dict(zip(self.others, unravel(number, self._stack), strict=True))
            self.go(tuple(moved.get(axis, at) for axis, at in enumerate(self.at)))

    def selection(self, *spans: range) -> Selection:
        """A selection of these rows and columns, in the cursor's slice."""
        across = dict(zip(self.plane, spans, strict=True))
        return tuple(across.get(axis, at) for axis, at in enumerate(self.at))

    def region(self, *spans: range) -> Region:
        """As `selection`, keeping every axis."""
        return tuple(
            range(at, at + 1) if isinstance(at, int) else at or range(0) for at in self.selection(*spans)
        )


def scrolled(first: int, cursor: int, room: int, length: int) -> range:
    """The positions to show, scrolled just enough to include the cursor. After a jump it is in the middle."""
    if not first - room // 2 - 1 <= cursor <= first + room + room // 2:
        first = cursor - room // 2
    first = max(0, cursor - room + 1, min(first, cursor, length - room))
    return range(first, min(length, first + room))
