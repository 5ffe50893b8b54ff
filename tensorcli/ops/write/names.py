"""What things are called in a destination, and whether those names are free."""

import os
from collections.abc import Container, Sequence

from tensorcli.core.address import is_pattern, join_name, missing_groups, normal_name, split_index
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import GroupNode, Node, TensorNode
from tensorcli.core.sink import GroupSpec, Sink, Spec
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.operands import Selected
from tensorcli.storage.addresses import format_address


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(second) and os.path.exists(first) and os.path.samefile(first, second)


class OutputNames:
    def __init__(self, text: str, sink: Sink) -> None:
        self.sink = sink
        address = split_address(text)
        self.path = address.file
        self.name, self.index_text = address.name or "", address.index_text
        if self.name and self.find(normal_name(self.name)) is None:
            self.name, self.index_text = split_index(self.name)
        self._is_folder = self.name.endswith("/")
        self.name = normal_name(self.name)
        if self.name and not sink.holds.names:
            raise TensorError(
                f"{self.path}: {sink.format} holds one tensor and no names", "Leave the name out."
            )

    def find(self, name: str) -> Node | None:
        """The object that has this name now. A broken link counts too."""
        existing = self.sink.existing
        try:
            return None if existing is None else existing.find(name)
        except TensorError:
            assert existing is not None
            return Node(existing, name)

    def name_for(self, default: str) -> str:
        """The name of a lone tensor. A NAME that ends in a slash is a group to put it in."""
        if self._is_folder and self.name:
            return join_name(self.name, default.rpartition("/")[2])
        return self.name or default

    def name_of(self, selected: Selected) -> str:
        """The name of one of the objects that an address selects."""
        match, name = selected.match, selected.name
        if match.kind == "tensor" and not match.has_file_pattern:
            return self.name_for(name)
        if not self.name:
            # A dotted prefix is a part of each name, so only the group around it can be a wrapper.
            wrapper = match.root if match.separator == "/" else match.root.rpartition("/")[0]
            is_unwrapped = match.container.groups_are_wrappers and match.kind != "tensor"
            return f"{name}/".removeprefix(f"{wrapper}/").removesuffix("/") if is_unwrapped else name
        if is_pattern(self.name) and self.find(self.name) is None:
            raise TensorError(
                f"a destination has no wildcards, so '{self.name}' would be the name of a group",
                r"Change names with --rename, such as --rename 's/^old\./new./'.",
            )
        if match.separator == "." and not self._is_folder:
            return f"{self.name.removesuffix('.')}.{selected.relative_name}"
        return join_name(self.name, selected.relative_name)

    def is_among(self, node: Node, names: Container[str]) -> bool:
        """Whether an input is one of the destination's own tensors that these names would replace."""
        has_its_name = not self.sink.holds.names or node.name in names
        return has_its_name and is_same_file(node.container.path, self.path)

    def address_of(self, name: str) -> str:
        return format_address(self.path, name if self.sink.holds.names else None)

    def check_names(self, specs: Sequence[Spec], replace: bool) -> None:
        leaves: set[str] = set()
        for spec in specs:
            if not isinstance(spec, GroupSpec):
                if spec.name in leaves:
                    raise TensorError(
                        f"two inputs would both become {self.address_of(spec.name)}",
                        "Write them one by one, or combine them with concat or reduce --across.",
                    )
                leaves.add(spec.name)
                self._check_free(spec.name, replace)
        groups: set[str] = set()
        for spec in specs:
            groups.update(missing_groups(spec.name.rpartition("/")[0], groups))
        for name in groups | {spec.name for spec in specs if isinstance(spec, GroupSpec)}:
            if self.sink.holds.links and (name in leaves or isinstance(self.find(name), TensorNode)):
                raise TensorError(
                    f"{self.address_of(name)} is a tensor, so it cannot hold others", "Choose another name."
                )

    def _check_free(self, name: str, replace: bool) -> None:
        taken, address = self.find(name), self.address_of(name)
        if isinstance(taken, GroupNode) and name:
            raise TensorError(
                f"{address} is a group", f"To write into it, end the address in a slash: {address}/"
            )
        if type(taken) is Node and not replace:
            raise TensorError(
                f"{address} is, or is behind, a link that leads nowhere", "Add --force to replace that link."
            )
        if taken is not None and not replace:
            raise TensorError(f"{address} exists already", "Add --force to replace it.")
