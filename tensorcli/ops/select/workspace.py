"""What an operation is given: the engine, the open files, and the way from addresses to inputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorcli.core.axes import axis_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.scaling import Scaling, is_template
from tensorcli.core.urls import conceal
from tensorcli.engines.base import Engine
from tensorcli.formats.files import Files
from tensorcli.ops.datasets.cuts import Cutter
from tensorcli.ops.select.addresses import in_each_file, note_repeated_models, split_address
from tensorcli.ops.select.expectation import expect_cut, expect_values
from tensorcli.ops.select.idle_options import note_idle_options
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import match_file, with_matches
from tensorcli.ops.select.named_axes import require_cut_axes, without_placeholders
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.reading import Description, Reading
from tensorcli.ops.select.scales import Scales, ScaleTensor, companion, lacks_companions, without_companions


def _reraise(error: TensorError) -> None:
    raise error


class Workspace(NamedTuple):
    """Made by `RunContext.workspace`, for one job."""

    engine: Engine
    files: Files
    reading: Reading
    cutter: Cutter

    def select(
        self, text: str, number: int = 0, on_error: Callable[[TensorError], None] = _reraise
    ) -> Operand:
        """`number` is the address's place on the command line. If `on_error` returns, other files go on."""
        text, described, exclude = conceal(text), self.reading.describe(number), self.reading.exclude
        addresses, matches = [], []
        try:
            # A front end may select on another thread than the one that made the workspace.
            with self.files.network.active():
                typed = split_address(text)
                addresses = with_matches(self.files, text, in_each_file(typed), described.raw)
        except TensorError as error:
            on_error(error)
        self.files.open_together([address.file for address in addresses], described.raw)
        for address in addresses:
            try:
                match = match_file(self.files, address, described.raw, exclude)
            except TensorError as error:
                on_error(error)
            else:
                match = without_companions(match, described.scaling)
                match = match if self.reading.lists_placeholders else without_placeholders(match)
                matches.append(match if address.file == typed.file else match._replace(has_file_pattern=True))
        # What `--sel` and `--isel` leave is known only once a tensor is opened.
        for match in () if described.cuts else matches:
            expect_values(match)
        return Operand(text, number, matches, described.renames)

    def listing_placeholders(self) -> "Workspace":
        return self._replace(reading=self.reading._replace(lists_placeholders=True))

    def select_all(
        self, texts: Sequence[str], on_error: Callable[[TensorError], None] = _reraise
    ) -> list[Operand]:
        """All the addresses of a command, with a note for each option that applies to none of them."""
        operands = [self.select(text, number, on_error) for number, text in enumerate(texts)]
        note_idle_options(self.files, self.reading, operands)
        note_repeated_models([match.container.path for each in operands for match in each.matches])
        require_cut_axes(self.reading, operands)
        return operands

    def _scale_part(self, given: float | str | None, owner: Selected) -> ScaleTensor | float | None:
        if not isinstance(given, str):
            return given
        if is_template(given):
            found = companion(self.files, given, owner)
        else:
            found = self._replace(reading=Reading()).select(given).only_tensor()
        if found is None:
            return None
        opened = self.open(found, Description())
        return ScaleTensor(opened.address, opened.values())

    def scales(self, owner: Selected, scaling: Scaling) -> Scales | None:
        """None if the scales are each tensor's companions, and this one has none."""
        scale, zero_point = (self._scale_part(part, owner) for part in (scaling.scale, scaling.zero_point))
        if lacks_companions(scaling, scale, zero_point):
            return None
        if scaling.axis is not None:
            scaling = scaling._replace(axis=axis_number(scaling.axis, owner.tensor.axis_names() or ()))
        return Scales(scaling, 1.0 if scale is None else scale, zero_point or 0)

    def input(self, selected: Selected, description: Description | None = None) -> Input:
        """As `open`, but its errors do not name the tensor."""
        described = description or self.reading.describe(selected.number)
        scales = described.scaling and self.scales(selected, described.scaling)
        return Input(self.engine, selected, described, scales, self.cutter)

    def open(self, selected: Selected, description: Description | None = None) -> Input:
        """As the options describe its address, unless another description is given."""
        with concerning(selected.node.address):
            opened = self.input(selected, description)
            # A wrong index is an error of opening.
            opened.pick(opened.buffer)
            if opened.description.cuts:
                expect_cut(opened)
            return opened

    def one(self, text: str, number: int = 0, description: Description | None = None) -> Input:
        operand = self.select(text, number)
        note_idle_options(self.files, self.reading, [operand])
        require_cut_axes(self.reading, [operand])
        return self.open(operand.only_tensor(), description)
