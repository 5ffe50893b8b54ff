"""What the options say about the tensors behind each address."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tensorcli.core.axes import Cut
from tensorcli.core.dtypes import DType
from tensorcli.core.geometry import RegionName
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Container
from tensorcli.core.renaming import RenameRule
from tensorcli.core.scaling import Scaling
from tensorcli.formats.base import NO_RAW_OPTIONS, RawOptions


class InputOptions(NamedTuple):
    """How to read the tensors of one address."""

    layout: Layout = Layout()
    view: DType | None = None
    field: str | None = None
    # None if it was not given.
    region: RegionName | None = None
    # Whether to take the stored numbers for the values, and whether to write the real ones in any case.
    stored: bool = False
    decode: bool = False
    raw: RawOptions = NO_RAW_OPTIONS
    renames: tuple[RenameRule, ...] = ()
    # Set if a scale or a zero point is a tensor. Mere numbers are a part of `layout`.
    scaling: Scaling | None = None
    # `--scale-axis` and `--scale-block` on their own, since `copy --to-scale` uses them too.
    scale_coverage: Scaling = Scaling()
    # `--isel` and `--sel`, which apply after the index, to the tensors that have their axes.
    cuts: tuple[Cut, ...] = ()

    @property
    def reinterprets(self) -> bool:
        """Whether the options override the type or the layout that the file gives."""
        return bool(self.layout) or (self.view, self.field, self.scaling) != (None, None, None)

    @property
    def names_parts(self) -> bool:
        """Whether the options are about stored numbers, so that names mean a quantized weight's parts."""
        return self.stored or bool(self.layout.quantization) or (self.view, self.scaling) != (None, None)

    def view_of(self, file: Container) -> Container:
        return file.as_stored() if self.stored else file.as_parts() if self.names_parts else file


class ReadSettings(NamedTuple):
    everywhere: InputOptions = InputOptions()
    # For each address with options of its own, counted from 0: just those options, and all that apply to it.
    own: Mapping[int, InputOptions] = MappingProxyType({})
    numbered: Mapping[int, InputOptions] = MappingProxyType({})
    exclude: Sequence[str] = ()
    # Whether a group or a pattern selects the placeholders of axes too, as a listing does.
    lists_placeholders: bool = False

    @property
    def has_cuts(self) -> bool:
        return any(each.cuts for each in (self.everywhere, *self.numbered.values()))

    def describe(self, number: int) -> InputOptions:
        return self.numbered.get(number, self.everywhere)
