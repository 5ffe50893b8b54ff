"""Finding the tensors that hold a tensor's scales and zero points, and broadcasting them to its shape."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcli.core.address import normal_name
from tensorcli.core.backend import Array, Backend
from tensorcli.core.dtypes import FLOAT64, DType, dtype_name, is_complex, is_float, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Node, TensorNode
from tensorcli.core.regions import Region, Shape
from tensorcli.core.renaming import RenameRule
from tensorcli.core.scaling import (
    NAME_FIELD,
    Scaling,
    block_counts,
    covered_block,
    is_template,
    powers_of_two,
)
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Mapped, Stretched, broadcast, reshaped
from tensorcli.formats.files import Files
from tensorcli.kernels.convert import Convert
from tensorcli.kernels.encoding import Affine
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.naming import renamed
from tensorcli.ops.select.operands import Selected, alone


class ScaleTensor(NamedTuple):
    address: str
    values: Tensor


_POWERS_OF_TWO = powers_of_two().astype(FLOAT64)


def _as_exponents(backend: Backend, region: Region, block: Array) -> Array:
    return backend.look_up(_POWERS_OF_TWO, block)


class Scales(NamedTuple):
    """The scale and the zero point of one tensor."""

    scaling: Scaling
    scale: ScaleTensor | float
    zero_point: ScaleTensor | float

    def over(self, shape: Shape, codes: DType) -> Affine:
        """The scales for a tensor of the type `codes`.

        Bytes that scale floats are exponents, as in MX formats.
        """
        scale = self.scale
        if isinstance(scale, ScaleTensor) and scale.values.dtype == np.uint8 and is_float(codes):
            scale = scale._replace(values=Mapped(_as_exponents, [scale.values], FLOAT64))
        return Affine(self._over(scale, shape), self._over(self.zero_point, shape))

    def _over(self, part: ScaleTensor | float, shape: Shape) -> Tensor:
        if not isinstance(part, ScaleTensor):
            return broadcast(InMemory(np.array(part, FLOAT64)), shape)
        address, values = part
        if not is_number(values.dtype) or is_complex(values.dtype):
            raise TensorError(
                f"{address} is {dtype_name(values.dtype)}, so it cannot scale",
                "Name a tensor of real numbers.",
            )
        block = covered_block(self.scaling, shape, values.shape, address)
        counts = (1,) * len(shape) if values.size == 1 else block_counts(shape, block)
        return Stretched(
            Mapped(Convert(values.dtype, FLOAT64), [reshaped(values, counts)], FLOAT64), shape, block
        )


def split_template(template: str) -> tuple[str | None, str]:
    """Split a template into a file and a name. The file is None if it is each tensor's own."""
    if ":" not in template.partition(NAME_FIELD)[0]:
        return None, template
    address = split_address(template)
    return (None, template) if address.name is None else (address.file, address.name)


def companion(files: Files, template: str, owner: Selected) -> Selected | None:
    """The tensor that a template names for this one: by its stored name, or else after `--rename`."""
    file, name = split_template(template)
    container = owner.node.container if file is None else files.open(file)
    stored, new = (normal_name(name.replace(NAME_FIELD, each)) for each in (owner.node.name, owner.name))
    node: Node | None = container.find(stored)
    if node is None and _is_in(owner.match.container, file):
        node = owner.match.companions.get(new)
    if node is None and new != stored:
        node = container.find(new)
    return alone(node, owner.number) if isinstance(node, TensorNode) else None


def _is_in(container: Container, file: str | None) -> bool:
    return file is None or os.path.realpath(file) == os.path.realpath(container.path)


def _is_companion(match: Match, template: str, spellings: set[str], new_names: set[str]) -> bool:
    """Whether the tensor with these names is another tensor's scale or zero point."""
    file, name = split_template(template)
    before, _, after = name.partition(NAME_FIELD)
    for each in spellings:
        owner = each[len(before) : len(each) - len(after)]
        fits = each.startswith(before) and each.endswith(after) and owner not in ("", each)
        if fits and (owner in new_names or isinstance(match.container.find(owner), TensorNode)):
            return _is_in(match.container, file)
    return False


def without_companions(match: Match, scaling: Scaling | None, rules: Sequence[RenameRule]) -> Match:
    templates = [] if scaling is None or match.kind == "tensor" else scaling.templates
    if not templates:
        return match
    names = renamed(match, rules).names if rules else {}
    new_names = {names[node.name] for node in match.tensors() if rules}
    nodes, companions = [], {}
    for node in match.nodes:
        name = names.get(node.name, node.name)
        if any(_is_companion(match, template, {node.name, name}, new_names) for template in templates):
            companions[name] = node
        else:
            nodes.append(node)
    return match._replace(nodes=nodes, companions={**match.companions, **companions})


def lacks_companions(scaling: Scaling, scale: object, zero_point: object) -> bool:
    """Whether the templates found nothing for a tensor, which is then not quantized."""
    if not is_template(scaling.scale):
        return is_template(scaling.zero_point) and zero_point is None
    if scale is None and is_template(scaling.zero_point) and isinstance(zero_point, ScaleTensor):
        raise TensorError(
            f"it has the zero point {zero_point.address}, but nothing is called '{scaling.scale}'",
            "Check the name of the scale.",
        )
    return scale is None
