"""`copy` into a part of an existing tensor."""

import math
import os
from typing import NamedTuple

from tensorcli.core.address import normal_name, split_index
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import dtype_name, is_float, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import label_conflict
from tensorcli.core.indexing import Selection, parse_index, select, selected_spans
from tensorcli.core.layout import Layout
from tensorcli.core.notes import note
from tensorcli.core.regions import Region, Shape, shape_of, size_of, to_slice, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.urls import refuse_url
from tensorcli.core.views import Kernel, Mapped, Patched, sliced
from tensorcli.kernels.convert import Rounder, SameBits
from tensorcli.kernels.encoding import KeepsMissing
from tensorcli.kernels.exact_integers import Add
from tensorcli.ops.execute.passes import copy_to
from tensorcli.ops.execute.staging import staged
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.matching import match_in
from tensorcli.ops.select.operands import Operand
from tensorcli.ops.select.reading import InputOptions
from tensorcli.ops.variables.align import in_one_time_unit
from tensorcli.ops.variables.conventions import marking
from tensorcli.ops.variables.origin import Origin
from tensorcli.ops.variables.rearranging import Rearranging
from tensorcli.ops.variables.variable import Variable
from tensorcli.ops.workspace import Workspace
from tensorcli.ops.write.conversion import Conversion
from tensorcli.ops.write.copying import note_default_region
from tensorcli.ops.write.destination import Destination, WriteSettings, destination, settling
from tensorcli.storage.addresses import format_address

# Writing back this many unchanged elements is cheaper than another system call.
_SHORT_RUN = 2048


class Placement(NamedTuple):
    # Ascending, in the destination's buffer.
    region: Region
    # The source with the destination's axes and directions.
    patch: Tensor


def names_a_part(work: Workspace, text: str) -> bool:
    """Whether a destination has an index. A name may end in brackets, if the file has it already."""
    refuse_url(text)
    address = split_address(text)
    if address.name is None or split_index(address.name)[1] is None:
        return address.index_text is not None
    return not (os.path.exists(address.file) and work.files.peek(address.file, normal_name(address.name)))


def _open_destination(work: Workspace, target: Destination, source: Origin) -> Variable:
    existing = target.sink.existing
    if existing is None:
        raise TensorError(f"{target.path} holds no tensor to write into", "Make one with: tensorcli create")
    name = target.name or (source.node.name if existing.has_names and target.find(source.node.name) else None)
    file = work.reading.describe(1).view_of(existing)
    found = match_in(file, split_address(format_address(target.path, name)))
    selected = Operand(found.address, 1, [found]).only_tensor()
    # Options without `2=` describe only the source.
    description = work.reading.own.get(1, InputOptions())
    if description.field is not None:
        raise TensorError("one field of records cannot be written on its own", "Leave out --field 2=.")
    if description.cuts:
        raise TensorError("--sel and --isel select only from the source", "Give the destination an [INDEX].")
    return work.open(selected, description._replace(region="full"))


def _takes_real_values(source: Variable, into: Variable) -> bool:
    """Whether the source's values must first be encoded, as the destination's attributes describe."""
    encoding = into.encoding
    is_packed = bool(encoding.affine or encoding.mask) and not encoding.quantization
    return (
        is_packed
        and not source.origin.description.stored
        and (source.encoding.applies or is_float(source.stored.dtype))
    )


def _require_same_kind(source: Variable, into: Variable, *, as_real: bool) -> None:
    given, needed = (dtype_name((each.values if as_real else each.stored).dtype) for each in (source, into))
    if given != needed and not (as_real and (into.encoding.affine or given == dtype_name(into.stored.dtype))):
        raise TensorError(
            f"{source.label} is {given}, and {into.label} is {needed}", f"Convert it with --dtype {needed}."
        )
    ours, theirs = source.encoding, into.encoding
    if ours.quantization.affine != theirs.quantization.affine and not as_real:
        raise TensorError(
            f"the quantization of {source.label} is {ours.quantization}, "
            f"and that of {into.label} is {theirs.quantization}",
            "Requantize with --dtype and --to-scale or --to-fixed-point, "
            "or describe the destination with a 2= prefix.",
        )
    if (ours.unsigned, ours.affine) != (theirs.unsigned, theirs.affine) and not as_real:
        raise TensorError(
            f"{into.label} is packed, and {source.label} holds integers that are not",
            "Add --stored if they are its codes, or --dtype float64 if they are real values.",
        )


