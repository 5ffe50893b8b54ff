"""What `reduce`, `sort`, `scan` and `transform` compute, for one tensor or many: written, or shown."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from tensorcli.core.axes import Axis, AxisNames
from tensorcli.core.layout import Layout
from tensorcli.ops.execute.passes import Content
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.write.conversion import Conversion


class Meaning(IntEnum):
    """How much of what its input's values mean a result still does."""

    NONE = 0
    # A sum or a spread: an amount in the same units.
    UNITS = 1
    # An average: a value of the same quantity, between the least and the greatest.
    QUANTITY = 2
    # Some of the very values.
    VALUES = 3


class Result(NamedTuple):
    content: Content
    # For the heading: "sum of x.npy".
    title: str
    layout: Layout = Layout()
    # For a line of K values: the index of each in the input, as K rows of int64.
    places: Content | None = None
    # Gives the content in a conversion's type, if that is better done than by converting `content`.
    in_type: Callable[[Conversion], Content] | None = None
    # One for each axis, or none at all.
    names: AxisNames = ()
    # The input's axes whose coordinates do not hold for it, since it is reduced or reordered along them.
    altered: frozenset[str] = frozenset()
    meaning: Meaning = Meaning.NONE


def named_at(names: AxisNames, axes: Iterable[int]) -> frozenset[str]:
    return frozenset(filter(None, (names[axis] for axis in axes)))


# Plans a result from inputs that go together, in the order of the command line. It computes nothing.
Operation = Callable[[Sequence[Input]], Result]


class Computation(NamedTuple):
    addresses: Sequence[str]
    operation: Operation
    # What a table of results calls their column.
    label: str
    only_common: bool = False
    keep_dtypes: bool = False
    # Whether each file of a pattern is an input of its own.
    across: bool = False
    # Those that it works along, where the user gives them. Tensors that have none of the names are passed.
    axes: Sequence[Axis | None] = ()
