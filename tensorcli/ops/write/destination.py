"""The destination of a command: its lock, the rules on encodings and layouts, and the writing."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorcli.core.address import is_pattern
from tensorcli.core.dtypes import DType, may_be_narrow_float, native
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import MARK_ATTRS, NETCDF_FILLS, Facts
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, GroupNode, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.picture_options import PictureOptions
from tensorcli.core.regions import Shape, check_rank
from tensorcli.core.sink import Compression, GroupSpec, LinkSpec, Sink, Spec, TensorSpec
from tensorcli.core.tensor import Tensor
from tensorcli.core.urls import refuse_url
from tensorcli.formats.base import RawOptions, WriteOptions
from tensorcli.formats.table import writable_suffixes
from tensorcli.kernels.convert import Rounder
from tensorcli.kernels.encoding import Encoding
from tensorcli.ops.execute.staging import write_tensor
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.variables.conventions import marking
from tensorcli.ops.variables.find_coordinates import is_axis_coordinate, references
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.names import OutputNames
from tensorcli.storage.locations import is_stream

# xarray's names for the axes of a Zarr array.
_XARRAY_AXES = "_ARRAY_DIMENSIONS"
COPY_THE_REST = "Write the rest to a new file with: tensorcli copy SOURCE DESTINATION --exclude NAME"


class WriteSettings(NamedTuple):
    options: WriteOptions = WriteOptions()
    conversion: Conversion = Conversion()
    chunks: Shape | None = None
    compression: Compression | None = None
    picture: PictureOptions = PictureOptions()

    def spec(
        self, name: str, content: Tensor, layout: Layout, origin: TensorNode | None = None
    ) -> TensorSpec:
        """How to store a result. It keeps its origin's byte order unless `--dtype` gives the type."""
        check_rank(len(content.shape))
        orders = (self.conversion.dtype, None if origin is None else origin.dtype)
        dtype: DType = next(
            (each for each in orders if each is not None and native(each) == content.dtype), content.dtype
        )
        axes = (None,) * len(content.shape)
        return TensorSpec(
            name, Facts(content.shape, dtype, layout), {}, self.chunks, self.compression, origin, axes
        )


class PlannedTensor(NamedTuple):
    """A tensor that is planned to be written: its values, and how to store them."""

    spec: TensorSpec
    # The values, or a function that gives them, so that a large plan need not hold them all. It is an error
    # if the tensor cannot be opened, and can only be copied as it is stored.
    content: Tensor | TensorError | Callable[[], Tensor]
    # What it is made from, for messages.
    source: str
    # Whether the options say what to write to a format that holds no padding.
    region_given: bool = False
    # The variable, if it has named axes or coordinates that must be written with it.
    variable: Variable | None = None


# What a command plans for one name of its destination.
PlannedItem = PlannedTensor | GroupSpec | LinkSpec


def _has_unstated_fill(encoding: Encoding, dtype: DType) -> bool:
    """Whether it relies on netCDF's default fill value, which other formats lack."""
    is_stated = not encoding.attrs.keys().isdisjoint(MARK_ATTRS)
    return encoding.mask is not None and NETCDF_FILLS.get(dtype.name) in encoding.mask.marks and not is_stated


def _with_stored_origin(item: PlannedItem) -> PlannedItem:
    """Unwrap the origin, so that a sink can recognise one of its own format and keep more of its settings."""
    spec = item.spec if isinstance(item, PlannedTensor) else item
    stored: Any = spec.origin and spec.origin.as_stored()
    if isinstance(item, PlannedTensor):
        return item._replace(spec=item.spec._replace(origin=stored))
    return item._replace(origin=stored)


