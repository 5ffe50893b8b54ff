"""Changing the attributes of an object that stays where it is."""

import re
from collections.abc import Sequence

import numpy as np

from tensorcli.core.axes import without_scale_attrs
from tensorcli.core.errors import TensorError
from tensorcli.core.layout import LAYOUT_KEY
from tensorcli.core.nodes import Attrs, GroupNode
from tensorcli.core.sink import GroupSpec
from tensorcli.formats.hdf5.library import Id
from tensorcli.formats.hdf5.read.nodes import Hdf5Object
from tensorcli.formats.hdf5.write.attributes import remove_attribute, write_value
from tensorcli.formats.hdf5.write.netcdf_types import with_netcdf_attrs

_NETCDF_NAME = re.compile(r"[\w\x80-\U0010ffff][^\x00-\x1f/\x7f]*(?<! )")


def edit_attributes(item: Id, node: Hdf5Object, values: Attrs, deleted: Sequence[str]) -> None:
    old = node.attrs()
    free = without_scale_attrs({**dict.fromkeys([*values, *deleted]), **old})
    for key in (*values, *deleted):
        if key == LAYOUT_KEY or key not in free:
            raise TensorError(
                f"{key} is a part of the file's structure", "It changes only with the tensor, in a copy."
            )
    if node.is_in_netcdf:
        new = {key: value for key, value in values.items() if key not in old}
        if odd := [key for key in new if not _NETCDF_NAME.fullmatch(key)]:
            raise TensorError(
                f"netCDF cannot name an attribute {odd[0]!r}",
                "Start with a letter, a digit or _, use no slash, and end in no space.",
            )
        spec = GroupSpec("", new, GroupNode(node.container, ""))
        values = {**values, **with_netcdf_attrs(spec, text_as_characters=True).attrs}
    for key in deleted:
        remove_attribute(item, key)
    for key, value in values.items():
        before = old.get(key)
        if isinstance(value, str) and np.asarray(before).dtype.kind == "S":
            value = np.bytes_(value.encode(errors="surrogateescape"))
        # netCDF stores one number, or one string, as a list of one.
        is_listed = np.asarray(before).shape == (1,) or (
            key not in old and node.is_in_netcdf and not isinstance(value, bytes)
        )
        if is_listed and np.ndim(value) == 0:
            value = [value] if isinstance(value, str) else np.reshape(value, 1)
        write_value(item, key, value)
