"""`print`: an input made ready to show."""

from tensorcli.core.border import ZoneMap
from tensorcli.core.dtypes import is_integer
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.indexing import selected_spans, source_axes
from tensorcli.ops.show.display import Display
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace


def display_input(work: Workspace, text: str, *, as_grid: bool, bits: bool) -> Display:
    """Open an input to show. `as_grid` shows padding in place, not as a list.

    `bits` shows the stored values.
    """
    asked = work.reading.describe(0)
    region = asked.region or "valid"
    variable = work.one(text, asked._replace(region="full") if region == "padding" and as_grid else asked)
    if region == "padding" and as_grid and variable.origin.layout.geometry.padding is None:
        raise TensorError(
            f"{variable.label}: it has no padding to show", "Describe it with --padding T,R,B,L."
        )
    display = display_of(work, variable, bits=bits)
    display.region = region
    display.spell_dates(variable)
    return display


def display_of(work: Workspace, variable: Variable, *, bits: bool = False) -> Display:
    origin, geometry = variable.origin, variable.origin.layout.geometry
    with concerning(variable.label):
        if not bits:
            origin.require_named_type()
        display = Display(
            work.engine, variable.label, variable.stored if bits else variable.values, origin.type_name
        )
    display.name_axes(variable)
    if variable.unmove is not None:
        return display
    display.layout, display.region, encoding = origin.layout, origin.region, origin.encoding
    display.is_packed = bool(encoding.attrs) and encoding.applies and is_integer(origin.buffer.dtype)
    display.is_stored = display.values.dtype == origin.buffer.dtype
    if not origin.scattered_axes:
        display.labels = selected_spans(origin.selection)
    if origin.region != "padding":
        is_last = source_axes(origin.selection)[-1:] == (origin.buffer.ndim - 1,)
        display.has_channels = geometry.channels is not None and is_last
        if geometry.crops and origin.region != "valid":
            display.zones = origin.pick(ZoneMap(origin.buffer.shape, geometry))
    return display