class Destination(OutputNames):
    def __init__(self, work: Workspace, text: str, writing: WriteSettings, sink: Sink) -> None:
        super().__init__(text, sink)
        self.work, self.writing = work, writing

    def prepared(self, variable: Variable, conversion: Conversion, *, among_many: bool = False) -> Variable:
        """The converted variable, in an encoding that the format can record, or else as real values."""
        encoding, holds = variable.encoding, self.sink.holds
        can_state = holds.axes or not (encoding.attrs or encoding.mask)
        if self.sink.is_data_set and encoding.mask and encoding.mask.marks_nan:
            # NCO does not accept NaN as a fill value. Data from netCDF can keep its own fill value.
            can_state = variable.origin.node.has_default_fill
        if variable.origin.description.decode or not (
            can_state and (holds.layouts or not encoding.quantization)
        ):
            variable = variable.decoded()
        return (conversion.among_many(variable) if among_many else conversion).apply(
            variable, can_mark=holds.axes
        )

    def marked(self, variable: Variable) -> Variable:
        """Give the variable a marker for missing values.

        In netCDF it is a number, since NCO does not accept NaN.
        """
        values = variable.stored
        if not (values.has_missing and self.sink.holds.axes) or is_axis_coordinate(variable.origin.node):
            return variable
        if not self.sink.is_data_set or values.dtype.name not in NETCDF_FILLS:
            return variable.replace(encoding=marking(math.nan, values.dtype))
        encoding = marking(NETCDF_FILLS[values.dtype.name], values.dtype)
        return variable.replace(
            stored=encoding.encode(values, Rounder(values.dtype, "even", False)), encoding=encoding
        )

    def _attrs(self, variable: Variable) -> Attrs:
        """The variable's and its encoding's attributes, in the origin's order.

        Unchanged ones are not copied.
        """
        origin, encoding = variable.origin, variable.encoding
        attrs = dict(variable.attrs)
        for key, value in encoding.attrs.items():
            attrs[key] = (
                origin.attrs.get(key, value) if value is origin.file_encoding_attrs.get(key) else value
            )
        if _has_unstated_fill(encoding, variable.stored.dtype) and not self.sink.is_data_set:
            attrs |= marking(NETCDF_FILLS[variable.stored.dtype.name], variable.stored.dtype).attrs
        if "actual_range" in attrs and variable.stored.size != origin.buffer.size and any(variable.dims):
            del attrs["actual_range"]
        names, unmoved = attrs.get(_XARRAY_AXES), tuple(range(origin.buffer.ndim))
        if (
            isinstance(names, list | np.ndarray)
            and len(names) == len(unmoved)
            and variable.origin_axes != unmoved
        ):
            attrs[_XARRAY_AXES] = [str(names[axis]) for axis in variable.origin_axes if axis is not None]
            if None in variable.origin_axes:
                del attrs[_XARRAY_AXES]
        return {key: attrs[key] for key in (*origin.attrs, *attrs) if key in attrs} if attrs else attrs

    def plan(
        self, name: str, variable: Variable, *, region_given: bool = False, like_origin: bool = True
    ) -> PlannedTensor:
        """How to store what `prepared` gave. `like_origin` carries over chunks, compression and the like."""
        variable = self.marked(variable)
        stored, origin, node = variable.stored, variable.origin, variable.origin.node
        layout = Layout(variable.geometry, variable.encoding.quantization)
        spec = self.writing.spec(name, stored, layout, None if variable.is_computed else node).made_from(node)
        attrs, growing = self._attrs(variable), {origin.stored_names[axis] for axis in node.unlimited_axes}
        facts = spec.facts._replace(
            axis_names=variable.dims if any(variable.dims) else None,
            labels=() if variable.is_computed else node.labels,
            unlimited_axes=tuple(axis for axis, dim in enumerate(variable.dims) if dim and dim in growing),
        )
        # Asking for the type that packed values read as is asking to unpack them.
        unpacks = self.writing.conversion.dtype is not None and node.storage().encoding is not None
        spec = spec._replace(
            facts=facts,
            attrs=attrs,
            origin=node if like_origin else None,
            has_missing=stored.has_missing,
            is_dtype_asked=self.writing.conversion.dtype is not None,
            axes=variable.origin_axes if like_origin else spec.axes,
            verbatim=stored is origin.source and spec.dtype == node.dtype and like_origin and not unpacks,
            changed_attrs=frozenset(
                key for key, value in attrs.items() if value is not origin.attrs.get(key)
            ),
            is_variable=like_origin and (variable.is_computed or origin.selected.match.kind != "tensor"),
        )
        is_in_data_set = any(origin.stored_names) or (not origin.buffer.ndim and references(node))
        is_in_data_set = is_in_data_set or variable.has_new_labels
        return PlannedTensor(spec, stored, variable.label, region_given, variable if is_in_data_set else None)

    def _with_storable_layout(self, planned: PlannedTensor) -> PlannedTensor:
        layout, format_name = planned.spec.facts.layout, self.sink.format
        if self.sink.holds.layouts or not layout:
            return planned
        if layout.geometry.crops and not planned.region_given:
            raise TensorError(
                f"{planned.source} has a layout, and {format_name} cannot hold padding or valid region",
                "Say what to write with --region valid, no-padding or full; "
                f"or write {writable_suffixes(lambda holds: holds.layouts)}.",
            )
        if layout.geometry.channels is not None:
            note(f"{format_name} cannot record channels; they stay as the last axis")
        facts = planned.spec.facts._replace(layout=Layout())
        return planned._replace(spec=planned.spec._replace(facts=facts))

    def _as_picture(self, planned: PlannedTensor) -> PlannedTensor:
        # Imported here to spare every other write its start-up time.
        from tensorcli.ops.show.display import Display
        from tensorcli.ops.write.picture import picture_of

        content, geometry = planned.content, planned.spec.facts.layout.geometry
        if isinstance(content, TensorError):
            raise content
        with concerning(planned.source):
            values = content() if callable(content) else content
            if planned.variable is not None and not geometry:
                display = Display(self.work.engine, "", values, "")
                display.name_axes(planned.variable)
                values = display.north_up().values
            picture = picture_of(
                self.work.engine, values, geometry, planned.region_given, self.writing.picture
            )
        return PlannedTensor(self.writing.spec(planned.spec.name, picture, Layout()), picture, planned.source)

    def _storable(self, planned: PlannedTensor) -> PlannedTensor:
        if self.sink.holds.pictures:
            return self._as_picture(planned)
        if self.writing.picture != PictureOptions():
            note(f"{self.sink.format} is no picture, so --size, --pool, --range and --log do nothing")
        return self._with_storable_layout(planned)

    def _is_supported(self, planned: PlannedTensor) -> bool:
        refusal = self.sink.refusal(planned.spec)
        if refusal is None:
            return True
        if self.writing.options.is_removing:
            raise TensorError(f"remove cannot keep {planned.source} as it is: {refusal}", COPY_THE_REST)
        unopened = isinstance(planned.content, TensorError) and planned.content.cause
        cause = (unopened or refusal).removeprefix(f"{planned.source}: ")
        hint = "Leave such tensors out with --skip-unsupported or --exclude."
        if isinstance(planned.content, TensorError) and planned.content.hint:
            hint = f"{planned.content.hint} {hint}"
        if planned.spec.dtype is not None and may_be_narrow_float(planned.spec.dtype):
            hint = f"If it holds narrow floats, name their type with --view. {hint}"
        error = TensorError(f"cannot write {planned.source} to {self.sink.format}: {cause}", hint)
        if not self.writing.options.skip_unsupported:
            raise error
        note(f"skipped: {error.cause}")
        return False

    def _merged(self, spec: GroupSpec | LinkSpec) -> Spec:
        """Without `--force`, a group that is there already keeps the values of its attributes."""
        if self.writing.options.force or isinstance(spec, LinkSpec):
            return spec
        if not isinstance(group := self.find(spec.name), GroupNode):
            return spec
        # Imported here to spare every other write the start-up time of comparing.
        from tensorcli.ops.compare.attributes import same_attribute

        old = group.portable_attrs()
        if keys := [
            key for key in spec.attrs if key in old and not same_attribute(old[key], spec.attrs[key])
        ]:
            note(f"{group.address} keeps its own {', '.join(keys)}; --force replaces attributes too")
        return spec._replace(attrs={key: value for key, value in spec.attrs.items() if key not in old})

    def write(self, items: Sequence[PlannedItem], *, replace: bool = False) -> list[str]:
        """Write and commit; gives the addresses of the tensors."""
        addresses = self.draft(items, replace=replace)
        self.sink.commit()
        return addresses

    def draft(
        self, items: Sequence[PlannedItem], *, replace: bool = False, may_be_empty: bool = False
    ) -> list[str]:
        """As `write`, but leaves the commit to the caller."""
        if self.index_text is not None:
            raise TensorError(
                f"only copy writes one tensor into a part of another, and {self.path} has an index",
                "Pipe the result on: ... -o - | tensorcli copy - DESTINATION",
            )
        items = list(map(_with_stored_origin, items))
        kept = [item for item in items if not isinstance(item, PlannedTensor) or self._is_supported(item)]
        kept = [self._storable(item) if isinstance(item, PlannedTensor) else item for item in kept]
        tensors = [item for item in kept if isinstance(item, PlannedTensor)]
        if not (tensors or may_be_empty) and (len(kept) < len(items) or not self.sink.holds.links):
            raise TensorError(
                f"there is no tensor to write to {self.path}", "Look at the input with: tensorcli inspect"
            )
        if len(tensors) > 1 and not self.sink.holds.names:
            first = tensors[0]
            example = first.variable.origin.node.address if first.variable else first.source
            raise TensorError(
                f"{self.path}: {self.sink.format} holds one tensor, and there are {len(tensors)}",
                f"Write {writable_suffixes(lambda holds: holds.names)}, or name one, such as {example}",
            )
        specs = [item.spec if isinstance(item, PlannedTensor) else self._merged(item) for item in kept]
        self.check_names(specs, replace or self.writing.options.force)
        self.sink.begin(specs)
        for spec, content, source, *_ in tensors:
            with concerning(source), self.sink.write(spec) as slot, settling(self.work):
                if slot is not None:
                    if isinstance(content, TensorError):
                        raise content
                    write_tensor(self.work.engine, content() if callable(content) else content, slot)
        return [self.address_of(planned.spec.name) for planned in tensors]


