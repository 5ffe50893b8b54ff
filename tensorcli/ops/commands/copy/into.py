"""`copy` into a part of an existing tensor."""

import os
from typing import NamedTuple

from tensorcli.core.address import normal_name, split_index
from tensorcli.core.blocks import Grain
from tensorcli.core.dtypes import dtype_name, require_number
from tensorcli.core.errors import TensorError, concerning
from tensorcli.core.facts import label_conflict
from tensorcli.core.indexing import Selection, parse_index, select, selected_spans
from tensorcli.core.layout import Layout
from tensorcli.core.notes import note
from tensorcli.core.regions import Region, Shape, shape_of, size_of, to_slice, whole
from tensorcli.core.tensor import Tensor
from tensorcli.core.urls import refuse_url
from tensorcli.core.views import Mapped, Patched, sliced
from tensorcli.kernels.convert import SameBits
from tensorcli.kernels.exact import Add
from tensorcli.ops.execute.passes import copy_to
from tensorcli.ops.execute.staging import staged
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.inputs import Input
from tensorcli.ops.select.matching import match_file
from tensorcli.ops.select.operands import Operand
from tensorcli.ops.select.reading import Description
from tensorcli.ops.select.workspace import Workspace
from tensorcli.ops.write.destination import Destination, Writing, destination, settling
from tensorcli.ops.write.outgoing import Outgoing, Rearranging, outgoing_region, rearranged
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


def _open_destination(work: Workspace, target: Destination, source: Input) -> Input:
    existing = target.sink.existing
    if existing is None:
        raise TensorError(f"{target.path} holds no tensor to write into", "Make one with: tensorcli create")
    name = target.name or (source.node.name if existing.has_names and target.find(source.node.name) else None)
    found = match_file(
        work.files, split_address(format_address(target.path, name)), work.reading.describe(1).raw
    )
    selected = Operand(found.address, 1, [found]).only_tensor()
    # Options without `2=` describe the source alone.
    description = work.reading.own.get(1, Description())
    if description.field is not None:
        raise TensorError("one field of records cannot be written on its own", "Leave out --field 2=.")
    if description.cuts:
        raise TensorError("--sel and --isel select only from the source", "Give the destination an [INDEX].")
    return work.open(selected, description._replace(region="no-padding", decode=False))


def _require_same_kind(outgoing: Outgoing, source: Input, into: Input) -> None:
    layout, other = outgoing.layout, into.layout
    given, needed = dtype_name(outgoing.tensor.dtype), dtype_name(into.buffer.dtype)
    if given != needed:
        raise TensorError(
            f"{source.address} is {given}, and {into.address} is {needed}",
            f"Convert it with --dtype {needed}.",
        )
    if layout.quantization.affine != other.quantization.affine:
        raise TensorError(
            f"the quantization of {source.address} is {layout.quantization}, "
            f"and that of {into.address} is {other.quantization}",
            "Requantize with --dtype and --to-scale or --to-fixed-point, "
            "or describe the destination with a 2= prefix.",
        )


def _require_same_channels(channels: int | None, source: Input, into: Input) -> None:
    if channels != into.layout.geometry.channels:
        raise TensorError(
            f"{source.address} has {channels or 1} channels, "
            f"and {into.address} has {into.layout.geometry.channels or 1}",
            "Describe the destination's channels with --channels 2=N.",
        )


def _at_origin(shape: Shape, room: Shape, source: Input, into: Input) -> Selection:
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
    """The box round a region that is made of whole chunks, and of runs worth a write."""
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


def _inherited_layout(outgoing: Outgoing, into: Input, target: Destination) -> Layout | None:
    """The destination's layout with the source's valid region, if that can be stored."""
    shape = into.buffer.shape
    rank = into.layout.geometry.spatial_rank(shape)
    own = outgoing.layout.geometry.valid or [
        (0, length)
        for length in outgoing.tensor.shape[: outgoing.layout.geometry.spatial_rank(outgoing.tensor.shape)]
    ]
    valid = (*[(0, 1)] * (rank - len(own)), *own)
    geometry = into.layout.geometry._replace(valid=valid)
    if target.sink.holds.layouts:
        return Layout(geometry, into.layout.quantization)
    if geometry.box("valid", shape) != into.layout.geometry.box("valid", shape):
        ranges = ",".join(f"{start}:{stop}" for start, stop in valid)
        note(
            f"{target.sink.format} cannot store the new valid region; "
            f"read {into.address} with --valid {ranges}"
        )
    return None


def _write(
    work: Workspace, target: Destination, into: Input, place: Placement, layout: Layout | None
) -> None:
    buffer, box = into.buffer, None
    if size_of(place.region):
        box = _box_to_write(place.region, buffer.shape, buffer.grain)
        changed = sliced(Patched(buffer, place.region, place.patch), box)
        if not into.is_as_stored:
            changed = Mapped(SameBits(into.source.dtype), [changed], into.source.dtype)
        if target.writing.options.in_place:
            # The file is its own input, so every value is read before the first is written.
            changed = staged(work.engine, changed)
    with target.sink.modify(into.node, layout) as slot, settling(work):
        if box is not None:
            copy_to(work.engine, changed, slot, box)
    target.sink.commit()


def copy_into(
    work: Workspace, text: str, output: str, how: Rearranging, writing: Writing, add: bool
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
        source = work.open(selected, described)
        into = _open_destination(work, target, source)
        if encoding := into.node.storage().encoding:
            raise TensorError(
                f"{into.address} is packed as {encoding}, which is only read", "Write into a copy of it."
            )
        with concerning(source.address):
            outgoing = rearranged(work.engine, outgoing_region(source, target.writing.conversion), how)
        _require_same_kind(outgoing, source, into)
        if writing.conversion.dtype is None and (why := label_conflict(source.node.labels, into.node.labels)):
            raise TensorError(
                f"{source.address} cannot go into {into.address}: {why}",
                f"To write the bare numbers, add --dtype {dtype_name(into.buffer.dtype)}.",
            )
        into.prepare_to_read()
        inner = into.layout.geometry.box("no-padding", into.buffer.shape)
        if target.index_text is None:
            _require_same_channels(outgoing.layout.geometry.channels, source, into)
            selection = _at_origin(outgoing.tensor.shape, shape_of(inner), source, into)
        else:
            if (
                source.layout.geometry.channels
                and into.layout.geometry.channels
                and outgoing.layout.geometry.channels
            ):
                _require_same_channels(outgoing.layout.geometry.channels, source, into)
            with concerning(into.address):
                selection = select(parse_index(target.index_text), shape_of(inner), strict=True)
        address = into.address_with(target.index_text)
        if (room := shape_of(selected_spans(selection))) != outgoing.tensor.shape:
            raise TensorError(
                f"{source.address} has the shape {outgoing.tensor.shape}, and {address} has {room}",
                "The shapes must be equal; nothing is broadcast.",
            )
        place = _placement(outgoing.tensor, selection, inner)
        if add:
            require_number(into.buffer.dtype, "--add")
            kernel = Add(
                into.buffer.dtype, into.layout.quantization.zero_point or 0, writing.conversion.saturate
            )
            place = place._replace(
                patch=Mapped(kernel, [sliced(into.buffer, place.region), place.patch], into.buffer.dtype)
            )
        whole_source = as_a_whole and outgoing.layout.geometry.padding is None
        with concerning(address):
            _write(
                work, target, into, place, _inherited_layout(outgoing, into, target) if whole_source else None
            )
        return [address]
