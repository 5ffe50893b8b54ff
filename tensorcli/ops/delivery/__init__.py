"""What `reduce`, `sort`, `scan` and `transform` compute, for one tensor or many: written, or shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.core.layout import Layout
from tensorcli.ops.execute.passes import Content
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.write.conversion import Conversion


class Result(NamedTuple):
    content: Content
    # For the heading: "sum of x.npy".
    title: str
    layout: Layout = Layout()
    # For a line of K values: the index of each in the input, as K rows of int64.
    places: Content | None = None
    # Gives the content in a conversion's type, if that is better done than by converting `content`.
    in_type: Callable[[Conversion], Content] | None = None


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
