"""`print`: an input made ready to show."""

from tensorcli.core.border import ZoneMap
from tensorcli.core.errors import TensorError
from tensorcli.core.indexing import selected_spans, source_axes
from tensorcli.ops.select.inputs import Workspace, concerning
from tensorcli.ops.show.display import Display


def display_input(work: Workspace, text: str, *, as_grid: bool, bits: bool) -> Display:
    """`as_grid` shows the padding where it lies, not as a flat list; `bits` shows what is stored."""
    region = work.reading.region or "valid"
    if region == "padding" and as_grid:
        work = work._replace(reading=work.reading._replace(region="full"))
    source = work.one(text)
    with concerning(source.address):
        if region == "padding" and as_grid and source.layout.padding is None:
            raise TensorError("it has no padding to show", "Describe it with --padding T,R,B,L.")
        if not bits:
            source.require_named_type()
        values = source.stored() if bits else source.values()
    display = Display(work.engine, source.address, values, source.type_name)
    display.layout, display.region = source.layout, region
    display.labels = selected_spans(source.selection)
    if source.region != "padding":
        last_axis = source_axes(source.selection)[-1:]
        display.has_channels = source.layout.channels is not None and last_axis == (source.buffer.ndim - 1,)
        if source.layout.crops and source.region != "valid":
            display.zones = source.pick(ZoneMap(source.buffer.shape, source.layout))
    return display
