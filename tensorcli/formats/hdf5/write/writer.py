"""The sink of an HDF5 file: which names are made, replaced and linked, and in what order."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import TypeVar

from h5py import h5g, h5l, h5o, h5p, h5t

from tensorcli.core.address import ancestors, join_name, missing_groups
from tensorcli.core.dtypes import dtype_name
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Container, Node, TensorNode
from tensorcli.core.notes import note
from tensorcli.core.sink import GroupSpec, Holds, LinkSpec, Slot, Spec, TensorSpec
from tensorcli.formats.base import FileSink, tensor_specs
from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.library import Id, failing_as, to_bytes, to_path
from tensorcli.formats.hdf5.read.container import Hdf5File
from tensorcli.formats.hdf5.read.input_file import InputFile
from tensorcli.formats.hdf5.read.matlab_file import MatlabArray
from tensorcli.formats.hdf5.read.nodes import ExternalLink, Hdf5Group, Hdf5Object, Hdf5Tensor
from tensorcli.formats.hdf5.types.elements import stored_type
from tensorcli.formats.hdf5.write import matlab_variables
from tensorcli.formats.hdf5.write.datasets import new_dataset, write_layout
from tensorcli.formats.hdf5.write.dimensions import Dimensions
from tensorcli.formats.hdf5.write.draft import Hdf5Draft, track_order
from tensorcli.formats.hdf5.write.editing import edit_attributes
from tensorcli.formats.hdf5.write.external_links import moved_link
from tensorcli.formats.hdf5.write.metadata import MetadataCopier, note_names
from tensorcli.formats.hdf5.write.netcdf_types import slot_for, type_refusal
from tensorcli.formats.hdf5.write.plan import StoragePlan, hdf5_origin, plan_storage
from tensorcli.formats.hdf5.write.referrers import Referrers
from tensorcli.formats.hdf5.write.scales import DimensionScales, Replacement
from tensorcli.formats.hdf5.write.slots import DatasetSlot, stretch_slot
from tensorcli.formats.roles import refuse_foreign_codes
from tensorcli.formats.table import NETCDF
from tensorcli.storage.transaction import Transaction

AnySpec = TypeVar("AnySpec", TensorSpec, Spec)


def _refuse_elsewhere(node: Hdf5Object) -> None:
    if node.is_elsewhere:
        raise TensorError(
            f"{node.address} is behind an external link, in {node.identity[0]}", "Write to that file instead."
        )


def _user_block(specs: Sequence[Spec]) -> bytes:
    for spec in specs:
        if isinstance(spec.origin, Hdf5Group) and not spec.name and not spec.origin.name:
            size = spec.origin.file.handle().get_create_plist().get_userblock()
            return spec.origin.file.source.read(0, size)
    return b""


def _group_of(spec: Spec) -> str:
    """The innermost group that it needs."""
    return spec.name if isinstance(spec, GroupSpec) else spec.name.rpartition("/")[0]


class Writer(FileSink):
    _draft: Hdf5Draft
    _metadata: MetadataCopier

    def __init__(
        self, title: str, holds: Holds, transaction: Transaction, existing: Container | None
    ) -> None:
        super().__init__(title, holds, transaction, existing)
        self._stored = existing and existing.as_stored()
        self._is_open = self._is_modifying = False
        self._is_matlab = self._stored is not existing
        self.is_data_set = self.path.lower().endswith(NETCDF.suffixes)
        self._dimensions: Dimensions | None = None
        self._plans: dict[str, StoragePlan] = {}
        # What is still to be made. Groups and links wait their turn, to keep the order of creation.
        self._queue: deque[Spec] = deque()
        self._groups = {""}
        # When writing in place, replaced objects stay open, so that their space is not reused while inputs
        # read it.
        self._replaced: list[Id] = []
        self._replacements: list[Replacement] = []
        self._referrers: Referrers | None = None
        # The input files that the library reads from, and the external links that each remark is about.
        self._origins: set[InputFile] = set()
        self._link_remarks: dict[str, dict[str, None]] = {}
        self._utf8 = h5p.create(h5p.LINK_CREATE)
        self._utf8.set_char_encoding(h5t.CSET_UTF8)

    @property
    def _is_new_netcdf(self) -> bool:
        """Whether it is a new netCDF file, which must hold only what netCDF can read."""
        return self.is_data_set and self.existing is None and not self.options.is_removing

    def _links(self, name: str) -> Id:
        return None if name.isascii() else self._utf8

    def refusal(self, spec: TensorSpec) -> str | None:
        if not spec.name or "\0" in spec.name:
            return f"HDF5 cannot name a tensor {spec.name!r}"
        if self._is_matlab and self._stored is not None:
            if any(isinstance(self._stored.find(each), TensorNode) for each in ancestors(spec.name)):
                return "a cell array cannot be changed"
            if spec.facts.layout:
                return "MATLAB would not know its layout; add --decode or --region"
            spec = matlab_variables.turned(spec)
        origin = hdf5_origin(spec)
        if self.options.is_removing and origin is not None and origin.lies_outside:
            return f"it has {origin.placement} storage, and its data would be copied into the file"
        if self._is_new_netcdf and (why := type_refusal(spec)):
            return why
        if spec.shape is not None and spec.dtype is not None:
            is_held = spec.dtype.kind in "biufc" or stored_type(spec.dtype) is not None
            return None if is_held else f"HDF5 has no type for {dtype_name(spec.dtype)}"
        if origin is not None and not origin.lies_outside:
            if origin.element.has_references and not origin.is_null:
                return f"references of its type, {origin.type_name}, survive only a plain whole-file copy"
            return None
        try:
            assert spec.origin is not None
            spec.origin.open()
        except TensorError as error:
            return error.cause
        return "it cannot be read"

    def clone(self, container: Container) -> bool:
        if not isinstance(container, Hdf5File) or self.existing is not None:
            return False
        root = container.find("")
        assert isinstance(root, Hdf5Group)
        if self.is_data_set and not root.is_in_netcdf:
            return False
        for node in container.walk(root):
            if isinstance(node, Hdf5Tensor) and node.lies_outside:
                return False
            if isinstance(node, ExternalLink) and self._file_name_for(node) != node.file_name:
                return False
        self.transaction.clone(source=container.file.source)
        return True

    def _file_name_for(self, link: ExternalLink) -> str:
        file_name, remark = moved_link(link, self.transaction.target)
        if remark:
            self._link_remarks.setdefault(remark, {})[link.name] = None
        return file_name

    def _open(self, size: int, specs: Sequence[Spec] = ()) -> None:
        existing = self._stored if isinstance(self._stored, Hdf5File) else None
        path = self.transaction.fresh(size) if existing is None else self.transaction.clone(size)
        self._draft, self._is_open = Hdf5Draft(path, self.path), True
        self._metadata = MetadataCopier(self._draft, None if existing is None else existing.file.path)
        if existing is None:
            self._draft.create(user_block := b"" if self.is_data_set else _user_block(specs))
            self._is_matlab = user_block.startswith(matlab.SIGNATURE)
        else:
            self._draft.open(in_place=self.transaction.in_place)

    def _turned(self, spec: AnySpec) -> AnySpec:
        if isinstance(spec, TensorSpec) and self._stored is not self.existing:
            return matlab_variables.turned(spec)
        return spec

    def begin(self, specs: Sequence[Spec]) -> None:
        self._dimensions = Dimensions(
            specs, self._stored, is_netcdf=self.is_data_set and not self.options.is_removing
        )
        specs = [self._turned(self._dimensions.suited(spec)) for spec in specs]
        tensors = tensor_specs(specs)
        for spec in tensors:
            with failing_as(f"{spec.name}: its storage cannot be read"):
                self._plans[spec.name] = plan_storage(spec, is_alone=len(tensors) == 1)
        for remark in dict.fromkeys(plan.remark for plan in self._plans.values() if plan.remark):
            note(remark)
        self._scales = DimensionScales(tensors, is_new_file=self.existing is None)
        wanted = self._find_groups(specs)
        if isinstance(self._stored, Hdf5File):
            refuse_foreign_codes(self._stored, tensors)
            with failing_as(f"{self.path}: its references cannot be read"):
                self._referrers = Referrers(self._stored, self._plans)
        self._open(sum(plan.size for plan in self._plans.values()), specs)
        if self.existing is not None:
            for name in dict.fromkeys([*wanted, *(spec.name for spec in specs)]):
                if name not in self._groups and name.rpartition("/")[0] in self._groups:
                    self._remove(name)
        for item in specs:
            if isinstance(item.origin, Hdf5Object):
                self._origins.add(item.origin.file)
                self._metadata.names.setdefault(item.origin.identity, item.name)
                if isinstance(item, TensorSpec) and not item.verbatim:
                    self._metadata.reshaped.add(item.origin.identity)
        self._queue.extend(specs)
        self._written = {spec.name for spec in specs if not isinstance(spec, LinkSpec)}
        for item in specs:
            if isinstance(item.origin, Hdf5Group):
                self._commit_datatypes(item.name, item.origin)

    def _find_groups(self, specs: Sequence[Spec]) -> list[str]:
        """The groups that are needed, outermost first. Those that the destination has are merged into."""
        wanted: dict[str, None] = {}
        for spec in specs:
            wanted.update(dict.fromkeys(missing_groups(_group_of(spec), wanted)))
        for name in wanted:
            node = self._stored and name.rpartition("/")[0] in self._groups and self._stored.find(name)
            if isinstance(node, Hdf5Group):
                _refuse_elsewhere(node)
                self._groups.add(name)
        return list(wanted)

    def _remove(self, name: str) -> None:
        file, path = self._draft.handle, to_path(name)
        with self._draft.writing(name):
            if not file.links.exists(path):
                return
            if file.links.get_info(path).type == h5l.TYPE_HARD:
                item = h5o.open(file, path)
                self._replacements.append(Replacement(item, name))
                if self.transaction.in_place:
                    self._replaced.append(item)
            file.unlink(path)
            self._draft.paths.forget()

    def _make_groups(self, innermost: str) -> None:
        for name in missing_groups(innermost, self._groups):
            creation = track_order(h5p.create(h5p.GROUP_CREATE))
            group = h5g.create(*self._draft.paths.place(name), self._links(name), creation)
            self._groups.add(name)
            if self._is_matlab:
                matlab_variables.describe_group(group, name)

    def _commit_datatypes(self, group: str, origin: Hdf5Group) -> None:
        for last, datatype in origin.datatypes.items():
            name = join_name(group, last)
            with self._draft.writing(name):
                self._make_groups(group)
                if not self._draft.handle.links.exists(to_path(name)):
                    self._metadata.commit_datatype(name, datatype, self._links(name))

    def _link(self, spec: LinkSpec, *, is_last_chance: bool = False) -> None:
        file, path, links = self._draft.handle, to_path(spec.name), self._links(spec.name)
        origin, target = spec.origin, to_bytes(spec.target)
        if isinstance(origin, ExternalLink):
            file.links.create_external(
                path, to_bytes(self._file_name_for(origin)), to_bytes(origin.path), links
            )
        elif origin.kind == "soft":
            file.links.create_soft(path, target, links)
        elif origin.kind == "hard" and spec.target.lstrip("/") in self._written:
            if is_last_chance or file.links.exists(target):
                file.links.create_hard(path, file, target, links)
            else:
                self._metadata.postpone(lambda relink: self._link(spec, is_last_chance=True))
        else:
            why = "its target is not copied" if origin.kind == "hard" else "only its own program can make it"
            self._lose(f"the {origin.kind} link {origin.address} cannot be kept: {why}")

    def _lose(self, what: str) -> None:
        if not (self.options.skip_unsupported or self.options.is_removing):
            raise TensorError(what, "Add --skip-unsupported to go on without.")
        note(what)

    def _advance(self, until: str | None) -> None:
        """Make the groups and links that come before the tensor of this name."""
        while self._queue and not (
            isinstance(spec := self._queue.popleft(), TensorSpec) and spec.name == until
        ):
            with self._draft.writing(spec.name):
                self._make_groups(_group_of(spec))
                if isinstance(spec, GroupSpec):
                    self._metadata.describe(spec.name, spec.attrs, spec.origin, {}, spec.changed_attrs)
                elif isinstance(spec, LinkSpec):
                    self._link(spec)

    @contextmanager
    def write(self, spec: TensorSpec) -> Iterator[Slot | None]:
        assert self._dimensions is not None
        given, suited = spec, self._dimensions.suited(spec)
        spec = self._turned(suited)
        self._advance(spec.name)
        plan = self._plans[spec.name]
        with self._draft.writing(spec.name):
            self._make_groups(_group_of(spec))
            dataset, slot = new_dataset(
                self._draft,
                self._metadata,
                spec,
                plan,
                self._links(spec.name),
                in_matlab_file=self._is_matlab,
            )
            changes = self._scales.changes.get(spec.name, {})
            self._metadata.describe(spec.name, spec.attrs, spec.origin, changes, spec.changed_attrs)
            write_layout(dataset, spec.facts.layout)
            matlab_variables.describe_tensor(dataset, spec, as_is=plan.as_is, in_matlab_file=self._is_matlab)
        if slot and spec is not suited and spec.dtype is not None:
            slot = matlab_variables.turning(slot, len(suited.shape or ()), spec.dtype)
        yield slot and slot_for(given, suited, slot)
        with self._draft.writing(spec.name):
            dataset.close()

    @contextmanager
    def modify(self, node: TensorNode, layout: Layout | None) -> Iterator[Slot]:
        node.open()
        shown, node = node, node.stored if isinstance(node, MatlabArray) else node
        assert isinstance(node, Hdf5Tensor) and node.dtype is not None
        _refuse_elsewhere(node)
        hint = "Copy it to a new name first, and write into that."
        if node.lies_outside:
            raise TensorError(f"{node.address} has {node.placement} storage: its data lies elsewhere", hint)
        if lossy := [step.name for step in node.pipeline if not step.is_lossless]:
            raise TensorError(
                f"{node.address} is stored with {lossy[0]}, which could change values that are not written",
                "Copy it with --compression gzip first, and write into that.",
            )
        self._is_modifying = True
        self._open(0)
        with self._draft.writing(node.name):
            dataset = self._draft.paths.open(node.stored_name)
            if node.shape is not None and node.shape != node.stored_shape:
                dataset.set_extent(node.shape[: dataset.rank])
            slot: Slot
            if node.offset is not None:
                slot = stretch_slot(self._draft, dataset, node.element)
            else:
                postpone = self._metadata.postpone
                slot = DatasetSlot(
                    self._draft, node.stored_name, dataset, postpone, is_new=False, is_sparse=False
                )
        yield slot if shown is node else matlab_variables.turning(slot, len(shown.shape or ()), node.dtype)
        with self._draft.writing(node.name), closing(dataset):
            if layout is not None and shown is node:
                write_layout(dataset, layout)

    def edit_attrs(self, node: Node, values: Attrs, deleted: Sequence[str]) -> None:
        assert isinstance(node, Hdf5Object)
        _refuse_elsewhere(node)
        if not self._is_open:
            self._is_modifying = True
            self._open(0)
        with self._draft.writing(node.name):
            edit_attributes(self._draft.paths.open(node.stored_name), node, values, deleted)

    def commit(self) -> None:
        if self._is_open:
            self._advance(None)
            self._metadata.finish()
            for target in islice(self._metadata.dropped_values, 1):
                self._lose(f"references to objects that are not copied whole, such as {target}, become null")
            if self._referrers is not None:
                self._referrers.mend(self._draft)
            for replacement in self._replacements:
                with self._draft.writing():
                    replacement.hand_over(self._draft.handle, self._written)
            if self._dimensions is not None:
                self._dimensions.write(self._draft)
            self._draft.finish()
        for file in self._origins:
            file.source.check_unchanged()
        for remark, names in self._link_remarks.items():
            note_names(remark, list(names))
        super().commit()

    def close(self) -> None:
        if self._is_open:
            # Chunks that were rewritten in place need their index updated. Other changes are best not
            # recorded.
            if not self._is_modifying:
                self._draft.abandon()
            self._draft.close()
