"""`print`: an input made ready to show."""

from tensorcli.core.border import ZoneMap
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.indexing import selected_spans, source_axes
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.show.axes import name_axes
from tensorcli.ops.show.display import Display


def display_input(work: Workspace, text: str, *, as_grid: bool, bits: bool) -> Display:
    """`as_grid` shows the padding where it lies, not as a flat list; `bits` shows what is stored."""
    asked = work.reading.describe(0)
    region = asked.region or "valid"
    source = work.one(text, 0, asked._replace(region="full") if region == "padding" and as_grid else asked)
    with concerning(source.address):
        if region == "padding" and as_grid and source.layout.geometry.padding is None:
            raise TensorError("it has no padding to show", "Describe it with --padding T,R,B,L.")
    display = display_of(work, source, bits=bits)
    display.region = region
    return display


def display_of(work: Workspace, source: Input, *, bits: bool = False) -> Display:
    with concerning(source.address):
        if not bits:
            source.require_named_type()
        values = source.stored() if bits else source.values()
    display = Display(work.engine, source.address, values, source.type_name)
    display.layout, display.region = source.layout, source.region
    display.labels = selected_spans(source.selection)
    name_axes(display, source, source.axis_names)
    if source.region != "padding":
        last_axis = source_axes(source.selection)[-1:]
        display.has_channels = source.layout.geometry.channels is not None and last_axis == (
            source.buffer.ndim - 1,
        )
        if source.layout.geometry.crops and source.region != "valid":
            display.zones = source.pick(ZoneMap(source.buffer.shape, source.layout.geometry))
    return display
