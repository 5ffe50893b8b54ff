"""The nodes of one file, under the name that the file has in its folder."""

from collections.abc import Iterator, Sequence

from tensorcli.core.address import join_name, relative_name
from tensorcli.core.axes import AxisNames, Dimension
from tensorcli.core.dtypes import DType
from tensorcli.core.layout import Layout
from tensorcli.core.nodes import Attrs, Container, GroupNode, LinkNode, Node, Storage, TensorNode
from tensorcli.core.tensor import Source


class _Mounted(Node):
    inner: Node

    def attrs(self) -> Attrs:
        return self.inner.attrs()

    def portable_attrs(self) -> Attrs:
        return self.inner.portable_attrs()

    def as_stored(self) -> Node:
        return self.inner


class _MountedGroup(_Mounted, GroupNode):
    inner: GroupNode

    def dimensions(self) -> list[Dimension]:
        return self.inner.dimensions()


class _MountedLink(_Mounted, LinkNode):
    pass


class _MountedTensor(_Mounted, TensorNode):
    inner: TensorNode

    def __init__(self, container: Container, name: str, inner: TensorNode) -> None:
        super().__init__(container, name)
        self.inner = inner
        self.shape, self.dtype, self.type_name = inner.shape, inner.dtype, inner.type_name
        self.is_null, self.has_guessed_type, self.labels = inner.is_null, inner.has_guessed_type, inner.labels
        self.unlimited_axes, self.is_placeholder = inner.unlimited_axes, inner.is_placeholder
        self.scales_activations, self.needs_config = inner.scales_activations, inner.needs_config
        self.table, self.is_constant = inner.table, inner.is_constant

    def storage(self) -> Storage:
        return self.inner.storage()

    def open(self) -> Source:
        return self.inner.open()

    def read_as(self, dtype: DType) -> TensorNode | None:
        inner = self.inner.read_as(dtype)
        return inner and _MountedTensor(self.container, self.name, inner)

    def parts_named_for(self, name: str) -> dict[str, TensorNode] | None:
        return self.inner.parts_named_for(name)

    def used_by(self) -> Sequence[str] | None:
        return self.inner.used_by()

    def layout(self) -> Layout:
        return self.inner.layout()

    def axis_names(self) -> AxisNames | None:
        return self.inner.axis_names()

    def attached_coordinates(self) -> dict[str, list[str]]:
        root = self.name.removesuffix(self.inner.name)
        attached = self.inner.attached_coordinates()
        return {axis: [root + name for name in names] for axis, names in attached.items()}

    @property
    def has_default_fill(self) -> bool:
        return self.inner.has_default_fill

    def check_layout(self) -> None:
        self.inner.check_layout()

    def some_attrs(self, names: frozenset[str]) -> Attrs:
        return self.inner.some_attrs(names)


class Mount(Container):
    """A file whose root is called `root` in its folder. Addresses still name the file itself."""

    def __init__(self, file: Container, root: str, folder: Container) -> None:
        super().__init__(file.path)
        self._file, self._root, self._folder = file, root, folder
        self.has_names, self.needed_flags = file.has_names, file.needed_flags
        self.hides_narrow_floats, self.framework = file.hides_narrow_floats, file.framework

    def _mounted(self, inner: Node) -> Node:
        name = join_name(self._root, inner.name) if self.has_names else self._root
        node: _Mounted
        if isinstance(inner, TensorNode):
            node = _MountedTensor(self, name, inner)
        elif isinstance(inner, LinkNode):
            starts_at_root = inner.kind in ("hard", "soft") and inner.target.startswith("/")
            target = f"/{self._root}{inner.target}".rstrip("/") if starts_at_root else inner.target
            node = _MountedLink(self, name, inner.kind, target)
        else:
            node = _MountedGroup(self, name)
        node.inner, node.may_hold_others = inner, inner.may_hold_others
        return node

    def address_of(self, name: str) -> str:
        return self._file.address_of(relative_name(name, self._root))

    def find(self, name: str) -> GroupNode | TensorNode | None:
        if not f"{name}/".startswith(f"{self._root}/"):
            # A tensor's companions, such as its scales, may be the files beside it.
            return self._folder.find(name)
        if name != self._root and not self.has_names:
            return None
        if (inner := self._file.find(relative_name(name, self._root))) is None:
            return None
        node = self._mounted(inner)
        assert isinstance(node, GroupNode | TensorNode)
        return node

    def walk(self, group: GroupNode) -> Iterator[Node]:
        assert isinstance(group, _MountedGroup)
        return map(self._mounted, self._file.walk(group.inner))

    def records_order(self, group: GroupNode) -> bool:
        assert isinstance(group, _MountedGroup)
        return self._file.records_order(group.inner)

    def close(self) -> None:
        self._file.close()
