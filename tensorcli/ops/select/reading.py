"""What the options say about the tensors behind each address."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tensorcli.core.dtypes import DType
from tensorcli.core.geometry import RegionName
from tensorcli.core.layout import Layout


class Description(NamedTuple):
    """How to read the tensors of one address."""

    layout: Layout = Layout()
    view: DType | None = None
    field: str | None = None
    # None if it was not given.
    region: RegionName | None = None
    # Whether to take a quantized tensor's integers in place of its real values.
    stored: bool = False
    decode: bool = False

    @property
    def reinterprets(self) -> bool:
        """Whether it says more of the tensor's type or layout than the file does."""
        return bool(self.layout) or self.view is not None or self.field is not None


class Reading(NamedTuple):
    everywhere: Description = Description()
    # The layout, view and field that `N=` gives to one address, counted from 0.
    numbered: Mapping[int, Description] = MappingProxyType({})
    exclude: Sequence[str] = ()

    def describe(self, number: int) -> Description:
        base, own = self.everywhere, self.numbered.get(number)
        if own is None:
            return base
        view = base.view if own.view is None else own.view
        return base._replace(
            layout=base.layout.overridden_by(own.layout), view=view, field=own.field or base.field
        )