def _patch(into: Variable, place: Placement, saturate: bool, *, add: bool, as_real: bool) -> Tensor:
    """The numbers to store in the destination's region."""
    patch, old = place.patch, sliced(into.values if as_real else into.stored, place.region)
    if add:
        require_number(old.dtype, "--add")
        patch = Conversion(old.dtype).cast(patch)
        kernel: Kernel = Add(old.dtype, into.origin.layout.quantization.zero_point or 0, saturate)
        if old.has_missing:
            kernel = KeepsMissing(kernel, (old.dtype, old.dtype if patch.has_missing else None), old.dtype)
        patch = Mapped(kernel, [old, patch], old.dtype)
    if not as_real:
        return patch
    if not (patch.has_missing or is_float(into.stored.dtype)):
        # Integers have no NaN but the missing value.
        patch = marking(math.nan, patch.dtype).decode(patch)
    return into.encoding.encode(patch, Rounder(into.stored.dtype, "even", saturate, clamps=saturate))


def _require_same_channels(channels: int | None, source: Origin, into: Origin) -> None:
    if channels != into.layout.geometry.channels:
        raise TensorError(
            f"{source.address} has {channels or 1} channels, "
            f"and {into.address} has {into.layout.geometry.channels or 1}",
            "Describe the destination's channels with --channels 2=N.",
        )


def _at_origin(shape: Shape, room: Shape, source: Origin, into: Origin) -> Selection:
    spare = len(room) - len(shape)
    if spare < 0 or 0 in room[:spare] or any(n > most for n, most in zip(shape, room[spare:], strict=True)):
        raise TensorError(
            f"{source.address} has the shape {shape}, which does not fit in {room}, "
            f"the unpadded shape of {into.address}",
            "Take a part of the source with an index.",
        )
    return (*[0] * spare, *whole(shape))


def _placement(patch: Tensor, selection: Selection, inner: Region) -> Placement:
    edges, lengths = iter(inner), iter(patch.shape)
    region: list[range] = []
    turning: list[int | range | None] = []
    for item in selection:
        if isinstance(item, int):
            region.append(next(edges)[item : item + 1])
            turning.append(None)
        elif item is None:
            turning.append(next(lengths) - 1)
        else:
            direction = slice(None, None, 1 if item.step > 0 else -1)
            region.append(next(edges)[to_slice(item[direction])])
            turning.append(range(next(lengths))[direction])
    return Placement(tuple(region), sliced(patch, tuple(turning)))


