"""The base class of the grid and the heat map. Each plans a read, has a job do it, and draws the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tensorcli.ops.show.display import Display
from tensorcli.render.reports.lines import Line
from tensorcli.viewer.catalog import OpenedRow
from tensorcli.viewer.cursor import Cursor
from tensorcli.viewer.labels import Labels

Data = TypeVar("Data")


class ValuesView(ABC, Generic[Data]):
    def __init__(self, opened: OpenedRow, side: str, place: Cursor) -> None:
        self.opened, self.side, self.place = opened, side, place
        # The visible range of each axis that is drawn.
        self.spans: tuple[range, ...] = tuple(range(1) for _ in place.plane)
        # How many steps of the cursor make a page.
        self.page = 1
        # The positions of the plane's axes that the planned read needs labels for, and what it gave.
        self.labelled: tuple[range, ...] = self.spans
        self.labels: Labels = {}

    @property
    def display(self) -> Display:
        """The display that gives the shape and the labels."""
        return self.opened.displays[self.labelling_side]

    @property
    def labelling_side(self) -> str:
        return self.side if self.side in self.opened.sides else "actual"

    @property
    def displays(self) -> dict[str, Display]:
        """All the displays that have a value at the cursor."""
        return self.opened.displays if self.opened.pair else {self.side: self.display}

    def label(self, axis: int, at: int) -> str:
        return self.labels[axis][at] if axis in self.labels else str(self.display.labels[axis][at])

    @abstractmethod
    def plan(self, width: int, height: int) -> tuple[Hashable, Callable[[], Data]]:
        """Scroll to the cursor. Returns a key for what must be read, and the function that reads it."""

    @abstractmethod
    def draw(self, data: Data, width: int) -> list[Line]:
        """Draw what was read. It comes after `plan`, and reads nothing."""

    @abstractmethod
    def move(self, down: int, right: int) -> None:
        """Move the cursor by so many cells."""

    @abstractmethod
    def point(self, x: int, y: int) -> None:
        """Put the cursor on the cell that was last drawn there."""