@contextmanager
def settling(work: Workspace) -> Iterator[None]:
    """After a failure, wait for the tasks that may still be writing to the draft, before it is removed."""
    try:
        yield
    except BaseException:
        work.engine.settle()
        raise


@contextmanager
def destination(
    work: Workspace,
    text: str,
    writing: WriteSettings,
    inputs: Sequence[str],
    *,
    modifying: RawOptions | None = None,
    is_input: bool = False,
) -> Iterator[Destination]:
    """Lock the output. The inputs are opened inside this, since one of them may be the same file."""
    refuse_url(text)
    output = split_address(text).file
    for number, path in enumerate(split_address(each).file for each in inputs):
        if is_pattern(output) and is_pattern(path) and not (os.path.lexists(output) or os.path.lexists(path)):
            raise TensorError(
                f"a destination has no wildcards, so {output} would be one file of that name",
                "Name one file for all the tensors, or a new folder as NAME/.",
            )
        # The command that feeds a pipe may need the destination's lock to finish.
        if is_stream(path):
            work.files.open(path, work.reading.describe(number).raw)
    options = writing.options._replace(names_parts=work.reading.everywhere.names_parts)
    with work.files.create(output, options, modifying=modifying, is_input=is_input) as sink:
        yield Destination(work, text, writing, sink)