def _box_to_write(region: Region, shape: Shape, grain: Grain) -> Region:
    """The region, widened to whole chunks and to runs that are long enough to be worth a write."""
    box = [
        range(span[0] // size * size, min(length, (span[-1] // size + 1) * size))
        for span, size, length in zip(region, grain.chunks, shape, strict=True)
    ]
    run = 1
    for axis in reversed(grain.order):
        run *= shape[axis]
        if run > _SHORT_RUN or max(grain.chunks) > 1:
            break
        box[axis] = range(shape[axis])
    return tuple(box)


def _inherited_layout(outgoing: Variable, into: Origin, target: Destination) -> Layout | None:
    """The destination's layout with the source's valid region, if that can be stored."""
    shape = into.buffer.shape
    rank = into.layout.geometry.spatial_rank(shape)
    own = outgoing.geometry.valid or [
        (0, length) for length in outgoing.shape[: outgoing.geometry.spatial_rank(outgoing.shape)]
    ]
    valid = (*[(0, 1)] * (rank - len(own)), *own)
    geometry = into.layout.geometry._replace(valid=valid)
    if target.sink.holds.layouts:
        return Layout(geometry, into.layout.quantization)
    if geometry.box("valid", shape) != into.layout.geometry.box("valid", shape):
        ranges = ",".join(f"{start}:{stop}" for start, stop in valid)
        note(f"{target.sink.format} stores no valid region; read {into.address} with --valid {ranges}")
    return None


def _write(
    work: Workspace, target: Destination, into: Origin, place: Placement, layout: Layout | None
) -> None:
    buffer, box = into.buffer, None
    if size_of(place.region):
        box = _box_to_write(place.region, buffer.shape, buffer.grain)
        changed = sliced(Patched(buffer, place.region, place.patch), box)
        if buffer is not into.source:
            changed = Mapped(SameBits(into.source.dtype), [changed], into.source.dtype)
        if target.writing.options.in_place:
            # The file is its own input, so every value is read before the first is written.
            changed = staged(work.engine, changed)
    with target.sink.modify(into.node, layout) as slot, settling(work):
        if box is not None:
            copy_to(work.engine, changed, slot, box)
    target.sink.commit()


def copy_into(
    work: Workspace, text: str, output: str, how: Rearranging, writing: WriteSettings, add: bool
) -> list[str]:
    if not os.path.exists(path := split_address(output).file):
        raise TensorError(
            f"{path} does not exist, so there is no tensor to write into", "Make it with: tensorcli create"
        )
    with destination(work, output, writing, [text], modifying=work.reading.describe(1).raw) as target:
        selected, described = work.select_all([text])[0].only_tensor(), work.reading.describe(0)
        as_a_whole = target.index_text is None and selected.match.index_text is None
        if as_a_whole and described.region is None:
            described = described._replace(region="no-padding")
        outgoing = work.open(selected, described)
        existing = _open_destination(work, target, source := outgoing.origin)
        into = existing.origin
        if encoding := into.node.storage().encoding:
            raise TensorError(
                f"{into.address} is packed as {encoding}, which is only read", "Write into a copy of it."
            )
        note_default_region(outgoing)
        with concerning(source.address):
            outgoing = outgoing if described.stored else in_one_time_unit([existing, outgoing])[1]
            if outgoing.encoding.steps != existing.encoding.steps and not outgoing.encoding.quantization:
                outgoing = outgoing.decoded()
            outgoing = how.apply(work.engine, target.writing.conversion.apply(outgoing))
        as_real = _takes_real_values(outgoing, existing) and (
            add or outgoing.encoding.steps != existing.encoding.steps
        )
        _require_same_kind(outgoing, existing, as_real=as_real)
        if writing.conversion.dtype is None and (why := label_conflict(source.node.labels, into.node.labels)):
            raise TensorError(
                f"{source.address} cannot go into {into.address}: {why}",
                f"To write the bare numbers, add --dtype {dtype_name(into.buffer.dtype)}.",
            )
        inner = into.layout.geometry.box("no-padding", into.buffer.shape)
        if target.index_text is None:
            _require_same_channels(outgoing.geometry.channels, source, into)
            selection = _at_origin(outgoing.shape, shape_of(inner), source, into)
        else:
            if (
                source.layout.geometry.channels
                and into.layout.geometry.channels
                and outgoing.geometry.channels
            ):
                _require_same_channels(outgoing.geometry.channels, source, into)
            with concerning(into.address):
                selection = select(parse_index(target.index_text), shape_of(inner), strict=True)
        address = into.address_with(target.index_text)
        if (room := shape_of(selected_spans(selection))) != outgoing.shape:
            raise TensorError(
                f"{source.address} has the shape {outgoing.shape}, and {address} has {room}",
                "The shapes must be equal; nothing is broadcast.",
            )
        place = _placement(outgoing.values if as_real else outgoing.stored, selection, inner)
        place = place._replace(
            patch=_patch(existing, place, writing.conversion.saturate, add=add, as_real=as_real)
        )
        whole_source = as_a_whole and outgoing.geometry.padding is None
        with concerning(address):
            _write(
                work, target, into, place, _inherited_layout(outgoing, into, target) if whole_source else None
            )
        return [address]
