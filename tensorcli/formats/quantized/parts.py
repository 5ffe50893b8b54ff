"""What a scheme is given, what it gives back, and the checks that schemes share."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorcli.core.errors import TensorError
from tensorcli.core.nodes import TensorNode
from tensorcli.core.regions import Shape
from tensorcli.core.scaling import block_counts
from tensorcli.core.tensor import Source
from tensorcli.formats.quantized.config import Config
from tensorcli.formats.quantized.sources import Combined, Swapped, reshaped

FLOATS = ("float", "bfloat")
BYTES = ("uint8", "int8")
# GPT-2 and its relatives store these weights as (inputs, outputs). Other models with such names do not.
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_CONV1D_MODELS = ("gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer")


class Weight(NamedTuple):
    name: str
    # The scheme, as listings show it.
    encoding: str
    # The names of the stored tensors that are there, with the codes first.
    parts: tuple[str, ...]
    # Gives the real values, or the reason why there are none. It may read a few bytes that state a shape.
    open: Callable[[], Source]
    # Whether the parts would mean nothing without the configuration beside their file.
    needs_config: bool = False


def refused(name: str, encoding: str, parts: tuple[str, ...], error: TensorError) -> Weight:
    """A weight that cannot be decoded.

    It is listed and can be copied, but its codes are never read as values.
    """

    def refuse() -> Source:
        raise error

    return Weight(name, encoding, parts, refuse)


def split_module(name: str) -> tuple[str, str]:
    """Split a name into its layer's prefix and the rest: `fc.` and `weight`."""
    cut = max(name.rfind("."), name.rfind("/")) + 1
    return name[:cut], name[cut:]


def may_be_conv1d(weight: str) -> bool:
    return split_module(split_module(weight)[0][:-1])[1] in _CONV1D_LAYERS


def misfit(what: str) -> TensorError:
    return TensorError(
        f"its parts do not fit: {what}", "Check that they are of one model, or read them with --stored."
    )


def missing(name: str) -> TensorError:
    return TensorError(
        f"its part {name} is missing",
        "If that is in another shard, name the checkpoint's index. --stored reads the parts that are there.",
    )


def require_shape(name: str, part: Source, shape: Shape) -> None:
    if part.shape != shape:
        raise misfit(f"{name} has the shape {part.shape}, and {shape} is needed")


class Parts:
    """The stored tensors of a file, by name."""

    def __init__(self, tensors: Mapping[str, TensorNode]) -> None:
        self.tensors = tensors

    def type_of(self, name: str) -> str:
        """The name of a tensor's type, or "" if there is no such tensor."""
        return self.tensors[name].type_name if name in self.tensors else ""

    def present(self, *names: str) -> tuple[str, ...]:
        return tuple(name for name in names if name in self.tensors)

    def open(self, name: str, types: str | tuple[str, ...] = "", rank: int = 0) -> Source:
        """A part whose type's name starts with one of `types`, and that has `rank` axes or more."""
        if name not in self.tensors:
            raise missing(name)
        if not (node := self.tensors[name]).type_name.startswith(types):
            raise misfit(f"{name} is {node.type_name}")
        if (part := node.open()).ndim < rank or not part.size:
            raise misfit(f"{name} has the shape {part.shape}")
        return part


class Checkpoint(Parts):
    """A file whose parts are known by their names, and by the configuration beside it."""

    def __init__(self, tensors: Mapping[str, TensorNode], config: Config) -> None:
        super().__init__(tensors)
        self.config = config

    def scale_of(self, name: str) -> str | None:
        """The scales of the codes `name`. Whatever a library calls them, they multiply."""
        module, last = split_module(name)
        names = [f"{name}_scale_inv"]
        # The experts of a mixture are one tensor, such as `down_proj`, with no `weight` in its name.
        if last.endswith(("weight", "_proj", "weight_packed")):
            names.append(f"{name.removesuffix('_packed')}_scale")
        if last.endswith("_proj"):
            names.append(f"{name}_weight_scale")
        if last == "weight":
            names += [f"{module}scale", f"{module}scale_weight", f"{module}qscale_weight"]
        return next(iter(self.present(*names)), None)

    def in_original_order(self, weight: Weight) -> Weight:
        """Restore a weight's axis order, for schemes that store every layer as (outputs, inputs)."""
        if not may_be_conv1d(weight.name):
            return weight

        def values() -> Source:
            linear, is_turned = weight.open(), self.config.architecture(weight.name) in _CONV1D_MODELS
            return Swapped(linear) if is_turned and linear.ndim == 2 else linear

        return weight._replace(open=values, needs_config=True)

    @cached_property
    def has_scaled_floats(self) -> bool:
        return any(self.type_of(name).startswith("float8") and self.scale_of(name) for name in self.tensors)


def _fitting(blocks: Sequence[Shape], shape: Shape, counts: Shape) -> list[Shape]:
    padded = ((1,) * (len(shape) - len(block)) + block for block in blocks if len(block) <= len(shape))
    fitting = (block for block in padded if block_counts(shape, block) == counts)
    return list(dict.fromkeys(tuple(map(min, block, shape)) for block in fitting))


def _likely_blocks(shape: Shape, counts: Shape) -> list[Shape]:
    """The likely block sizes: even divisors of the shape, and powers of two with a short last block."""
    even = tuple(-(-length // count) for length, count in zip(shape, counts, strict=True))
    powers = tuple(1 << (size - 1).bit_length() for size in even)
    divides = all(length % size == 0 for length, size in zip(shape, even, strict=True))
    return [powers, even] if divides else [powers]


def _broadcasts(counts: Shape, shape: Shape) -> bool:
    """Whether the shapes broadcast when they are lined up from the first axis."""
    return all(count in (1, length) for length, count in zip(shape, counts, strict=False))


def covered_block(name: str, shape: Shape, counts: Shape, stated: Callable[[], Sequence[Shape]]) -> Shape:
    """The block of a weight that each value of the part `name` covers."""
    if len(counts) == len(shape) and _broadcasts(counts, shape):
        return tuple(length // count for length, count in zip(shape, counts, strict=True))
    if len(counts) != len(shape) or not (
        blocks := _fitting(stated() or _likely_blocks(shape, counts), shape, counts)
    ):
        raise misfit(f"{name} has the shape {counts}, which are not the blocks of {shape}")
    if len(blocks) > 1:
        first, second = (",".join(map(str, block)) for block in blocks[:2])
        raise TensorError(
            f"each value of {name} may cover a block of {first} or of {second}",
            "Put the model's config.json beside the file, or say which with --scale and --scale-block.",
        )
    return blocks[0]


def by_blocks(
    operation: np.ufunc, values: Source, name: str, part: Source, stated: Callable[[], Sequence[Shape]] = list
) -> Source:
    """Apply a part that has a value for the tensor, for each output channel, or for each block."""
    counts = part.shape
    if math.prod(counts) == 1:
        counts = ()
    elif values.ndim == 2 and counts[1::2] == (1, 1):
        # ModelOpt keeps the axes over which it took each block's maximum.
        counts = counts[::2]
    if len(counts) < values.ndim and not _broadcasts(counts, values.shape):
        # Fused layers may have a scale each, and nothing says where one layer ends.
        raise misfit(f"{name} has the shape {part.shape}, for a weight of the shape {values.shape}")
    counts += (1,) * (values.ndim - len(counts))
    block = covered_block(name, values.shape, counts, stated)
    return Combined(operation, values, reshaped(part, counts), block)
