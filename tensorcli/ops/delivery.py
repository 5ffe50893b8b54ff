"""What `reduce`, `sort`, `scan` and `transform` do with a result: write it, or make it ready to show."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.core.dtypes import FLOAT64, dtype_name
from tensorcli.core.errors import concerning
from tensorcli.core.layout import Layout
from tensorcli.kernels.convert import Dequantize
from tensorcli.ops.execute.passes import Content, mapped
from tensorcli.ops.execute.staging import readable
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.show.display import Display
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.destination import Planned, Writing, destination


class Result(NamedTuple):
    content: Content
    # For the heading: "sum of x.npy".
    title: str
    layout: Layout = Layout()
    # For a line of K values: the index of each in the input, as K rows of int64.
    places: Content | None = None


# Makes a command's result from its inputs, which come opened and in the order of the command line.
Operation = Callable[[Sequence[Input]], Result]


def _run(
    work: Workspace, texts: Sequence[str], operation: Operation, conversion: Conversion
) -> tuple[Input, Result]:
    inputs = [work.one(text, number) for number, text in enumerate(texts)]
    with concerning(inputs[0].address):
        result = operation(inputs)
        content, layout = conversion.apply(result.content, result.layout, stored=inputs[0].description.stored)
    return inputs[0], Result(content, result.title, layout)


def write_result(
    work: Workspace, texts: Sequence[str], operation: Operation, output: str, writing: Writing
) -> list[str]:
    with destination(work, output, writing, texts) as target:
        first, (content, _, layout, _) = _run(work, texts, operation, writing.conversion)
        spec = writing.spec(target.name_for(first.node.name), content, layout)
        return target.write([Planned(spec, content, first.address, encoding_given=first.description.stored)])


def display_result(
    work: Workspace, texts: Sequence[str], operation: Operation, conversion: Conversion, *, bits: bool
) -> Display:
    """With `bits`, a quantized result shows its stored integers."""
    first, (content, title, layout, _) = _run(work, texts, operation, conversion)
    type_name = dtype_name(content.dtype)
    if (affine := layout.quantization.affine) and not (bits or first.description.stored):
        content = mapped(content, Dequantize(*affine), FLOAT64)
    with concerning(first.address):
        display = Display(work.engine, title, readable(work.engine, content), type_name)
    display.layout = layout
    return display
