"""Tensors that mean something only with their neighbours: AnnData's categoricals, and sparse matrices.

These are conventions of names and attributes, and the same in HDF5 and Zarr.
"""

from tensorcli.core.address import join_name
from tensorcli.core.blocks import plan_c_order
from tensorcli.core.errors import TensorError
from tensorcli.core.facts import Role, label_conflict, role_among
from tensorcli.core.nodes import Container, GroupNode, Reference, TensorNode
from tensorcli.core.sink import TensorSpec

_SPARSE_PARTS = ("data", "indices", "indptr", "ir", "jc")
# Before version 0.8, AnnData kept the categories of a table in this group.
_OLD_CATEGORIES = "__categories"


def _text(value: object) -> str:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)


def _codes(node: TensorNode, categories: str) -> Role:
    """The role of a categorical's codes. Its key is a digest of the categories, which may be millions."""
    import hashlib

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
                digest.update(ascii(_text(value)).encode())
    except TensorError:
        # Nothing can be known to share categories that cannot be read.
        return Role("codes", node.address)
    return Role("codes", digest.hexdigest())


def _role(node: TensorNode) -> Role | None:
    group_name, _, last = node.name.rpartition("/")
    old = node.some_attrs(frozenset({"categories"})).get("categories")
    if isinstance(old, Reference) and old.target:
        return _codes(node, old.target)
    if isinstance(old, str) and old.startswith(f"{_OLD_CATEGORIES}/"):
        return _codes(node, join_name(group_name, old))
    if group_name.rpartition("/")[2] == _OLD_CATEGORIES:
        return Role("categories")
    if last not in ("codes", "categories", *_SPARSE_PARTS):
        return None
    group = node.container.find(group_name)
    attrs = group.attrs() if isinstance(group, GroupNode) else {}
    kind = _text(attrs.get("encoding-type", attrs.get("h5sparse_format")))
    if kind == "categorical" and last == "codes":
        return _codes(node, join_name(group_name, "categories"))
    if kind == "categorical" and last == "categories":
        return Role("categories")
    form = "csc" if "MATLAB_sparse" in attrs else kind.removesuffix("_matrix")
    return Role("sparse", form) if form in ("csr", "csc") and last in _SPARSE_PARTS else None


def role_labels(node: TensorNode) -> tuple[Role, ...]:
    """What its neighbours add to a tensor's labels."""
    return () if (role := _role(node)) is None else (role,)


def refuse_foreign_codes(existing: Container, tensors: list[TensorSpec]) -> None:
    """Refuse new codes that do not suit the categories which stay beside them in the destination."""
    written = {
        spec.name.rpartition("/")[0] for spec in tensors if role_among(spec.facts.labels) == "categories"
    }
    for spec in tensors:
        group = spec.name.rpartition("/")[0]
        if role_among(spec.facts.labels) != "codes" or written & {group, join_name(group, _OLD_CATEGORIES)}:
            continue
        old = existing.find(spec.name)
        if isinstance(old, TensorNode) and (why := label_conflict(spec.facts.labels, old.labels)):
            raise TensorError(
                f"{old.address} cannot be replaced on its own: {why}",
                "Copy the group that holds both the codes and the categories.",
            )
