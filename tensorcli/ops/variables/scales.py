"""Finding the tensors that hold a tensor's scales and zero points, and laying them over its values."""

import os
from typing import NamedTuple

import numpy as np

from tensorcli.core.address import normal_name
from tensorcli.core.dtypes import FLOAT64, dtype_name, is_complex, is_number
from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import Container, Node, TensorNode
from tensorcli.core.regions import Shape
from tensorcli.core.scaling import NAME_FIELD, Scaling, block_counts, covered_block, is_template
from tensorcli.core.tensor import InMemory, Tensor
from tensorcli.core.views import Mapped, Stretched, broadcast, reshaped
from tensorcli.formats.files import Files
from tensorcli.kernels.convert import Convert
from tensorcli.kernels.encoding import Affine
from tensorcli.ops.select.addresses import split_address
from tensorcli.ops.select.matching import Match
from tensorcli.ops.select.operands import Selected, alone


class ScaleTensor(NamedTuple):
    address: str
    values: Tensor


class Scales(NamedTuple):
    """The scale and the zero point of one tensor."""

    scaling: Scaling
    scale: ScaleTensor | float
    zero_point: ScaleTensor | float

    def over(self, shape: Shape) -> Affine:
        return Affine(self._over(self.scale, shape), self._over(self.zero_point, shape))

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
    """The file that a template names, or None for each tensor's own; and the part that is the name."""
    if ":" not in template.partition(NAME_FIELD)[0]:
        return None, template
    address = split_address(template)
    return (None, template) if address.name is None else (address.file, address.name)


def companion(files: Files, template: str, owner: Selected) -> Selected | None:
    """The tensor that a template names for this one."""
    file, name = split_template(template)
    container = owner.node.container if file is None else files.open(file)
    node = container.find(normal_name(name.replace(NAME_FIELD, owner.node.name)))
    return alone(node, owner.number) if isinstance(node, TensorNode) else None


def _is_companion(container: Container, template: str, node: Node) -> bool:
    file, name = split_template(template)
    before, _, after = name.partition(NAME_FIELD)
    if not (node.name.startswith(before) and node.name.endswith(after)):
        return False
    if file is not None and os.path.realpath(file) != os.path.realpath(container.path):
        return False
    owner = node.name[len(before) : len(node.name) - len(after)]
    return owner not in ("", node.name) and isinstance(container.find(owner), TensorNode)


def without_companions(match: Match, scaling: Scaling | None) -> Match:
    templates = [] if scaling is None or match.kind == "tensor" else scaling.templates
    if not templates:
        return match
    return match._replace(
        nodes=[
            node
            for node in match.nodes
            if not any(_is_companion(match.container, template, node) for template in templates)
        ]
    )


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
