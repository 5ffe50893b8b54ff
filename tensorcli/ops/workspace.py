"""What an operation is given: the engine, the open files, and the way from addresses to variables."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorcli.core.axes import axis_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.indexing import Selection, parse_index, select
from tensorcli.core.quantization import is_scalable
from tensorcli.core.regions import size_of, whole
from tensorcli.core.scaling import Scaling, is_template
from tensorcli.core.tensor import Source
from tensorcli.core.urls import conceal, is_url
from tensorcli.engines.base import Engine
from tensorcli.formats.files import Files
from tensorcli.ops.execute.passes import require_memory
from tensorcli.ops.select.addresses import in_each_file, refuse_repeated_models, split_address
from tensorcli.ops.select.matching import Match, match_in, with_matches
from tensorcli.ops.select.operands import Operand, Selected
from tensorcli.ops.select.reading import InputOptions, ReadSettings
from tensorcli.ops.variables.opening import Opener
from tensorcli.ops.variables.origin import Origin
from tensorcli.ops.variables.scales import (
    Scales,
    ScaleTensor,
    companion,
    lacks_companions,
    without_companions,
)
from tensorcli.ops.variables.unused_options import check_options
from tensorcli.ops.variables.variable import Variable


def _reraise(error: TensorError) -> None:
    raise error


def _expect(source: Source, selection: Selection) -> None:
    """Tell a remote file which values are selected, so that it can prefetch them. It is only a hint."""
    spans = (range(at, at + 1) if isinstance(at, int) else at for at in selection if at is not None)
    region = tuple(span if span.step > 0 else span[::-1] for span in spans)
    if size_of(region):
        # A field of records may add axes that the source lacks.
        source.expect(region[: source.ndim])


def _expect_values(match: Match) -> None:
    for node in match.tensors() if is_url(match.container.path) else ():
        # The command meets the same error later, and can explain it better.
        with suppress(TensorError):
            source, index = node.open(), match.index_text
            _expect(source, select(parse_index(index), source.shape) if index else whole(source.shape))


class Workspace(NamedTuple):
    """Made by `RunContext.workspace`, for one job."""

    engine: Engine
    files: Files
    reading: ReadSettings
    opener: Opener

    def select(
        self, text: str, number: int = 0, on_error: Callable[[TensorError], None] = _reraise
    ) -> Operand:
        """Select what an address names.

        `number` is its position. If `on_error` returns, other files go on.
        """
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
                file = self.files.open(address.file, described.raw)
                match = match_in(described.view_of(file), address, exclude)
            except TensorError as error:
                on_error(error)
            else:
                match = without_companions(match, described.scaling, described.renames)
                match = match if self.reading.lists_placeholders else match.without_placeholders()
                matches.append(match if address.file == typed.file else match._replace(has_file_pattern=True))
        # What `--sel` and `--isel` leave is known only once a tensor is opened.
        for match in () if described.cuts else matches:
            _expect_values(match)
        return Operand(text, number, matches, described.renames)

    def listing_placeholders(self) -> "Workspace":
        return self._replace(reading=self.reading._replace(lists_placeholders=True))

    def select_all(
        self,
        texts: Sequence[str],
        on_error: Callable[[TensorError], None] = _reraise,
        numbers: Sequence[int] = (),
    ) -> list[Operand]:
        """All the addresses of a command, with a check that each option applies to some of them."""
        places = zip(texts, numbers or range(len(texts)), strict=True)
        operands = [self.select(text, number, on_error) for text, number in places]
        check_options(self.files, self.reading, operands)
        refuse_repeated_models([match.container.path for each in operands for match in each.matches])
        return operands

    def _scale_part(self, given: float | str | None, owner: Selected) -> ScaleTensor | float | None:
        if not isinstance(given, str):
            return given
        if is_template(given):
            found = companion(self.files, given, owner)
        else:
            found = self._replace(reading=ReadSettings()).select(given).only_tensor()
        if found is None:
            return None
        opened = self.open(found, InputOptions())
        return ScaleTensor(opened.label, opened.values)

    def scales(self, owner: Selected, scaling: Scaling) -> Scales | None:
        """A tensor's scales. None if a template names them, and finds nothing for this tensor."""
        scale, zero_point = (self._scale_part(part, owner) for part in (scaling.scale, scaling.zero_point))
        if lacks_companions(scaling, scale, zero_point):
            return None
        if scaling.axis is not None:
            scaling = scaling._replace(axis=axis_number(scaling.axis, owner.tensor.axis_names() or ()))
        return Scales(scaling, 1.0 if scale is None else scale, zero_point or 0)

    def origin(self, selected: Selected, description: InputOptions | None = None) -> Origin:
        """A tensor's origin, which is all that a listing needs. Its errors do not name the tensor."""
        described, dtype = description or self.reading.describe(selected.number), selected.tensor.dtype
        scales = described.scaling and self.scales(selected, described.scaling)
        if (
            described.scaling
            and not scales
            and dtype is not None
            and dtype.itemsize == 1
            and is_scalable(dtype)
        ):
            raise TensorError(
                f"it has 8 bits, and no companion '{described.scaling.templates[0]}' to scale it",
                "If that is in another shard, name the checkpoint's index. If it needs none, --exclude it.",
            )
        return Origin(selected, described, scales, self.opener.find)

    def variable(self, origin: Origin) -> Variable:
        source, node = origin.source, origin.node
        if max(source.dtype.itemsize, source.decode_bytes) > self.engine.resources.memory:
            require_memory(self.engine, source.dtype.itemsize, f"one element of {node.address}")
            require_memory(self.engine, source.decode_bytes, f"decoding a chunk of {node.address}")
        if (
            origin.description.cuts
            and is_url(node.container.path)
            and not (origin.layout or origin.scattered_axes)
        ):
            _expect(source, origin.selection)
        return self.opener.variable(origin)

    def open(self, selected: Selected, description: InputOptions | None = None) -> Variable:
        """Open a tensor as a variable, with the options for its address unless a description is given."""
        with concerning(selected.node.address):
            return self.variable(self.origin(selected, description))

    def one(self, text: str, description: InputOptions | None = None) -> Variable:
        return self.open(self.select_all([text])[0].only_tensor(), description)
