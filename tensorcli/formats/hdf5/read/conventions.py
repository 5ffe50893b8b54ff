"""Datasets that mean something only with their neighbours: AnnData's categoricals, and sparse matrices."""

import hashlib

from h5py import h5a

from tensorcli.core.address import join_name
from tensorcli.core.blocks import plan_c_order
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import Role
from tensorcli.core.nodes import GroupNode, Reference, TensorNode
from tensorcli.formats.hdf5 import matlab
from tensorcli.formats.hdf5.library import Id, to_bytes, to_text
from tensorcli.formats.hdf5.read.attributes import read_attribute
from tensorcli.formats.hdf5.read.input_file import InputFile

_SPARSE_PARTS = ("data", "indices", "indptr", "ir", "jc")
# Before version 0.8, AnnData kept the categories of a table in this group.
_OLD_CATEGORIES = "__categories"


def text_attribute(item: Id, name: str, file: InputFile) -> str:
    """Empty if it is not set."""
    value = read_attribute(item, name, file) if h5a.exists(item, to_bytes(name)) else ""
    return to_text(value) if isinstance(value, bytes) else str(value)


def _codes(node: TensorNode, categories: str) -> Role:
    """Codes are told apart by a digest of their categories, which may be millions."""
    digest = hashlib.sha256()
    try:
        found = node.container.find(categories)
        if isinstance(found, GroupNode):
            found = node.container.find(join_name(categories, "values"))
        if not isinstance(found, TensorNode):
            return Role("codes", "no categories")
        values = found.open()
        for region in plan_c_order(values.shape, 1 << 12):
            for value in values.load(region).reshape(-1).tolist():
                digest.update(repr(to_text(value) if isinstance(value, bytes) else value).encode() + b"\0")
    except TensorError:
        # Nothing can be known to share categories that cannot be read.
        return Role("codes", node.address)
    return Role("codes", digest.hexdigest())


def role_of(node: TensorNode, file: InputFile, stored_name: str) -> Role | None:
    group_name, _, last = stored_name.rpartition("/")
    if isinstance(old := node.some_attrs(frozenset({"categories"})).get("categories"), Reference):
        return _codes(node, old.target) if old.target else None
    if group_name.rpartition("/")[2] == _OLD_CATEGORIES:
        return Role("categories")
    if last not in ("codes", "categories", *_SPARSE_PARTS):
        return None
    group = file.object(group_name)
    kind = text_attribute(group, "encoding-type", file) or text_attribute(group, "h5sparse_format", file)
    if kind == "categorical" and last == "codes":
        return _codes(node, join_name(node.name.rpartition("/")[0], "categories"))
    if kind == "categorical" and last == "categories":
        return Role("categories")
    form = "csc" if text_attribute(group, matlab.SPARSE, file) else kind.removesuffix("_matrix")
    return Role("sparse", form) if form in ("csr", "csc") and last in _SPARSE_PARTS else None
